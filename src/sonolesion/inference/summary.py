"""The summary log and the final error of an inference run."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..errors import SonolesionError
from ..findings.risk import RiskCategory
from ..findings.schema import ExamJson
from ..writers.entries import Entry, has_risk_without_lesion
from ..writers.index import JSON_NAME

logger = logging.getLogger(__name__)

_MAX_LISTED_CAUSES = 5


def log_summary(entries: Sequence[Entry], exams: Sequence[ExamJson], reused_count: int) -> None:
    """Log the counts of ``entries`` by outcome. ``reused_count`` of them are from the result cache."""
    status_counts = Counter(entry["status"] for entry in entries)
    logger.info(
        "%d scans read, %d with findings; %d other files skipped.",
        status_counts["ok"],
        sum(bool(entry["lesions"]) for entry in entries),
        status_counts["skipped"],
    )
    if exams:
        category_counts = Counter(exam["risk_category"] for exam in exams)
        risks = ", ".join(f"{category_counts[name]} {name}" for name in reversed(RiskCategory) if category_counts[name])
        lesion_count = sum(len(exam["lesions"]) for exam in exams)
        logger.info("Exams: %d%s. Lesions: %d.", len(exams), f" ({risks})" if risks else "", lesion_count)
    subset_counts = {
        "are rated above low with no lesion listed": sum(map(has_risk_without_lesion, entries)),
        "are not breast images, and are not rated": sum(entry["is_breast"] is False for entry in entries),
        "were finished by an earlier run": reused_count,
        **Counter(f"got {note}" for entry in entries for note in entry["notes"]),
    }
    for description, count in subset_counts.items():
        if count:
            logger.info("%d of the scans %s.", count, description)
    if status_counts["ok"]:  # otherwise check_entries reports the causes
        for cause in _format_causes([entry for entry in entries if entry["status"] == "skipped"]):
            logger.info("Skipped %s.", cause)


def check_entries(entries: Sequence[Entry], output_directory: Path) -> None:
    """Raise :class:`SonolesionError` if an input failed, or if no scan was read."""
    status_counts = Counter(entry["status"] for entry in entries)
    problems = []
    if status_counts["failed"]:
        problems.append(f"{status_counts['failed']} of {len(entries)} files failed")
    if not status_counts["ok"]:
        problems.append("no scan was read")
        problems += _format_causes(entries)
        problems.append("give ultrasound DICOM or image files, or a directory of them, as the input")
    if problems:
        raise SonolesionError(f"{'; '.join(problems)}; see {output_directory / JSON_NAME}")


def _format_causes(entries: Sequence[Entry]) -> list[str]:
    """Describe the most frequent errors of ``entries``, each with its first file and the count of further files."""
    sources_by_error = defaultdict(list)
    for entry in entries:
        sources_by_error[entry["error"]].append(entry["source"])
    groups = sorted(sources_by_error.items(), key=lambda group: -len(group[1]))[:_MAX_LISTED_CAUSES]
    return [
        f"{sources[0]}{f' (and {len(sources) - 1} more)' if len(sources) > 1 else ''}: {error}"
        for error, sources in groups
    ]
