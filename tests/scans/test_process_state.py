import subprocess
import sys
import warnings

import numpy as np
import pytest
from pydicom import uid

from sonolesion import read_scan
from sonolesion.scans.dicom_warnings import suppress_value_warnings
from tests.helpers import make_dicom, save_dicom
from tests.scans.builders import IMAGE, make_encoded_dicom, make_item


def run_python(code, *arguments, cwd=None):
    result = subprocess.run([sys.executable, "-c", code, *arguments], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_reading_changes_no_pydicom_setting_and_does_not_import_torch(tmp_path):
    code = """
import sys, pydicom, sonolesion
sonolesion.read_scan(sys.argv[1]).pixels
assert pydicom.config.settings.reading_validation_mode == pydicom.config.WARN
assert not pydicom.config.logger.filters
assert "torch" not in sys.modules
"""
    run_python(code, save_dicom(tmp_path / "a.dcm", make_dicom(IMAGE)))


@pytest.mark.parametrize("module_path", ["dl/data.txt", "dl/__init__.py", "DLFCN/data.txt"])
def test_directory_named_dl_does_not_break_imports(tmp_path, module_path):
    (tmp_path / module_path).parent.mkdir()
    (tmp_path / module_path).touch()
    code = f"""
import contextlib, sys
with contextlib.suppress(AttributeError):  # as in MONAI's optional_import
    import pydicom
import sonolesion
assert sonolesion.read_scan(sys.argv[1]).pixels.sum() == {IMAGE.sum()}
import highdicom, {module_path.split("/")[0]}
"""
    run_python(code, save_dicom(tmp_path / "a.dcm", make_encoded_dicom(IMAGE[None], uid.JPEGLosslessSV1)), cwd=tmp_path)


def test_invalid_header_values_reach_no_warning_or_log(tmp_path, caplog):
    dataset = make_dicom(
        IMAGE,
        SpecificCharacterSet="ISO_IR 100",
        StudyInstanceUID="1.2.112345.20200101",
        ReferencedStudySequence=[make_item(ReferencedSOPInstanceUID="1.2.112345.2020")],
    )
    path = save_dicom(tmp_path / "a.dcm", dataset)
    path.write_bytes(path.read_bytes().replace(b"112345.2020", b"012345.2020").replace(b"ISO_IR 100", b"ID 012345 "))
    with warnings.catch_warnings(action="error"):
        scan = read_scan(path)
        assert np.array_equal(scan.pixels[0], IMAGE)
        assert scan.header.ReferencedStudySequence[0].ReferencedSOPInstanceUID == "1.2.012345.2020"
    assert "012345" not in caplog.text


def test_overlapping_suppressions_restore_validation_after_the_last_exit():
    first, second = suppress_value_warnings(), suppress_value_warnings()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    with warnings.catch_warnings(action="error"):
        uid.UID("1.02")
    second.__exit__(None, None, None)
    with pytest.warns(UserWarning, match="1.02"):
        uid.UID("1.02")
