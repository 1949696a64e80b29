"""DICOMweb credentials. They come from the environment, because other users can read a process's arguments."""

import base64
import os
import re
from pathlib import Path
from urllib.parse import unquote

from ..errors import SonolesionError, wrap_file_errors
from .urls import split_url

_PREFIX = "SONOLESION_DICOMWEB"
_BASIC_PREFIXES = (_PREFIX, "MONAI_LABEL_DICOMWEB")

CREDENTIALS_HINT = f"set {_PREFIX}_TOKEN, or {_PREFIX}_USERNAME and {_PREFIX}_PASSWORD"


def build_authorization(url: str) -> str | None:
    """Return the ``Authorization`` header for ``url``, or None without credentials.

    The precedence is: credentials in ``url``, the token file, the token, and the user name and password. The token file
    is read on each call, so another process can renew an expiring token.
    """
    parts = split_url(url)
    if parts.username is not None:
        return _encode_basic_authorization(unquote(parts.username), unquote(parts.password or ""))
    if token_path := os.environ.get(f"{_PREFIX}_TOKEN_FILE"):
        # The error names the variable, not its value, which may be a token by mistake.
        with wrap_file_errors(f"{_PREFIX}_TOKEN_FILE", "cannot be read", error_type=OSError):
            token = Path(token_path).expanduser().read_text(encoding="utf-8-sig", errors="replace")
        return _encode_bearer_authorization(token)
    if token := os.environ.get(f"{_PREFIX}_TOKEN", ""):
        return _encode_bearer_authorization(token)
    for prefix in _BASIC_PREFIXES:
        if username := os.environ.get(f"{prefix}_USERNAME"):
            return _encode_basic_authorization(username, os.environ.get(f"{prefix}_PASSWORD", ""))
    return None


def extract_url_credentials(url: str) -> str:
    """Move the credentials in ``url`` to the environment, and return a URL that is safe to pass to a subprocess."""
    parts = split_url(url)
    if parts.username is not None:
        os.environ[f"{_PREFIX}_USERNAME"] = unquote(parts.username)
        os.environ[f"{_PREFIX}_PASSWORD"] = unquote(parts.password or "")
        for name in (f"{_PREFIX}_TOKEN", f"{_PREFIX}_TOKEN_FILE"):
            os.environ.pop(name, None)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _encode_basic_authorization(username: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{username}:{password}'.encode(errors='surrogateescape')).decode()}"


def _encode_bearer_authorization(token: str) -> str:
    token = token.strip().removeprefix("Bearer ")
    if not re.fullmatch(r"[!-~]+", token):
        raise SonolesionError("the DICOMweb token is empty, or has a space or a character that is not printable ASCII")
    return f"Bearer {token}"
