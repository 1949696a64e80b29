"""Import GDCM when a user's module or directory is named ``dl`` or ``DLFCN``.

python-gdcm imports these two Python 2 modules if they exist, and reads ``RTLD_NOW`` from them. ``python -m`` puts the
working directory on ``sys.path``, so a subdirectory named ``dl`` raises ``AttributeError`` in ``import pydicom``.
"""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec

_PYTHON_2_MODULES = ("dl", "DLFCN")


def preload_gdcm() -> None:
    """Import ``gdcm`` with the conflicting names blocked. Does nothing unless one of them is importable."""
    if "gdcm" in sys.modules or not any(map(PathFinder.find_spec, _PYTHON_2_MODULES)) or find_spec("gdcm") is None:
        return
    user_modules = {name: sys.modules[name] for name in _PYTHON_2_MODULES if name in sys.modules}
    sys.modules.update(dict.fromkeys(_PYTHON_2_MODULES))  # type: ignore[arg-type]  # None makes an import fail
    try:
        import_module("gdcm")
    finally:
        for name in _PYTHON_2_MODULES:
            del sys.modules[name]
        sys.modules.update(user_modules)
    if "pydicom" not in sys.modules:
        # MONAI's optional import of pydicom may have failed already. Its leftover submodules would break a retry.
        for name in [name for name in sys.modules if name.startswith("pydicom.")]:
            del sys.modules[name]
