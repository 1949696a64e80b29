import asyncio
import socket

import pytest

pytestmark = pytest.mark.integration
pytest.importorskip("starlette", reason="run `sonolesion label --install`")

from starlette.responses import Response  # noqa: E402

from sonolesion.serving.label.origin_check import OriginCheckMiddleware  # noqa: E402


def get_status(host, origin=None):
    messages = []

    async def send(message):
        messages.append(message)

    middleware = OriginCheckMiddleware(Response("scan"), allowed_hosts=["bound.example"])
    headers = [(b"host", host.encode()), *([(b"origin", origin.encode())] if origin else [])]
    asyncio.run(middleware({"type": "http", "headers": headers}, None, send))
    return messages[0]["status"]


@pytest.mark.parametrize("host", ["127.0.0.1:8000", "[::1]:8000", "192.0.2.7", "LOCALHOST:8000", "bound.example:80"])
def test_ip_addresses_and_the_servers_own_names_are_allowed(host):
    assert get_status(host) == get_status(socket.gethostname()) == 200


@pytest.mark.parametrize("host", ["", "example.org", "127.0.0.1.example.org", "localhost.example.org:8000", "[::1"])
def test_other_and_malformed_hosts_are_rejected(host):
    assert get_status(host) == 403


def test_the_environment_variable_allows_more_names(monkeypatch):
    monkeypatch.setenv("SONOLESION_ALLOWED_HOSTS", "first.example, Second.example")
    assert [get_status(f"{name}.example:8000") for name in ("first", "second", "third")] == [200, 200, 403]


def test_the_environment_variable_allows_exactly_the_listed_origins(monkeypatch):
    monkeypatch.setenv("SONOLESION_ALLOWED_ORIGINS", "http://localhost:3000/,")
    origins = ("http://localhost:3000", "http://localhost:3001", "https://localhost:3000", "null")
    assert [get_status("127.0.0.1:8000", origin) for origin in origins] == [200, 403, 403, 403]
    assert get_status("other.example:8000", origins[0]) == 403
