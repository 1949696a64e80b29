"""Zoo archives, in an environment without sonolesion, and exported networks."""

import ast
import json
import re
import shutil
import sys
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sonolesion import Predictor
from sonolesion.bundle.config import load_bundle_config
from sonolesion.bundles import get_bundle_path, list_bundle_names
from sonolesion.cli import main
from sonolesion.serving import export
from sonolesion.serving.package import package_bundle
from tests.helpers import DETECTOR, SETTINGS, copy_bundle, raises_user_error, run_bundle, run_process
from tests.serving.zoo import read_zoo_pins

# Libraries that MONAI, pydicom, tifffile, pandas or PyTorch import on the archive's behalf.
INDIRECT_DEPENDENCIES = {
    "fire",
    "imagecodecs",
    "openpyxl",
    "openvino",
    "pyjpegls",
    "pylibjpeg",
    "pylibjpeg-openjpeg",
    "pyyaml",
    "tensorboard",
}

# Run in the archive's directory, which is how the zoo's own checks find scripts/.
ZOO_CHECKS = """
import importlib.util, json, pathlib, sys
import monai.bundle as bundle, torch

assert importlib.util.find_spec("sonolesion") is None
root, (schema, data) = pathlib.Path.cwd(), sys.argv[1:]
meta, inference = "configs/metadata.json", "configs/inference.json"
bundle.verify_metadata(meta, filepath=schema)
if "detection" not in root.name:
    bundle.verify_net_in_out("network_def", meta, inference)
bundle.ckpt_export("network_def", "model.ts", "models/model.pt", meta, inference)
loaded, stored = bundle.load(root.name, bundle_dir=root.parent).state_dict(), torch.load("models/model.pt")
assert loaded.keys() == stored.keys()
assert all(torch.equal(loaded[name], stored[name].to(loaded[name])) for name in stored)
scan = f"{data}/images/phantom_000.dcm"
bundle.run("inference", config_file=inference, dataset_dir=scan, output_dir="out", formats="seg,sr,html", threshold=0)
files = ["configs/train.json", "configs/finetune.json"]
bundle.run("training", config_file=files, dataset_dir=data, output_dir="run", max_epochs=1)
bundle.run("evaluation", config_file="configs/evaluate.json", dataset_dir=data, output_dir="scores")
"""


@pytest.fixture(scope="module")
def isolated_python(tmp_path_factory):
    """An interpreter that has the dependencies, but not sonolesion."""
    directory = tmp_path_factory.mktemp("env")
    venv.create(directory)
    (packages,) = (directory / "lib").glob("*/site-packages")
    (packages / "dependencies.pth").write_text(str(Path(torch.__file__).parents[1]))
    return directory / "bin/python"


@pytest.fixture(scope="module", params=list_bundle_names())
def bundle_run(request, phantoms, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    run_bundle(
        "training",
        request.param,
        dataset_dir=phantoms,
        output_dir=directory,
        **{**SETTINGS[request.param], "max_epochs": 1},
    )
    return request.param, directory


@pytest.mark.integration
def test_an_archive_passes_the_zoo_checks_and_runs_without_sonolesion(
    bundle_run, isolated_python, phantoms, real_data, tmp_path
):
    bundle, directory = bundle_run
    shutil.unpack_archive(package_bundle(bundle, tmp_path, directory / "model.pt"), tmp_path)
    arguments = [real_data / "monai_meta_schema_20240725.json", phantoms]
    result = run_process([isolated_python, "-c", ZOO_CHECKS, *arguments], cwd=tmp_path / bundle)
    assert result.returncode == 0, result.stderr[-3000:]
    (entry,) = json.loads((tmp_path / bundle / "out/findings.json").read_text())["images"]
    expected = Predictor(checkpoint=directory, threshold=0)(phantoms / "images/phantom_000.dcm")
    assert entry["lesions"] == expected.to_json()["lesions"]
    assert (tmp_path / bundle / "run/model.pt").is_file()


def test_an_archive_names_none_of_the_users_files(trained_run, tmp_path):
    assert main(["package", "skunet_segmentation", "--output", str(tmp_path), "--checkpoint", str(trained_run)]) == 0
    version = load_bundle_config(get_bundle_path("skunet_segmentation"), "metadata")["version"]
    with zipfile.ZipFile(tmp_path / f"skunet_segmentation_v{version}.zip") as archive:
        assert not [name for name in archive.namelist() if b"phantom_0" in archive.read(name)]
        assert b"No figure" in archive.read("skunet_segmentation/docs/README.md")
        assert archive.read("skunet_segmentation/docs/data_license.txt").startswith(b"These are custom weights")


def iter_imports(path):
    """Yield the level and the module of each import statement in ``path``, including those in functions."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.level, node.module or ""


def test_an_archive_pins_exactly_the_libraries_that_its_code_uses(trained_run, tmp_path):
    shutil.unpack_archive(package_bundle("skunet_segmentation", tmp_path, trained_run), tmp_path)
    root, distributions = tmp_path / "skunet_segmentation", metadata.packages_distributions()
    imported_names, missing_modules = set(), []
    for path in root.glob("scripts/**/*.py"):
        for level, module in iter_imports(path):
            if level:
                target = path.parents[level - 1].joinpath(*module.split("."))
                missing_modules += [] if target.is_dir() or target.with_suffix(".py").exists() else [(path, module)]
            elif (package := module.partition(".")[0]) not in sys.stdlib_module_names:
                imported_names.add(canonicalize_name(distributions.get(package, [package])[0]))
    assert missing_modules == []

    pins = list(map(Requirement, read_zoo_pins(root)))
    assert all(metadata.version(pin.name) in pin.specifier for pin in pins)
    versions = {canonicalize_name(pin.name): metadata.version(pin.name) for pin in pins}
    conflicts = [
        f"{pin.name} requires {requirement}"
        for pin in pins
        for requirement in map(Requirement, metadata.requires(pin.name) or [])
        if (version := versions.get(canonicalize_name(requirement.name)))
        and (not requirement.marker or requirement.marker.evaluate({"extra": ""}))
        and not requirement.specifier.contains(version, prereleases=True)
    ]
    assert conflicts == [], "this environment is inconsistent, so the pins cannot be installed"
    pinned_names = {canonicalize_name(pin.name) for pin in pins}
    requirements = map(Requirement, (root / "requirements.txt").read_text().splitlines())
    assert {canonicalize_name(item.name) for item in requirements if not item.marker} == pinned_names
    assert imported_names - pinned_names == set()
    assert pinned_names - imported_names <= INDIRECT_DEPENDENCIES


@pytest.mark.parametrize("bundle", list_bundle_names())
def test_the_data_license_covers_every_source_of_the_metadata(bundle):
    terms = (get_bundle_path(bundle) / "docs/data_license.txt").read_text("utf-8")
    data_source = load_bundle_config(get_bundle_path(bundle), "metadata")["data_source"]
    references = re.findall(r"doi:[^ )]+|ImageNet", data_source)
    assert references
    assert [reference for reference in references if reference not in terms] == []


def test_a_bundle_without_weights_is_not_packaged(tmp_path):
    with raises_user_error("ships no weights"):
        package_bundle(copy_bundle("se_unet_segmentation", tmp_path), tmp_path / "output")
    assert not list(tmp_path.glob("output/*"))


@pytest.mark.integration
def test_every_network_exports(bundle_run, tmp_path):
    bundle, directory = bundle_run
    path, _ = export.export_bundle(bundle, tmp_path / "a.ts", checkpoint=directory)
    image = torch.rand(2, 1, 64, 64)
    torch.testing.assert_close(
        torch.jit.load(path)(image),
        Predictor(checkpoint=directory).pipeline.network_def.eval()(image),
        atol=1e-4,
        rtol=1e-3,
    )
    if bundle == DETECTOR:
        with raises_user_error("--format torchscript"):
            export.export_bundle(bundle, tmp_path, export_format="onnx", checkpoint=directory)
    else:
        path, difference = export.export_bundle(bundle, tmp_path, checkpoint=directory)
        assert (path.name, difference < 1e-3) == (f"{bundle}.onnx", True)
        assert sys.prefix.encode() not in path.read_bytes()


def test_an_export_that_differs_is_deleted(trained_run, tmp_path, monkeypatch):
    export_torchscript = export._export_torchscript
    monkeypatch.setattr(
        export, "_export_torchscript", lambda *arguments: lambda batch: export_torchscript(*arguments)(batch) + 0.5
    )
    with raises_user_error("differs from PyTorch by 0.5"):
        export.export_bundle("skunet_segmentation", tmp_path / "a.ts", checkpoint=trained_run)
    assert not list(tmp_path.iterdir())


def test_an_export_replaces_an_earlier_one_but_never_weights(trained_run, tmp_path):
    weights_path = Path(shutil.copy(trained_run / "model.pt", tmp_path))
    with raises_user_error("holds trained weights"):
        export.export_bundle("skunet_segmentation", weights_path)
    assert weights_path.read_bytes() == (trained_run / "model.pt").read_bytes()
    for _ in range(2):
        path, _ = export.export_bundle("skunet_segmentation", tmp_path / "a.pt", checkpoint=trained_run)
    assert torch.jit.load(path)(torch.rand(1, 1, 32, 32)).shape == (1, 1, 32, 32)
