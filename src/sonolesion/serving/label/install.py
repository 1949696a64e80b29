"""Installation of MONAI Label without its conflicting dependency pins."""

import re
import subprocess
import sys
from importlib import metadata

from ...errors import SonolesionError

_NO_DEPS_PACKAGES = ("monailabel==0.8.5", "pydicom-seg==0.4.1")  # MONAI Label 1.0 has a different app interface
_LABEL_EXTRA_MARKER = re.compile(r"""(;| and) extra == ["']label["']$""")


def install_monai_label() -> None:
    """Install the ``label`` extra, which lists what MONAI Label imports, and then MONAI Label with ``--no-deps``.

    Its declared dependencies would downgrade numpy and jsonschema, and add SAM 2 and MLflow.
    """
    requirements = [
        _LABEL_EXTRA_MARKER.sub("", requirement)
        for requirement in metadata.requires("sonolesion") or []
        if _LABEL_EXTRA_MARKER.search(requirement)
    ]
    for arguments in (requirements, ["--no-deps", *_NO_DEPS_PACKAGES]):
        if exit_code := subprocess.run([sys.executable, "-m", "pip", "install", *arguments], check=False).returncode:
            raise SonolesionError(f"pip exited with status {exit_code} while installing MONAI Label; see its output")
