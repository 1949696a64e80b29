"""Typed settings, config loading and checkpoints."""

import lazy_loader

# The names in __init__.pyi are imported on first use, because PyTorch and MONAI take seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
