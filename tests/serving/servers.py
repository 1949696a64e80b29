"""Context managers that run real servers on the loopback address."""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import requests


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(predicate, timeout_seconds=300):
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(0.2)


@contextmanager
def run_server(arguments, ready_url, **options):
    """Start a process, wait until ``ready_url`` responds, and print the end of its output on exit."""

    def is_ready():
        assert process.poll() is None
        try:
            return requests.get(ready_url, timeout=300).status_code in (200, 401)
        except requests.ConnectionError:
            return False

    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(list(map(str, arguments)), stdout=log, stderr=log, **options) as process,
    ):
        try:
            wait_until(is_ready)
            yield
        finally:
            process.kill()
            log.seek(0)
            print(log.read()[-6000:])


@contextmanager
def run_monai_label(arguments, **options):
    """Run ``python -m`` with ``arguments`` and a free ``--port``, and yield a MONAI Label client."""
    from monailabel.client import MONAILabelClient

    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    with (
        run_server([sys.executable, "-m", *arguments, "--port", port], f"{url}/info/", **options),
        tempfile.TemporaryDirectory() as download_directory,
    ):
        client = MONAILabelClient(url, tmpdir=download_directory)
        client.url = url
        yield client


def run_label_server(studies, *arguments, **options):
    return run_monai_label(["sonolesion", "label", "--studies", studies, *arguments], **options)


@contextmanager
def run_orthanc(directory, paths, **extra_settings):
    """Yield the DICOMweb URL of an Orthanc server that stores the DICOM files ``paths``."""
    port = find_free_port()
    settings = {
        "HttpPort": port,
        "DicomServerEnabled": False,
        "RemoteAccessAllowed": False,
        "StorageDirectory": str(directory),
        "IndexDirectory": str(directory),
        "DicomWeb": {"Enable": True},
        "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
    }
    (directory / "orthanc.json").write_text(json.dumps(settings | extra_settings))
    url = f"http://127.0.0.1:{port}"
    with run_server([shutil.which("Orthanc") or "/usr/sbin/Orthanc", directory / "orthanc.json"], f"{url}/system"):
        for path in paths:
            requests.post(f"{url}/instances", path.read_bytes(), timeout=60).raise_for_status()
        yield f"{url}/dicom-web"


def assert_cross_origin_requests_are_rejected(url):
    """Check that ``url`` is served to clients and to the server's own pages, but not to pages of other origins."""
    host = url.split("/")[2]
    port = host.partition(":")[2]
    accepted_headers = [
        {},
        {"Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"},
        {"Host": f"localhost:{port}"},
    ]
    for headers in accepted_headers:
        response = requests.get(url, headers=headers, timeout=60)
        assert (response.status_code, response.headers["Cross-Origin-Resource-Policy"]) == (200, "same-origin"), headers
    rejected_requests = [
        ("GET", {"Origin": "https://example.org"}),
        ("GET", {"Origin": "http://127.0.0.1:1"}),
        ("GET", {"Origin": "null"}),
        ("GET", {"Sec-Fetch-Site": "cross-site"}),  # an <img> element, which sends no Origin
        ("GET", {"Host": f"example.org:{port}"}),  # DNS rebinding
        ("POST", {"Host": f"example.org:{port}", "Origin": f"http://example.org:{port}"}),
        ("OPTIONS", {"Origin": "https://example.org", "Access-Control-Request-Method": "PUT"}),
    ]
    for method, headers in rejected_requests:
        response = requests.request(method, url, headers=headers, timeout=60)
        assert response.status_code == 403, headers
        assert "Access-Control-Allow-Origin" not in response.headers
