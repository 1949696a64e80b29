"""An archive in this process whose faults a test can script, and DICOM files to fill archives with."""

import io
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pydicom
from pydicom import Dataset

from tests.helpers import make_dicom

_RESULT_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "Modality", "PatientID")


def make_instance(study_index, series_index=0, instance_index=0, **attributes):
    defaults = {
        "StudyInstanceUID": f"1.2.{study_index}",
        "SeriesInstanceUID": f"1.2.{study_index}.{series_index}",
        "SOPInstanceUID": f"1.2.{study_index}.{series_index}.{instance_index}",
        "PatientID": f"SECRET-{study_index}",
    }
    return make_dicom(np.full((4, 4), instance_index % 256, np.uint8), **defaults | attributes)


def encode_dataset(dataset):
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


@dataclass
class MockArchive:
    """As Azure's service does, it rejects a ``limit`` above 200 and answers a duplicate upload with 409.

    It matches only UIDs in the path and ``Modality``, and ignores every other criterion.

    Attributes:
        missing_uids: the instances that a search lists but that cannot be retrieved.
        faults: replacements for the next responses: None for no fault, a status, ``(status, headers)``, or a function
            of the request handler.
        requests: the method, path and headers of each request.
    """

    datasets: list
    page_size: int = 200
    ignores_offset: bool = False
    missing_uids: set = field(default_factory=set)
    faults: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    url: str = ""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_body(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in (
            {"Content-Length": len(body), "Content-Type": "application/dicom+json"} | dict(headers)
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def handle_request(self):
        self.archive = archive = self.server.archive
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        archive.requests.append((self.command, self.path, self.headers))
        match archive.faults.pop(0) if archive.faults else None:
            case None:
                self.send_body(*(self.store_instance() if self.command == "POST" else self.build_response()))
            case int(status):
                self.send_body(status, self.headers.get("Authorization", "").encode())
            case (status, headers):
                self.send_body(status, headers=headers)
            case function:
                function(self)

    do_GET = do_POST = handle_request

    def store_instance(self):
        dataset = pydicom.dcmread(io.BytesIO(self.body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]))
        if any(stored.SOPInstanceUID == dataset.SOPInstanceUID for stored in self.archive.datasets):
            return 409, b"{}"
        self.archive.datasets.append(dataset)
        response, item = Dataset(), Dataset()
        item.ReferencedSOPInstanceUID, response.ReferencedSOPSequence = dataset.SOPInstanceUID, [item]
        return 200, response.to_json().encode()

    def build_response(self):
        url = urlsplit(self.path)
        segments, query = url.path.split("/")[2:], dict(parse_qsl(url.query))
        criteria = dict(zip(_RESULT_KEYWORDS, segments[1::2], strict=False))
        criteria |= {"Modality": query["Modality"]} if "Modality" in query else {}
        matches = [item for item in self.archive.datasets if all(item.get(k) == v for k, v in criteria.items())]
        if criteria.get("SOPInstanceUID") in self.archive.missing_uids:
            return (404,)
        if "SOPInstanceUID" in criteria:
            body = b"--b\r\nContent-Type: application/dicom\r\n\r\n" + encode_dataset(matches[0]) + b"\r\n--b--"
            return 200, body, {"Content-Type": 'multipart/related; type="application/dicom"; boundary=b'}
        if segments[-1] == "series":
            matches = list({item.SeriesInstanceUID: item for item in matches}.values())
        limit, offset = int(query.get("limit", 100)), 0 if self.archive.ignores_offset else int(query.get("offset", 0))
        if limit > 200:
            return (400,)
        page = [
            {f"{item[keyword].tag:08X}": {"Value": [item.get(keyword)]} for keyword in _RESULT_KEYWORDS}
            for item in matches[offset : offset + min(limit, self.archive.page_size)]
        ]
        return (200, json.dumps(page).encode(), {"Warning": "299 more results"}) if page else (204,)


@contextmanager
def run_mock_archive(datasets=(), **options):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.archive = MockArchive(list(datasets), url=f"http://127.0.0.1:{server.server_port}/v2", **options)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.archive
        finally:
            server.shutdown()
