import os
from types import SimpleNamespace

import pytest

from sonolesion.dicomweb import transport


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    """Remove any real credentials, and undo each change of the environment."""
    monkeypatch.setattr(os, "environ", {name: value for name, value in os.environ.items() if "DICOMWEB" not in name})


@pytest.fixture
def retry_delays(monkeypatch):
    """The delays between retries, which are recorded instead of waited for."""
    delays = []
    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=delays.append))
    return delays
