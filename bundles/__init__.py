"""The MONAI bundles, one directory per method."""

from pathlib import Path

DEFAULT_BUNDLE = "breast_lesion_segmentation"


def list_bundle_names() -> list[str]:
    return sorted(path.parents[1].name for path in Path(__file__).parent.glob("*/configs/metadata.json"))


def get_bundle_path(name: str) -> Path:
    """Return the directory of the installed bundle ``name``."""
    if name not in list_bundle_names():
        raise LookupError(f"there is no bundle {name!r}: choose from {', '.join(list_bundle_names())}")
    return Path(__file__).parent / name
