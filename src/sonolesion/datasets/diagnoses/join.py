"""Join a table of diagnoses to the scans, as a data set without masks."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...errors import BadFileError, NotUltrasoundError
from ...scans.mask_files import reject_mask_file
from ...scans.readers import read_scan
from ..cases import Case, JoinSummary, LabeledDataset, Level, select_most_severe
from ..exam_manifest import GROUPING_COLUMNS, IMAGE_COLUMN, ManifestRow, parse_side, read_exam_manifest
from ..layouts.details import DETAIL_COLUMNS, apply_details, validate_patient_column
from ..layouts.directory import DatasetDirectory
from ..layouts.patients import find_named_patient_directory
from ..tables import Row, find_heading, normalize_identifier
from .keys import KeyMatch, KeyMatcher
from .table import PATIENT_HEADINGS, read_diagnosis_table
from .terms import MALIGNANT, UNKNOWN, DiagnosisMap

_DETAIL_COLUMNS = {
    **{name: headings for name, headings in DETAIL_COLUMNS.items() if name != "diagnosis"},
    **GROUPING_COLUMNS,
    "patient": PATIENT_HEADINGS,
}


@dataclass(frozen=True)
class JoinOptions:
    """The evaluation settings of the same names."""

    diagnosis_column: str | None = None
    diagnosis_map: DiagnosisMap = field(default_factory=dict)
    manifest: Path | None = None
    include_secondary_captures: bool = False


@dataclass
class _Probe:
    """The result of opening a file's header."""

    side: str | None = None
    error: BadFileError | None = None

    @property
    def is_scan(self) -> bool:
        """True also for a damaged file."""
        return not isinstance(self.error, NotUltrasoundError)


def join_diagnoses(table: Path, roots: Sequence[Path], options: JoinOptions) -> LabeledDataset:
    """Return a case for each file that a row of ``table`` matches, with the most severe diagnosis of its rows.

    Args:
        roots: scans, or directories of them. If it is empty, the scans are at the paths in the table or else under the
            table's directory.
    """
    rows = read_diagnosis_table(table, options.diagnosis_column, options.diagnosis_map)
    rows = [replace(row, cells=row.select_columns(_DETAIL_COLUMNS).cells | row.cells) for row in rows]
    names = _list_files(roots) if roots else _list_named_directories(rows) or _list_files([table.parent])
    manifest = read_exam_manifest(options.manifest, names.keys()) if options.manifest else {}
    match = KeyMatcher(rows, names, manifest).find_match()
    dataset = LabeledDataset((roots[0] if roots else table.parent).resolve().name, "diagnoses", has_masks=False)
    probes = {path: _probe_file(path, options.include_secondary_captures) for path in names}
    matches: Sequence[tuple[Path, list[Row], str | None]]
    if match.level in (Level.IMAGE, Level.PATIENT):
        validate_patient_column([row for row in rows if row["diagnosis"] != UNKNOWN])
    if match.level is Level.IMAGE:
        matches = [(path, file_rows, None) for path, file_rows in match.rows_by_file.items()]
    else:
        dataset.level = _get_level(match, rows[0], manifest)
        matches = list(_refine_match(match, dataset.level, probes, manifest))
        # A scan whose identifiers cannot be read may be a cancer's.
        dataset.problems = [
            probe.error
            for path, probe in probes.items()
            if probe.error and probe.is_scan and path not in match.rows_by_file
        ]
    for path, file_rows, exam in matches:
        if diagnosed_rows := [row for row in file_rows if row["diagnosis"] != UNKNOWN]:
            dataset.cases.append(_build_case(path, names[path], diagnosed_rows, exam))
    matched_numbers = {row.number for _, file_rows, _ in matches for row in file_rows}
    unmatched_rows = [row for row in rows if row["diagnosis"] != UNKNOWN and row.number not in matched_numbers]
    matched_files = {case.image for case in dataset.cases}
    dataset.join = JoinSummary(
        column=match.heading,
        unmatched_rows=[row.number for row in unmatched_rows],
        unmatched_malignant_rows=[row.number for row in unmatched_rows if row["diagnosis"] == MALIGNANT],
        undiagnosed_rows=[row.number for row in rows if row["diagnosis"] == UNKNOWN],
        unmatched_files=[name for path, name in names.items() if probes[path].is_scan and path not in matched_files],
    )
    if not dataset.cases:
        raise BadFileError(table, f"no row that has a diagnosis matches an ultrasound scan by {match.heading!r}")
    return dataset


def _list_files(roots: Sequence[Path]) -> dict[Path, str]:
    """Return the name of each file: its path below its root, or below the roots' common parent if there are several."""
    paths = [path for root in roots for path in (DatasetDirectory(root).files if root.is_dir() else [root])]
    parent = os.path.commonpath([(root if root.is_dir() else root.parent).absolute() for root in roots])
    return {path: _get_name(path, Path(parent)) for path in paths}


def _list_named_directories(rows: Sequence[Row]) -> dict[Path, str]:
    """Return the files beside those that ``rows`` name, or nothing unless every row has a path that exists."""
    root = rows[0].path.parent
    heading = find_heading(rows[0].attributes, IMAGE_COLUMN["image"])
    paths = (
        [Path(os.path.normpath(root / row.attributes[heading].replace("\\", "/"))) for row in rows] if heading else []
    )
    existing_paths = list(filter(os.path.isfile, paths))
    is_external = any(not path.absolute().is_relative_to(root.absolute()) for path in existing_paths)
    if not existing_paths or (len(existing_paths) < len(paths) and not is_external):
        return {}
    directories = sorted({path.parent for path in existing_paths})
    files = (path for directory in directories for path in sorted(directory.glob("[!.]*")) if path.is_file())
    return {path: _get_name(path, root) for path in files}


def _get_name(path: Path, root: Path) -> str:
    return unicodedata.normalize("NFC", Path(os.path.relpath(path, root)).as_posix())


def _probe_file(path: Path, include_secondary_captures: bool) -> _Probe:
    try:
        scan = read_scan(path, include_secondary_captures=include_secondary_captures)
        reject_mask_file(scan)
        return _Probe(side=scan.exam.side)
    except BadFileError as error:
        return _Probe(error=error.with_traceback(None))


def _get_level(match: KeyMatch, row: Row, manifest: Mapping[Path, ManifestRow]) -> Level:
    if "lesion" in row.cells and any(manifest_row.lesion for manifest_row in manifest.values()):
        return Level.LESION
    return Level.EXAM if "side" in row.cells else match.level


def _refine_match(
    match: KeyMatch, level: Level, probes: Mapping[Path, _Probe], manifest: Mapping[Path, ManifestRow]
) -> Iterator[tuple[Path, list[Row], str]]:
    """Yield each scan with those of its rows that have its side and its lesion, and with an id of its exam.

    Sides apply only to an identifier all of whose rows and readable scans are ``left`` or ``right``.
    """
    paths_by_key = defaultdict(list)
    for path, rows in match.rows_by_file.items():
        if probes[path].is_scan:
            paths_by_key[normalize_identifier(rows[0].attributes[match.heading])].append(path)
    for key, paths in paths_by_key.items():
        rows = match.rows_by_file[paths[0]]
        if match.level is Level.LESION and len({row.parse_identifier("patient") for row in rows}) > 1:
            raise rows[-1].build_error(f"has the lesion of row {rows[0].number}: add the patients to the manifest")
        sides = {path: manifest.get(path, ManifestRow()).side or probes[path].side for path in paths}
        readable_sides = {side for path, side in sides.items() if not probes[path].error}
        has_sides = bool(readable_sides) and {*map(parse_side, rows), *readable_sides} <= {"left", "right"}
        for path in paths:
            side, lesion = sides[path] if has_sides else None, manifest.get(path, ManifestRow()).lesion
            side_rows = [row for row in rows if not side or parse_side(row) == side]
            file_rows = [
                row for row in side_rows if level is not Level.LESION or row.parse_identifier("lesion") == lesion
            ]
            if has_sides and not side:  # a damaged file counts against the side with the most severe diagnosis
                side = parse_side(_select_most_severe_row(file_rows or rows))
            yield path, file_rows, f"{key} {side}"


def _select_most_severe_row(rows: Sequence[Row]) -> Row:
    diagnosis = select_most_severe(None if row["diagnosis"] == UNKNOWN else row["diagnosis"] for row in rows)
    return next(row for row in rows if row["diagnosis"] == (diagnosis or UNKNOWN))


def _build_case(path: Path, name: str, rows: Sequence[Row], exam: str | None) -> Case:
    case = Case(name, path, patient_directory=find_named_patient_directory(tuple(name.lower().split("/"))), exam=exam)
    for row in rows:
        case = apply_details(case, row)
    return case
