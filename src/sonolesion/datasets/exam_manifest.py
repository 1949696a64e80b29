"""The table that groups images into patients, studies, breasts, lesions and sweeps."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ..errors import BadFileError
from ..scans.readers import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from .tables import Columns, NoHeaderError, Row, find_header, format_list, read_table

logger = logging.getLogger(__name__)

IMAGE_COLUMN = {
    "image": (
        *("image", "images", "image_path", "image_file", "image_filename", "image_name", "image_id"),
        *("file", "filename", "file_path", "path", "source"),
    )
}
GROUPING_COLUMNS = {
    "patient": (
        *("patient", "patient_id", "patient_no", "patient_number", "pid", "subject", "subject_id"),
        *("mrn", "patient_mrn", "medical_record_number", "medical_record_no", "hospital_number", "hospital_no"),
    ),
    "study": (
        *("study", "study_id", "study_uid", "study_instance_uid"),
        *("accession", "accession_number", "accession_no", "acc_no"),
    ),
    "side": ("side", "laterality", "image_laterality", "breast_side", "lesion_side", "breast", "l_r", "left_right"),
    "lesion": ("lesion", "lesion_id", "lesion_no", "lesion_number"),
    "sweep": ("sweep", "sweep_id"),
}

# These headings have other meanings too, so each applies only if the table has none of its column's usual headings.
_FALLBACK_HEADINGS = {"image": ("id",), "patient": ("case", "case_id")}
_SUFFIXES = IMAGE_SUFFIXES + VIDEO_SUFFIXES
_SIDE_SPELLINGS = {"left": ("l", "lt"), "right": ("r", "rt"), "both": ("b", "bilateral")}
_SIDES = {text: side for side, texts in _SIDE_SPELLINGS.items() for text in (side, *texts)}
_PLACEHOLDER_PATTERN = re.compile(r"\W+|none|unknown")
_LIST_SEPARATOR_PATTERN = re.compile(r"[,;&+|]| and ")


@dataclass(frozen=True, repr=False)  # the values identify a patient
class ManifestRow:
    """What a manifest says about one image. None means that the header applies.

    Attributes:
        side: ``left``, ``right`` or ``both``.
        lesion: the label of the one lesion that the image shows, within its exam.
        sweep: the label of the sweep, within its exam, of which the image is a frame.
    """

    patient: str | None = None
    study: str | None = None
    side: str | None = None
    lesion: str | None = None
    sweep: str | None = None


type Manifest = str | os.PathLike[str] | Mapping[Path, ManifestRow]
"""The path of a table, or what :func:`read_exam_manifest` returns."""


def read_exam_manifest(path: Path, images: Collection[Path]) -> dict[Path, ManifestRow]:
    """Return what the table at ``path`` says about each of ``images`` that it lists.

    Raises:
        BadFileError: the table is malformed or ambiguous, has no column of ``GROUPING_COLUMNS``, or lists no image.
    """
    rows = read_manifest_rows(path)
    if not rows:
        raise BadFileError(path, "lists no images")
    if not GROUPING_COLUMNS.keys() & rows[0].cells.keys():
        raise BadFileError(path, f"has none of the columns {', '.join(GROUPING_COLUMNS)}")
    rows_by_image = match_images(rows, images)
    matched_numbers = {row.number for image_rows in rows_by_image.values() for row in image_rows}
    if not matched_numbers:
        raise BadFileError(path, "none of its images is an input: give each image's path, or the end of its path")
    _check_patient_column([row for row in rows if row.number in matched_numbers])
    if unmatched_numbers := [row.number for row in rows if row.number not in matched_numbers]:
        logger.warning("%s: no input matches the image in the rows %s", path, format_list(unmatched_numbers))
    columns = (column for column in GROUPING_COLUMNS if any(row[column] for row in rows))
    logger.info("%s: gives the %s of %d files", path, format_list(columns), len(rows_by_image))
    return {image: merge_rows(image_rows) for image, image_rows in rows_by_image.items()}


def read_manifest_rows(path: Path, optional: Columns | None = None) -> list[Row]:
    """Read the ``image`` column, ``GROUPING_COLUMNS`` and the further ``optional`` columns of a table."""
    columns = {**GROUPING_COLUMNS, **(optional or {})}
    if find_header(path, columns["patient"]) is None:
        columns["patient"] = _FALLBACK_HEADINGS["patient"]
    try:
        rows = read_table(path, IMAGE_COLUMN, columns)
    except NoHeaderError:
        if find_header(path, _FALLBACK_HEADINGS["image"]) is None:
            raise
        rows = read_table(path, {"image": _FALLBACK_HEADINGS["image"]}, columns)
    if any(row["side"].lower() == "single" for row in rows):  # as in BUS-BRA
        logger.info("%s: the side column is not used: it has 'single', so it gives the half of a split screen", path)
        rows = [replace(row, cells={**row.cells, "side": ""}) for row in rows]
    return rows


def match_images(rows: Sequence[Row], images: Collection[Path]) -> dict[Path, list[Row]]:
    """Return the rows of each of ``images`` that has any.

    A row's ``image`` is an absolute path, a path relative to the table, or the end of a path. Letter case, Unicode
    normalization, the kind of slash and a missing extension do not matter, unless they make it ambiguous.

    Raises:
        BadFileError: a row names no image, or several.
    """
    images_by_path: dict[str, list[Path]] = defaultdict(list)
    images_by_suffix: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for image in dict.fromkeys(images):
        images_by_path[os.path.realpath(image)].append(image)
        for suffix in _iter_path_suffixes(image):
            images_by_suffix[suffix].append(image)
    rows_by_image = defaultdict(list)
    for row in rows:
        if not (text := row["image"].replace("\\", "/").replace("\0", "")):
            raise row.build_error("names no image")
        if not (matches := images_by_path.get(os.path.realpath(row.path.parent / text))):
            matches = images_by_suffix.get(_split_path(os.path.normpath(text)), [])
            if len(matches) > 1:
                raise row.build_error(f"image could be any of {len(matches)} files: give its directory and extension")
        for image in matches:
            rows_by_image[image].append(row)
    return dict(rows_by_image)


def merge_rows(rows: Sequence[Row]) -> ManifestRow:
    """Return what the ``rows`` of one image say. If they name several lesions, its ``lesion`` is None.

    Raises:
        BadFileError: a side is invalid, or the rows disagree in another column. The message quotes no identifier.
    """
    values: dict[str, str | None] = {}
    for column in GROUPING_COLUMNS:
        cells = {parse_side(row) if column == "side" else parse_label(row, column) for row in rows} - {None}
        if len(cells) > 1 and column != "lesion":
            raise rows[-1].build_error(f"lists the image of row {rows[0].number} again, with another {column}")
        values[column] = cells.pop() if len(cells) == 1 else None
    return ManifestRow(**values)


def parse_side(row: Row) -> str | None:
    """Return ``left``, ``right``, ``both`` or None for the ``side`` cell of ``row``."""
    if (text := parse_label(row, "side")) is None:
        return None
    if (text := text.removesuffix(" breast")) not in _SIDES:
        raise row.build_error("side is not one of left, right, both, L, R, B")  # the cell may hold a name
    return _SIDES[text]


def parse_label(row: Row, column: str) -> str | None:
    """Return the cell's label, or None for a placeholder or a list of lesions, which would join unrelated images."""
    label = row.parse_identifier(column)
    if label is None or _PLACEHOLDER_PATTERN.fullmatch(label):
        return None
    return None if column == "lesion" and _LIST_SEPARATOR_PATTERN.search(label) else label


def _check_patient_column(rows: Sequence[Row]) -> None:
    """Report a partly empty patient column, as merged cells leave it. With labels, it would join different patients."""
    anonymous_rows = [row for row in rows if not parse_label(row, "patient")]
    if len(anonymous_rows) in (0, len(rows)):
        return
    for row in anonymous_rows:
        if any(parse_label(row, column) for column in ("study", "lesion", "sweep")):
            raise row.build_error("names no patient, though other rows do")
    logger.warning("%s: the rows %s name no patient", rows[0].path, format_list(row.number for row in anonymous_rows))


def _split_path(text: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFKC", text).casefold()).parts


def _iter_path_suffixes(path: Path) -> Iterator[tuple[str, ...]]:
    """Yield each trailing part of ``path``, with and without its image extension."""
    *parents, name = _split_path(Path(os.path.abspath(path)).as_posix())  # noqa: PTH100 (links are not resolved)
    stem = next((name.removesuffix(suffix) for suffix in _SUFFIXES if name.endswith(suffix)), name)
    for start in range(len(parents) + 1):
        yield from ((*parents[start:], last_part) for last_part in {name, stem})
