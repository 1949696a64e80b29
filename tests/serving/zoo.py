"""The conventions of the MONAI model zoo's CI."""

import json


def read_zoo_pins(bundle_root):
    """Return the requirements that the zoo's ``ci/get_bundle_requirements.py`` derives from ``metadata.json``."""
    content = json.loads((bundle_root / "configs/metadata.json").read_text())
    versions = {
        "monai": content["monai_version"],
        "torch": content["pytorch_version"],
        "numpy": content["numpy_version"],
    }
    versions |= content.get("optional_packages_version", {}) | content["required_packages_version"]
    return [f"{name}=={version}" for name, version in versions.items()]
