"""The output files of one scan."""

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

from pydicom import Dataset

from ..errors import SonolesionError
from ..files import remove_files, write_atomically
from ..findings.model_info import ModelInfo
from ..findings.scans import ScanFindings
from ..scans.dicom_warnings import suppress_value_warnings
from ..scans.readers import DicomScan
from .entries import FileKey, OutputFiles, create_empty_output_files, list_output_files
from .images import write_mask, write_overlay

FORMATS = ("png", "nifti", "seg", "sr", "html")
_IMPLICIT_FORMATS = ("json", "csv", "xlsx", "")


def parse_formats(formats: str | Iterable[str] | None) -> frozenset[str]:
    """Parse ``"png,html"`` or a list. ``json``, ``csv`` and ``xlsx`` are dropped: they are always written."""
    items = formats if isinstance(formats, list | tuple | set | frozenset) else str(formats or "").split(",")
    names = frozenset(str(item).strip().lower() for item in items).difference(_IMPLICIT_FORMATS)
    if unknown_names := sorted(names.difference(FORMATS)):
        raise SonolesionError(f"{unknown_names[0]!r} is not a format: choose from {', '.join(FORMATS)}")
    return names


def write_outputs(
    findings: ScanFindings,
    output_directory: Path,
    name: str,
    formats: frozenset[str],
    model: ModelInfo,
    *,
    result_key: str | None = None,
) -> OutputFiles:
    """Write the per-scan files of ``formats`` as ``output_directory/name.SUFFIX``, and return their relative paths.

    If a writer raises, the scan's other files are deleted, so that no partial result remains. ``result_key``
    makes the UIDs of a SEG and an SR reproducible: see :class:`~sonolesion.writers.dicom.SourceImage`.
    """
    files = create_empty_output_files()

    def register_path(key: FileKey, suffix: str) -> Path:
        files[key] = relative_path = f"{name}.{suffix}"
        return output_directory / relative_path

    scan = findings.scan
    try:
        if "png" in formats:
            write_overlay(register_path("overlay", "overlay.png"), findings)
            files["overlay_frame"] = findings.key_frame
            if findings.has_masks:
                write_mask(register_path("mask", "mask.png" if scan.shape[0] == 1 else "mask.tiff"), findings)
        if "nifti" in formats and findings.has_masks:
            from .nifti import write_nifti  # deferred, because nibabel imports SciPy

            write_nifti(register_path("nifti", "mask.nii.gz"), findings.masks(), scan, findings.regions)
        if formats & {"seg", "sr"} and (cause := _write_dicom(findings, formats, model, result_key, register_path)):
            files["notes"].append(f"no SEG or SR: {cause}")
    except BaseException:
        remove_files(output_directory, list_output_files(files))
        raise
    return files


def _write_dicom(
    findings: ScanFindings,
    formats: frozenset[str],
    model: ModelInfo,
    result_key: str | None,
    register_path: Callable[[FileKey, str], Path],
) -> str | None:
    """Write the SEG and SR of ``formats``. Return None, or the reason why they cannot be built.

    The warnings and exception messages of pydicom and highdicom quote header values, so none of them is propagated.
    """
    from . import dicom  # deferred, because importing highdicom takes a second

    if not isinstance(findings.scan, DicomScan):
        return "they require a DICOM source"
    datasets: dict[FileKey, Dataset] = {}
    with suppress_value_warnings():
        warnings.simplefilter("ignore")  # for highdicom; the context manager restores the filters
        try:
            if missing_uids := dicom.find_missing_uids(findings.scan):
                return f"the source has no {missing_uids[0]} to reference"
            source = dicom.SourceImage(findings.scan, model, result_key)
            if "seg" in formats and findings.has_masks:
                datasets["seg"] = dicom.build_segmentation(findings, source)
            if "sr" in formats:
                datasets["sr"] = dicom.build_structured_report(findings, source, datasets.get("seg"))
            contents = {key: source.encode_dataset(dataset) for key, dataset in datasets.items()}
        except Exception as error:  # pydicom parses elements lazily, and a malformed one can raise any exception type
            return f"the source's patient or study attributes are not valid DICOM ({type(error).__name__})"
    for key, content in contents.items():
        with write_atomically(register_path(key, f"{key}.dcm")) as temporary_path:
            temporary_path.write_bytes(content)
    return None
