"""The HTTP layer under dicomweb-client: authentication, timeouts, bounded retries, and errors that are safe to log."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote

import requests
from dicomweb_client import DICOMwebClient

from ..errors import SonolesionError
from .credentials import CREDENTIALS_HINT, build_authorization
from .urls import parse_service_url

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 5
INITIAL_RETRY_DELAY_SECONDS = 0.5
MAX_RETRY_DELAY_SECONDS = 30
CONNECT_TIMEOUT_SECONDS = 10
READ_TIMEOUT_SECONDS = 120

_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_ERRORS = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)
# RFC 3986 permits these characters in a query unescaped, and Orthanc 1.10 decodes no escapes.
_OPTIONAL_ESCAPE_PATTERN = re.compile("|".join(quote(character, safe="") for character in "*?/:@"))
_STATUS_HINTS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: f"the credentials are missing, wrong or expired; {CREDENTIALS_HINT}",
    HTTPStatus.FORBIDDEN: f"the credentials do not permit it; {CREDENTIALS_HINT}",
}


class DicomWebError(SonolesionError):
    """A failed request. The message has no URL, credentials or response body.

    Attributes:
        status: the HTTP status, or None if the server sent none.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def affects_all_requests(self) -> bool:
        """Whether the cause is the connection, the credentials or the server's load, rather than one resource."""
        return self.status in (None, 401, 403, 429, 502, 503)


class Transport:
    """Sends requests to the DICOMweb service at ``url``."""

    def __init__(self, url: str) -> None:
        self.service = parse_service_url(url)
        self._client = DICOMwebClient(
            self.service.root,
            session=_Session(url),
            timeout=(CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS),
            chunk_size=sys.maxsize,  # many servers and proxies reject a chunked upload
            permissive_uid=True,
            force_read=True,
        )
        self._client.set_http_retry_params(retry=False)  # it retries no connection errors, and ignores Retry-After

    def send_request[T](self, operation: str, request: Callable[[DICOMwebClient], T]) -> T:
        """Return the result of ``request``, which must be idempotent. ``operation`` names it in messages.

        Raises:
            DicomWebError: the error is permanent, or has occurred ``MAX_ATTEMPTS`` times.
        """
        attempt = 0
        while True:
            attempt += 1
            try:
                return request(self._client)
            except SonolesionError:
                raise
            except Exception as error:  # the parsers of a malformed response raise any type
                failure, delay = self._describe_error(operation, error), _compute_retry_delay(error, attempt)
            # Raised outside the handler, so that it has no reference to the original error, which quotes the URL.
            if delay is None or attempt == MAX_ATTEMPTS:
                raise failure
            logger.info("Retrying in %g s: %s", delay, failure)
            time.sleep(delay)

    def _describe_error(self, operation: str, error: Exception) -> DicomWebError:
        status: int | None = None
        cause, hint = type(error).__name__, None
        if isinstance(error, requests.HTTPError) and error.response is not None:
            status = error.response.status_code
            cause, hint = f"HTTP {status}", _STATUS_HINTS.get(status)
            if error.response.is_redirect:
                hint = "the server redirects an upload; give the final URL"
            elif status == HTTPStatus.NOT_FOUND and operation == "search":
                hint = "expected the root of a DICOMweb service, such as http://HOST:8042/dicom-web"
        elif isinstance(error, requests.exceptions.SSLError):
            hint = "for a private certificate authority, set REQUESTS_CA_BUNDLE"
        elif not isinstance(error, requests.ConnectionError | requests.Timeout):
            status, hint = HTTPStatus.OK, "the response is not valid DICOMweb, or is truncated"
        message = f"the DICOMweb {operation} request to {self.service.host} failed ({cause})"
        return DicomWebError(f"{message}: {hint}" if hint else message, status)


def _compute_retry_delay(error: Exception, attempt: int) -> float | None:
    """Return the seconds to wait after the failed ``attempt``, counted from 1, or None if ``error`` is permanent."""
    delay: float = INITIAL_RETRY_DELAY_SECONDS * 2 ** (attempt - 1)
    if isinstance(error, requests.HTTPError) and error.response is not None:
        if error.response.status_code not in _TRANSIENT_STATUSES:
            return None
        retry_after = error.response.headers.get("Retry-After", "")
        return min(max(delay, int(retry_after) if retry_after.isdecimal() else 0), MAX_RETRY_DELAY_SECONDS)
    is_transient = isinstance(error, _TRANSIENT_ERRORS) and not isinstance(error, requests.exceptions.SSLError)
    return delay if is_transient else None


class _Session(requests.Session):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.trust_env = False  # scans must not pass through a proxy from the environment
        self.verify = os.environ.get("REQUESTS_CA_BUNDLE") or True
        self._url = url

    def request(self, method: str, url: str, **options: Any) -> requests.Response:  # type: ignore[override]
        headers = dict(options.pop("headers", None) or {})
        headers.pop("Host", None)  # dicomweb-client's value lacks the port
        if authorization := build_authorization(self._url):
            headers["Authorization"] = authorization  # requests removes it from a redirect to another host
        options["allow_redirects"] = method == "GET"  # a redirected upload would reach another host, or become a GET
        path, separator, query = url.partition("?")
        url = path + separator + _OPTIONAL_ESCAPE_PATTERN.sub(lambda match: unquote(match[0]), query)
        response = super().request(method, url, headers=headers, **options)
        if response.is_redirect:
            raise requests.HTTPError(response=response)
        response.headers.pop("Warning", None)  # dicomweb-client would log it for each page, and it may quote the URL
        return response
