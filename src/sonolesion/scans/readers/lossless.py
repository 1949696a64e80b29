"""Lossless JPEG decoding in a worker process.

GDCM aborts on some damaged streams, which would terminate a batch. On others it only prints a warning and fills in
the missing pixels. The worker runs this file as a script, and is started once per process.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from typing import Any

from numpy.typing import NDArray
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder
from pydicom.uid import UID

_LOCK = threading.Lock()
# The two blocked modules are explained in gdcm_import.py.
_WORKER_CODE = (
    "import runpy, sys; sys.modules.update(dl=None, DLFCN=None); runpy.run_path(sys.argv[1], None, '__main__')"
)


def decode_lossless_jpeg(stream: bytes, syntax: UID, options: dict[str, Any]) -> NDArray[Any]:
    """Return the samples of one frame. ``options`` are those of ``pydicom.pixels.as_pixel_options``."""
    with _LOCK:
        worker: Any = _get_worker(os.getpid())
        try:
            pickle.dump((stream, syntax, options), worker.stdin)
            worker.stdin.flush()
            response = pickle.load(worker.stdout)
        except BaseException as error:  # also on an interrupt: the next response would belong to this request
            _get_worker.cache_clear()
            worker.kill()
            worker.communicate()
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                raise ValueError("the lossless JPEG decoder aborted") from error
            raise
    if isinstance(response, str):
        raise ValueError(response)
    return response


@cache
def _get_worker(parent_pid: int) -> subprocess.Popen[bytes]:
    """``parent_pid`` is the cache key, so that a forked process does not share its parent's pipes."""
    command = [sys.executable, "-P", "-c", _WORKER_CODE, __file__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _serve_requests() -> None:
    with os.fdopen(os.dup(1), "wb") as responses, tempfile.TemporaryFile(buffering=0) as captured_output:
        for file_descriptor in (1, 2):
            os.dup2(captured_output.fileno(), file_descriptor)
        while True:
            stream, syntax, options = pickle.load(sys.stdin.buffer)
            captured_output.seek(0)
            captured_output.truncate()
            response: Any
            try:
                response, _ = get_decoder(syntax).as_array(encapsulate([stream]), decoding_plugin="gdcm", **options)
            except Exception as error:
                response = str(error)
            captured_output.seek(0)
            if b"premature end" in captured_output.read():
                response = "the lossless JPEG stream is truncated"
            pickle.dump(response, responses)
            responses.flush()


if __name__ == "__main__":
    with suppress(EOFError):  # the parent process has exited
        _serve_requests()
