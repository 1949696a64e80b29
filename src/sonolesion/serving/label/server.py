"""The entry point of ``sonolesion label``."""

import json
import logging
import os
import socket
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ...dicomweb import extract_url_credentials, is_url
from ...errors import BadFileError, SonolesionError, wrap_file_errors

logger = logging.getLogger(__name__)

_DEFAULT_WORKSPACE_NAME = "sonolesion_labels"
_PACKAGE = __name__.partition(".")[0]

# MONAI Label loads an app from main.py in the app directory, in the server and in each training subprocess.
_APP_MODULE = f"""\
from {_PACKAGE}.compat import alias_pydicom_storage_uids

alias_pydicom_storage_uids()

from {__package__}.app import LabelApp
"""


def serve_label_app(
    studies: str, *, host: str, port: int, workspace: str | None = None, checkpoints: Sequence[str] = ()
) -> None:
    """Run the server until it is interrupted. This changes the environment and the temporary directory.

    Args:
        studies: a directory of scans, or the URL of a DICOMweb server.
        workspace: the directory for labels and fine-tuned weights. The default is ``sonolesion_labels`` in
            ``studies``, or in the working directory if that is a URL.
        checkpoints: weights that replace the shipped weights of their bundles.
    """
    if find_spec("monailabel") is None:
        raise SonolesionError("MONAI Label is not installed: run `sonolesion label --install`")
    if is_url(studies):
        studies = extract_url_credentials(studies)  # MONAI Label logs the URL
    else:
        studies = str(_resolve_path(studies))
        if not Path(studies).is_dir():
            raise BadFileError(studies, "is not a directory; --studies expects a directory or a DICOMweb URL")
    with wrap_file_errors(
        f"{host} port {port}", "cannot be bound, so choose another --port or --host", error_type=OSError
    ):
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port = listener.getsockname()[1]
    workspace_directory = _resolve_path(workspace or Path("." if is_url(studies) else studies, _DEFAULT_WORKSPACE_NAME))
    conf = {"workspace": str(workspace_directory), "checkpoints": [str(_resolve_path(path)) for path in checkpoints]}
    with listener, tempfile.TemporaryDirectory(prefix="sonolesion-") as temporary_directory:
        # The server deletes each result file after sending it, and a local client saves its copy under the same
        # name in the system's temporary directory. The server therefore needs a separate one.
        app_directory = tempfile.tempdir = os.environ["TMPDIR"] = str(Path(temporary_directory).resolve())
        Path(app_directory, "main.py").write_text(_APP_MODULE, encoding="utf-8")
        # MONAI Label reads these on its first import, in this process and in each training subprocess.
        os.environ.update(
            MONAI_LABEL_APP_DIR=app_directory,
            MONAI_LABEL_STUDIES=studies,
            MONAI_LABEL_APP_CONF=json.dumps(conf),
            MONAI_LABEL_SERVER_PORT=str(port),
            MONAI_LABEL_SESSION_PATH=str(Path(app_directory, "sessions")),
            MONAI_LABEL_AUTO_UPDATE_SCORING="false",
            PYTHONPATH=os.environ.get("PYTHONPATH", ""),  # background tasks raise KeyError if it is unset
        )
        import uvicorn
        from monailabel.interfaces.utils.app import app_instance

        from .asgi import build_asgi_app

        # Created before uvicorn starts, which would print a traceback for an invalid checkpoint or archive.
        app = app_instance()
        app.validate_checkpoints()
        scan_count = len(app.datastore().list_images())
        config = uvicorn.Config(build_asgi_app(host), log_level="warning", access_log=False)
        logger.info(
            "Serving %d scans at http://%s:%d. Labels are stored in %s", scan_count, host, port, conf["workspace"]
        )
        try:
            uvicorn.Server(config).run([listener])
        finally:
            app.scorer.stop()


def _resolve_path(path: str | Path) -> Path:
    return Path(path).expanduser().resolve()
