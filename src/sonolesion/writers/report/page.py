"""Rendering of ``report.html``."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2

from ...files import write_atomically
from ...findings.model_info import ModelInfo
from ...findings.risk import RiskCategory, RiskScale
from ...findings.schema import ExamJson
from ..entries import Entry
from ..style import RISK_COLORS
from .content import Record, build_exam_records, build_file_record
from .previews import Preview

REPORT_NAME = "report.html"
_TITLE = "sonolesion report"
_MAX_EMBEDDED_BYTES = 12_000_000  # further thumbnails are linked, which bounds the page's load time


def write_report(
    output_directory: Path,
    results: Sequence[tuple[Entry, Preview | None]],
    model: ModelInfo,
    exams: Sequence[ExamJson],
    scale: RiskScale | None = None,
) -> None:
    """Write the report of ``exams``, whose image indices refer to ``results``. ``scale`` gives the legend's limits."""
    files = [build_file_record(entry, preview) for entry, preview in results]
    exam_records = build_exam_records(exams, [entry for entry, _ in results])
    _embed_images(files, exam_records, output_directory)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    limits = [0, *scale.thresholds] if scale and any(scale.thresholds) else []
    page = environment.get_template("report.html").stream(
        title=_TITLE,
        model=model,
        risk_colors=RISK_COLORS,
        risk_limits=list(zip(RiskCategory, limits, strict=False)),
        content={"files": files, "exams": exam_records},
    )
    with write_atomically(output_directory / REPORT_NAME) as temporary_path:
        page.dump(str(temporary_path), errors="backslashreplace")


def has_report(output_directory: Path) -> bool:
    """Return whether ``output_directory`` has a ``report.html`` that :func:`write_report` generated."""
    if not (path := output_directory / REPORT_NAME).is_file():
        return False
    with path.open("rb") as file:
        return f"<title>{_TITLE}</title>".encode() in file.read(1024)


def _list_frames_by_priority(files: Sequence[Record], exams: Sequence[Record]) -> Iterator[tuple[int, int]]:
    """Yield ``(file index, frame)``: the key frame of each exam, and then all frames, both by descending risk."""
    for exam in exams:
        index, frame = exam["key_view"]
        yield index, files[index]["key_frame"] if frame is None else frame
    for index in (index for exam in exams for view in exam["views"] for index in view):
        yield from ((index, frame) for frame in range(len(files[index]["images"])))


def _embed_images(files: Sequence[Record], exams: Sequence[Record], output_directory: Path) -> None:
    """Replace thumbnail paths by data URLs, up to ``_MAX_EMBEDDED_BYTES``, so that a small report is one file."""
    embedded_bytes = 0
    for index, frame in _list_frames_by_priority(files, exams):
        if embedded_bytes > _MAX_EMBEDDED_BYTES:
            return
        if not (images := files[index]["images"])[frame].startswith("data:"):
            content = (output_directory / images[frame]).read_bytes()
            images[frame] = "data:image/jpeg;base64," + base64.b64encode(content).decode()
            embedded_bytes += len(images[frame])
