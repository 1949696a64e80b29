"""Package a bundle for the MONAI model zoo, as a zip archive that runs without sonolesion installed."""

import json
import re
import shutil
import tempfile
import zipfile
from dataclasses import replace
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from ..bundle.checkpoint import Checkpoint, load_tensors, save_state_dict
from ..bundle.config import load_bundle_config
from ..bundle.declarations import Scope, is_declaration
from ..bundle.pipeline import Pipeline
from ..bundles import DEFAULT_BUNDLE, get_bundle_path
from ..datasets.splits import Entry, Split
from ..errors import BadFileError
from ..files import resolve_output_directory, walk_files, write_atomically
from ..inference.predictor import Predictor

_PACKAGE_NAME = __name__.partition(".")[0]
_EXTERNAL_SUBPACKAGES = ("networks", "transforms")  # in a checkout they are outside the package directory
_IGNORE_UNUSED_CODE = shutil.ignore_patterns(
    "__pycache__", "serving", "compare", "cli", "__main__.py", "bundles", "configs", *_EXTERNAL_SUBPACKAGES
)
_SHARED_OVERLAYS = ("finetune", "multi_gpu", "quick_trial")
_VERSION_FIELDS = {"monai": "monai_version", "torch": "pytorch_version", "numpy": "numpy_version"}  # of metadata.json
_CUSTOM_WEIGHTS_NOTICE = (
    "> These are custom weights, not those of the release. No figure or data set named below describes them.\n\n"
)
_CUSTOM_DATA_NOTICE = (
    "These are custom weights. Add the terms of their training data. Those below apply if they were fine-tuned from\n"
    "the weights of the release.\n\n"
)
_ARCHIVE_INSTRUCTIONS = """
## In this archive

The commands above are for an installed sonolesion. Without it, run these in the archive's directory:

```sh
pip install -r requirements.txt
python -m monai.bundle run inference --config_file configs/inference.json --dataset_dir SCANS --output_dir OUT
python -m monai.bundle run training --config_file configs/train.json --dataset_dir DATA --output_dir RUN
```
"""


def package_bundle(bundle: str, output: str | Path, checkpoint: str | Path | None = None) -> Path:
    """Write ``NAME_vVERSION.zip`` into the directory ``output``, and return its path."""
    output_directory = resolve_output_directory(output)
    pipeline = Predictor(bundle, checkpoint, device="cpu").pipeline  # raises if the weights do not fit
    source_root = pipeline.settings.bundle_root
    for name in ("LICENSE", "docs/README.md"):
        if not (source_root / name).is_file():
            raise BadFileError(source_root / name, "is missing, and the model zoo requires it")
    configs = _build_configs(pipeline)
    archive_path = output_directory / f"{source_root.name}_v{configs['metadata']['version']}.zip"
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory, source_root.name)
        _copy_documents(source_root, root, has_custom_weights=bool(checkpoint))
        _copy_code(source_root, root)
        _copy_weights(pipeline.weights, root / "models")
        (root / "configs").mkdir()
        for name, config in configs.items():
            text = re.sub(rf'(?<="){_PACKAGE_NAME}(?=\.\w)', "scripts", json.dumps(config, indent=2))
            (root / f"configs/{name}.json").write_text(text + "\n", encoding="utf-8")
        if (logging_path := source_root / "configs/logging.conf").exists():
            text = logging_path.read_text("utf-8").replace(f"qualname = {_PACKAGE_NAME}", "qualname = scripts")
            (root / "configs/logging.conf").write_text(text, encoding="utf-8")
        (root / "requirements.txt").write_text("\n".join(_list_requirements()) + "\n", encoding="utf-8")
        with (
            write_atomically(archive_path) as temporary_path,
            zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            for path in walk_files(root):
                archive.write(path, path.relative_to(temporary_directory))
    return archive_path


def _list_requirements() -> list[str]:
    return [line for line in metadata.requires(_PACKAGE_NAME) or [] if "extra ==" not in line]


def _pin_versions(bundle_metadata: dict[str, Any]) -> dict[str, Any]:
    """Return ``bundle_metadata`` with the installed version of each dependency, which the zoo turns into a pin.

    The versions come from one environment, so they install together on its Python version. A local label such as
    ``+cpu`` is on no index, and is removed. A pin cannot have an environment marker, so such a dependency is left out.
    """
    names = [re.split(r"[^\w-]", line)[0] for line in _list_requirements() if ";" not in line]
    versions = {name: metadata.version(name).partition("+")[0] for name in names}
    fields = {field: versions.pop(name) for name, field in _VERSION_FIELDS.items()}
    package_versions = bundle_metadata.get("required_packages_version", {}) | versions
    return bundle_metadata | fields | {"required_packages_version": package_versions}


def _get_package_directory(subpackage: str = "") -> Path:
    return Path(str(import_module(f".{subpackage}", _PACKAGE_NAME).__file__)).parent


def _copy_documents(source_root: Path, root: Path, *, has_custom_weights: bool) -> None:
    shutil.copytree(source_root / "docs", root / "docs")
    shutil.copy(source_root / "LICENSE", root)
    card_path = root / "docs/README.md"
    card = re.sub(r"\[([^]]*)]\(\.\./[^)]*\)", r"\1", card_path.read_text("utf-8"))  # unlink repository paths
    notice = _CUSTOM_WEIGHTS_NOTICE if has_custom_weights else ""
    card_path.write_text(notice + card + _ARCHIVE_INSTRUCTIONS, encoding="utf-8")
    if has_custom_weights and (terms_path := root / "docs/data_license.txt").exists():
        terms_path.write_text(_CUSTOM_DATA_NOTICE + terms_path.read_text("utf-8"), encoding="utf-8")


def _copy_code(source_root: Path, root: Path) -> None:
    """Copy this package as ``scripts/``, and the bundle's own modules with their imports of it renamed."""
    scripts_directory = root / "scripts"
    shutil.copytree(_get_package_directory(), scripts_directory, ignore=_IGNORE_UNUSED_CODE)
    for name in _EXTERNAL_SUBPACKAGES:
        shutil.copytree(_get_package_directory(name), scripts_directory / name, ignore=_IGNORE_UNUSED_CODE)
    shutil.copy(_get_package_directory("bundles") / "__init__.py", scripts_directory / "bundles.py")
    for path in source_root.glob("*.py"):
        code = re.sub(rf"(?m)^(\s*from ){_PACKAGE_NAME}\b", r"\1scripts", path.read_text("utf-8"))
        (root / path.name).write_text(code, encoding="utf-8")


def _copy_weights(weights: Checkpoint, models_directory: Path) -> None:
    """Copy the file, which keeps its digest. Migrate an older format, which MONAI's tools would load unchanged."""
    models_directory.mkdir()
    if load_tensors(weights.path)["format_version"] == weights.state["format_version"]:
        shutil.copy(weights.path, models_directory / "model.pt")
    else:
        save_state_dict(weights.state, models_directory / "model.pt")
    _anonymize_split(weights.split).save(models_directory / "split.json")


def _build_configs(pipeline: Pipeline) -> dict[str, dict[str, Any]]:
    source_root = pipeline.settings.bundle_root
    paths = sorted(source_root.glob("configs/*.[jy]*"))
    paths += [_get_package_directory("configs") / f"{name}.yaml" for name in _SHARED_OVERLAYS]
    # Overlays keep their "a#b" and "+a" keys, which can be applied only to the config that they follow.
    configs = {path.stem: ConfigParser.load_config_file(path) for path in paths}
    configs |= {name: load_bundle_config(source_root, name) for name, config in configs.items() if "" in config}

    # monai.bundle.load builds the network from train.json, which must therefore fit the weights and download nothing.
    train_config = configs["train"]
    train_config["finetune"], train_config["settings"]["finetune"] = True, "@finetune"
    for name, value in pipeline.settings.get_values(Scope.MODEL).items():
        if name in train_config:
            declaration = train_config[name] if is_declaration(train_config[name]) else {}
            train_config[name] = declaration | {"default": value}

    postprocessing = configs["inference"]["postprocessing"]
    label_transform = {
        "_target_": f"{_PACKAGE_NAME}.inference.stock_label.ForStockLabelAppd",
        **{name: f"@{name}" for name in ("settings", "network_def", "network", "preprocessing", "inferer")},
        "postprocessing": postprocessing,
    }
    configs["inference"]["postprocessing"] = {"_target_": "Compose", "transforms": [postprocessing, label_transform]}

    configs["metadata"] = _pin_versions(configs["metadata"])
    return configs


def _anonymize_split(split: Split) -> Split:
    """Replace data set and file names, which may identify patients, except those of the public data sets."""
    shipped_split = Split.load(get_bundle_path(DEFAULT_BUNDLE) / "models/split.json")
    public_images = {(entry.dataset, entry.name, entry.digest) for entry in shipped_split.images}
    aliases: dict[str, str] = {}

    def anonymize_entry(entry: Entry) -> Entry:
        if (entry.dataset, entry.name, entry.digest) in public_images:
            return entry
        return replace(entry, dataset=aliases.setdefault(entry.dataset, f"set {len(aliases) + 1}"), name=entry.digest)

    images, inherited = (list(map(anonymize_entry, entries)) for entries in (split.images, split.inherited))
    return replace(split, images=images, inherited=inherited)
