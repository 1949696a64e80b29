"""The package and a zoo archive, installed with their dependencies into an empty environment outside the checkout."""

import os
import shutil
import sys
import sysconfig

import pytest

from sonolesion import Predictor
from sonolesion.bundles import DEFAULT_BUNDLE
from sonolesion.serving.package import package_bundle
from tests.helpers import REPOSITORY, read_findings, run_process
from tests.serving.zoo import read_zoo_pins

pytestmark = pytest.mark.integration


def run_command(*arguments, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = run_process(arguments, cwd=cwd, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def check_zoo_archive(python, phantoms, directory):
    """Install exactly the pins of the default bundle's archive with ``python``, and infer and fine-tune with it."""
    shutil.unpack_archive(package_bundle(DEFAULT_BUNDLE, directory), directory)
    root, scan_path = directory / DEFAULT_BUNDLE, phantoms / "images/phantom_000.dcm"
    run_command(python, "-m", "pip", "install", "--no-compile", *read_zoo_pins(root), cwd=root)
    run = [python, "-m", "monai.bundle", "run"]
    options = ["--dataset_dir", scan_path, "--output_dir", "out", "--formats", "png,nifti,seg,sr,html"]
    run_command(*run, "inference", "--config_file", "configs/inference.json", *options, cwd=root)
    entry = read_findings(root / "out")[scan_path.name]
    expected = [lesion.longest_diameter_mm for lesion in Predictor()(scan_path).lesions]
    assert [lesion["longest_diameter_mm"] for lesion in entry["lesions"]] == pytest.approx(expected, abs=0.1)
    assert all((root / "out" / entry[name]).is_file() for name in ("mask", "seg", "sr"))
    options = ["--dataset_dir", phantoms, "--output_dir", "run", "--max_epochs", "1"]
    run_command(*run, "training", "--config_file", "configs/train.json", *options, cwd=root)
    assert (root / "run/model.pt").is_file()


@pytest.mark.parametrize(("version", "source"), [("3.14", "git"), ("3.15", "wheel")])
def test_an_installed_package_predicts_and_trains(version, source, phantoms, tmp_path, request, monkeypatch):
    monkeypatch.setenv("SONOLESION_CACHE_DIR", str(tmp_path / "cache"))  # the new environment converts the model itself
    interpreter = shutil.which(f"python{version}")
    if not interpreter or run_process([interpreter, "-V"], cwd=tmp_path).returncode:
        pytest.skip(f"python{version} is not installed")
    if source == "wheel":
        run_command(sys.executable, "-m", "build", "--outdir", "dist", REPOSITORY, cwd=tmp_path)
        (package,) = (tmp_path / "dist").glob("*.whl")
    else:
        package = f"git+{REPOSITORY.as_uri()}"
    request.addfinalizer(lambda: shutil.rmtree(tmp_path / "env"))  # 6 GB
    run_command(interpreter, "-m", "venv", "env", cwd=tmp_path)
    python, sonolesion = tmp_path / "env/bin/python", tmp_path / "env/bin/sonolesion"
    if version == sysconfig.get_python_version():  # the pins are for it; the package then reuses their libraries
        check_zoo_archive(python, phantoms, tmp_path / "zoo")
    run_command(python, "-m", "pip", "install", "--no-compile", package, cwd=tmp_path)

    run_command(sonolesion, "phantoms", "data", "--count", "10", cwd=tmp_path)
    run_command(sonolesion, "predict", "data/images/phantom_000.dcm", "--output", "default", cwd=tmp_path)
    (lesion,) = read_findings(tmp_path / "default")["phantom_000.dcm"]["lesions"]
    true_diameter_mm = float((tmp_path / "data/manifest.csv").read_text().splitlines()[1].split(",")[4])
    assert lesion["longest_diameter_mm"] == pytest.approx(true_diameter_mm, abs=1)
    assert "phantom_000.dcm" in (tmp_path / "default/report.html").read_text()

    bundle = run_command(sonolesion, "bundles", "skunet_segmentation", cwd=tmp_path)
    assert bundle.startswith(str(tmp_path / "env"))
    run = [python, "-m", "monai.bundle", "run"]
    configs = [f"{bundle}/configs/train.yaml", f"{bundle}/../../configs/quick_trial.yaml"]
    options = ["--dataset_dir", "data", "--config_file"]
    run_command(*run, "training", *options, repr(configs), "--output_dir", "run", "--num_workers", "2", cwd=tmp_path)
    assert (tmp_path / "run/model.pt").is_file()
    run_command(*run, "inference", *options, f"{bundle}/configs/inference.yaml", "--output_dir", "out", cwd=tmp_path)
    assert read_findings(tmp_path / "out")["phantom_000.dcm"]["lesions"][0]["longest_diameter_mm"] > 5
    assert run_command(sonolesion, "package", "skunet_segmentation", "--output", ".", cwd=tmp_path).endswith(".zip")
