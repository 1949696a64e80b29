"""Rejection of requests that a browser sends for a page of another origin."""

import ipaddress
import os
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ALLOWED_HOSTS_VARIABLE = "SONOLESION_ALLOWED_HOSTS"
"""The environment variable that lists further DNS names of the server, separated by commas."""

ALLOWED_ORIGINS_VARIABLE = "SONOLESION_ALLOWED_ORIGINS"
"""The environment variable that lists the origins of trusted viewers, such as ``http://localhost:3000``."""


class OriginCheckMiddleware:
    """Respond with HTTP 403 to cross-origin requests, which MONAI Label's CORS settings would allow.

    A page that rebinds its own DNS name to the server's address is same-origin to the browser. The ``Host`` header
    must therefore be an IP address, ``localhost``, the machine's hostname, one of ``allowed_hosts``, or a name in
    the environment variable ``SONOLESION_ALLOWED_HOSTS``. The origins in ``SONOLESION_ALLOWED_ORIGINS`` are accepted.
    """

    def __init__(self, app: ASGIApp, allowed_hosts: Iterable[str] = ()) -> None:
        self.app = app
        configured_hosts = os.environ.get(ALLOWED_HOSTS_VARIABLE, "").split(",")
        hostnames = ("localhost", socket.gethostname(), *allowed_hosts, *configured_hosts)
        self.allowed_hosts = {hostname.strip().lower() for hostname in hostnames} - {""}
        configured_origins = os.environ.get(ALLOWED_ORIGINS_VARIABLE, "").split(",")
        self.allowed_origins = {origin.strip().rstrip("/").lower() for origin in configured_origins} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_resource_policy(message: Message) -> None:
            # Over plain HTTP to a remote address, an <img> request has neither Origin nor Sec-Fetch-Site.
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Cross-Origin-Resource-Policy"] = "same-origin"
            await send(message)

        if scope["type"] != "lifespan" and (reason := self._get_rejection_reason(Headers(scope=scope))):
            await JSONResponse({"detail": reason}, 403)(scope, receive, send)
        else:
            await self.app(scope, receive, send_with_resource_policy)

    def _get_rejection_reason(self, headers: Headers) -> str | None:
        host = headers.get("host", "")
        if not self._is_allowed_host(host):
            return (
                f"the Host header is {host!r}; expected an IP address, localhost or a name in {ALLOWED_HOSTS_VARIABLE}"
            )
        if headers.get("origin") in self.allowed_origins:
            return None
        is_same_origin = headers.get("origin") in (None, f"http://{host}", f"https://{host}")
        if not is_same_origin or headers.get("sec-fetch-site") not in (None, "same-origin", "none"):
            return f"cross-origin requests are rejected, except from the origins in {ALLOWED_ORIGINS_VARIABLE}"
        return None

    def _is_allowed_host(self, host: str) -> bool:
        try:
            hostname = urlsplit(f"//{host}").hostname or ""
            if hostname not in self.allowed_hosts:
                ipaddress.ip_address(hostname)
        except ValueError:
            return False
        return True
