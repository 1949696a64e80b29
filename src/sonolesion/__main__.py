"""The entry point of ``python -m sonolesion`` and ``torchrun -m sonolesion``."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
