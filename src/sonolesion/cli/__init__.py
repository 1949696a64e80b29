"""The ``sonolesion`` command."""

from collections.abc import Sequence

from ..console import run_command
from .parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit status: 0 on success, 1 on a user error and 130 on an interrupt. A usage error exits with 2."""
    arguments = build_parser().parse_args(argv)
    return run_command(lambda: arguments.command(arguments), arguments.log_file)
