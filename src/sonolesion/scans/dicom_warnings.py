"""Keep DICOM header values, which may identify a patient, out of warnings and logs."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pydicom.config

_lock = threading.Lock()
_active_count = 0
_restore_stack = ExitStack()


@contextmanager
def suppress_value_warnings() -> Iterator[None]:
    """Disable pydicom's value validation, warnings and log records, all of which can quote header values.

    pydicom's settings are process-wide, so they are restored when the last concurrent or nested block exits.
    """
    global _active_count
    with _lock:
        if _active_count == 0:
            _restore_stack.enter_context(pydicom.config.disable_value_validation())
            _restore_stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module="pydicom")
            pydicom.config.logger.addFilter(_reject_record)
            _restore_stack.callback(pydicom.config.logger.removeFilter, _reject_record)
        _active_count += 1
    try:
        yield
    finally:
        with _lock:
            _active_count -= 1
            if _active_count == 0:
                _restore_stack.close()


def _reject_record(record: logging.LogRecord) -> bool:
    return False
