"""Console output, progress and exit statuses, shared by the ``sonolesion`` and ``python -m monai.bundle`` commands."""

import logging
import os
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tqdm import tqdm

from .errors import format_user_error

EXIT_ERROR = 1
EXIT_INTERRUPTED = 130

PROGRESS_INTERVAL_SECONDS = 10.0
"""The minimum time between two progress records of one loop, and before its first."""

# Ignite and pydicom log each exception, with a traceback, before they raise it.
_LIBRARY_LOG_LEVELS = {"ignite": logging.CRITICAL, "pydicom": logging.CRITICAL}
_PROGRESS_FORMATS = {True: "{desc}: {n_fmt} of {total_fmt}, {remaining} remaining", False: "{desc}: {n_fmt}"}

package_logger = logging.getLogger(__package__)
progress_logger = package_logger.getChild("progress")


def _is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Generator[Item]:
    """Yield ``items``, with a progress bar on a terminal and a log record every ``PROGRESS_INTERVAL_SECONDS``.

    A loop that ends within a second shows nothing, so calls may be nested. Only rank 0 reports its progress.

    Args:
        description: a name for the items, such as ``Scans``. It must hold no patient data.
        total: the item count. The default is ``len(items)``, if ``items`` has a length.
    """
    total = len(items) if total is None and isinstance(items, Sized) else total
    start_time = record_time = time.monotonic()
    bar = tqdm(items, description, total, leave=False, delay=1, disable=not _is_first_rank() or None)
    for count, item in enumerate(bar, 1):
        yield item
        if (now := time.monotonic()) - record_time >= PROGRESS_INTERVAL_SECONDS:
            record_time, bar_format = now, _PROGRESS_FORMATS[bool(total)]
            progress_logger.info(
                "%s", tqdm.format_meter(count, total or 0, now - start_time, prefix=description, bar_format=bar_format)
            )


class ConsoleHandler(logging.Handler):
    """Writes warnings and errors to stderr, and other records to stdout on rank 0 only.

    Progress records are omitted if both streams are terminals, where the progress bar replaces them.
    """

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == progress_logger.name and sys.stdout.isatty() and sys.stderr.isatty():
            return
        is_warning = record.levelno >= logging.WARNING
        if is_warning or _is_first_rank():
            stream = sys.stderr if is_warning else sys.stdout
            tqdm.write(self.format(record), stream)
            stream.flush()


@contextmanager
def _attach_handler(handler: logging.Handler) -> Iterator[None]:
    package_logger.addHandler(handler)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)


@contextmanager
def show_log_records() -> Iterator[None]:
    """Write this package's log records of level INFO and above to the console until the block ends."""
    with ExitStack() as stack:
        for name, level in {package_logger.name: logging.INFO, **_LIBRARY_LOG_LEVELS}.items():
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        stack.enter_context(_attach_handler(ConsoleHandler()))
        yield


@contextmanager
def append_to_log_file(path: Path) -> Iterator[None]:
    """Append this package's log records to ``path``, each with its time, until the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handler.setLevel(logging.INFO if _is_first_rank() else logging.WARNING)
    with closing(handler), _attach_handler(handler):
        yield


def run_command(command: Callable[[], object], log_file: Path | None = None) -> int:
    """Call ``command`` and return the exit status. A user error is logged as one line; any other is re-raised."""
    with show_log_records(), ExitStack() as stack:
        try:
            if log_file:
                stack.enter_context(append_to_log_file(log_file))
            command()
        except KeyboardInterrupt:
            package_logger.error("Interrupted.")
            return EXIT_INTERRUPTED
        except Exception as error:
            if (message := format_user_error(error)) is None:
                raise
            package_logger.error("error: %s", message)
            return EXIT_ERROR
    return 0
