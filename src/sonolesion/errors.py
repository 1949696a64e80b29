"""User errors: invalid input or settings. Commands print each as one line, with no traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


class SonolesionError(Exception):
    """Invalid input or settings, as opposed to a bug in the program."""


class MissingLibraryError(SonolesionError):
    """A library that a file or a command needs is not installed."""


class BadFileError(SonolesionError):
    """A file that cannot be used."""

    def __init__(self, path: str | Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path = Path(path)
        self.cause = " ".join(cause.split())

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class NotUltrasoundError(BadFileError):
    """A valid file that holds no ultrasound image. A batch skips it."""


@contextmanager
def wrap_file_errors(path: str | Path, failure: str, *, error_type: type[Exception] = Exception) -> Iterator[None]:
    """Re-raise exceptions of type ``error_type`` as :class:`BadFileError`. A parser may raise any type."""
    try:
        yield
    except MissingLibraryError as error:
        raise BadFileError(path, str(error)) from error
    except SonolesionError:
        raise
    except error_type as error:
        detail = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise BadFileError(path, f"{failure} ({detail})") from error


def require_library(module: str, distribution: str, purpose: str) -> None:
    """Raise :class:`MissingLibraryError` if ``module`` is missing. For libraries that have no build for Python 3.15."""
    if find_spec(module) is None:
        raise MissingLibraryError(
            f"{purpose} needs {distribution}, which has builds for Python 3.14 but not 3.15: "
            f"use Python 3.14, and run `pip install {distribution}` there"
        )


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


@contextmanager
def unwrap_monai_errors() -> Iterator[None]:
    """Re-raise a :class:`SonolesionError` that MONAI has wrapped in a ``RuntimeError``."""
    try:
        yield
    except RuntimeError as error:
        for cause in _iterate_causes(error):
            if isinstance(cause, SonolesionError):
                raise cause from None
        raise


def format_user_error(error: BaseException) -> str | None:
    """Return a one-line message if ``error`` or one of its causes is a user error, and None if it is a bug."""
    for cause in _iterate_causes(error):
        if isinstance(cause, SonolesionError):
            return str(cause)
        if isinstance(cause, OSError) and cause.strerror:
            return f"{cause.filename}: {cause.strerror}" if cause.filename else cause.strerror
        if "Failed to instantiate" in str(cause) and "unexpected keyword argument" in str(cause.__cause__):
            return f"an override is mistyped: {cause.__cause__}"
        # Networks and transforms do not import this module, so they reject an argument with a plain ValueError.
        if re.search(r"instantiate.*\.(networks|transforms)\.", str(cause)) and type(cause.__cause__) is ValueError:
            return str(cause.__cause__)
    return None
