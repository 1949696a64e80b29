"""The published build of the OHIF viewer, served on the loopback address with one archive as its only data source."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests

DISTRIBUTION = Path(__file__).parent / "node_modules/@ohif/app/dist"

_DATA_SOURCE = {
    "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
    "sourceName": "archive",
    "configuration": {
        "name": "archive",
        "qidoRoot": "/dicom-web",
        "wadoRoot": "/dicom-web",
        "imageRendering": "wadors",
        "thumbnailRendering": "wadors",
        "enableStudyLazyLoad": True,
        "omitQuotationForMultipartRequest": True,
    },
}
_CONFIG = {
    "extensions": [],
    "modes": [],
    "showStudyList": False,
    "maxNumberOfWebWorkers": 1,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "archive",
    "dataSources": [_DATA_SOURCE],
}


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def send_body(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path.startswith("/dicom-web/"):  # Orthanc sends no CORS headers, so it needs the viewer's origin
            url = self.server.archive_url + self.path.removeprefix("/dicom-web")
            response = requests.get(url, headers={"Accept": self.headers["Accept"]}, timeout=60)
            self.send_body(response.status_code, response.headers.get("Content-Type", "text/plain"), response.content)
        elif self.path == "/app-config.js":
            self.send_body(200, "text/javascript", f"window.config = {json.dumps(_CONFIG)};".encode())
        else:
            self.path = "/index.html" if self.path.startswith("/viewer?") else self.path
            super().do_GET()


@contextmanager
def run_ohif(archive_url):
    """Yield the URL of a viewer for the DICOMweb archive at ``archive_url``."""
    assert DISTRIBUTION.is_dir(), "run `npm ci --ignore-scripts` in tests/viewers"
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=DISTRIBUTION)) as server:
        server.archive_url = archive_url
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
