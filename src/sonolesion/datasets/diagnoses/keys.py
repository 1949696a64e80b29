"""Find the column of a table that identifies the files: by their paths, DICOM identifiers or directories."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from ...console import track_progress
from ...errors import BadFileError
from ..cases import Level
from ..exam_manifest import GROUPING_COLUMNS, IMAGE_COLUMN, ManifestRow, match_images
from ..header_fields import read_header_fields
from ..layouts.directory import normalize_name
from ..tables import Row, list_headings, normalize_identifier
from .table import IDENTIFIER_HEADINGS, PATIENT_HEADINGS, STUDY_HEADINGS

_HEADER_KEYWORDS = ("PatientID", "AccessionNumber", "StudyInstanceUID")


@dataclass
class KeyMatch:
    """The rows that the column ``heading`` assigns to each file. ``level`` is what its values identify."""

    heading: str
    level: Level
    rows_by_file: Mapping[Path, list[Row]]

    @cached_property
    def row_count(self) -> int:
        return len({row.number for rows in self.rows_by_file.values() for row in rows})


class KeyMatcher:
    """Matches ``rows`` to files.

    Args:
        names: the path of each file, relative to the directory of scans that it was found in.
        manifest: further identifiers of the files.
    """

    def __init__(self, rows: Sequence[Row], names: Mapping[Path, str], manifest: Mapping[Path, ManifestRow]) -> None:
        self.rows, self.names, self.manifest = rows, names, manifest
        self.header = list(rows[0].attributes)

    def find_match(self) -> KeyMatch:
        """Return the most specific match, unless another matches more than twice as many rows.

        A pathology table's ``accession`` may be that of the specimen, which equals a scan's only by chance.
        """
        for heading in list_headings(self.header, IMAGE_COLUMN["image"]):
            if (match := self._match_paths(heading)).row_count:
                return match
        matches = [match for match in self._iterate_matches() if match.row_count]
        if not matches:
            raise BadFileError(
                self.rows[0].path,
                f"none of its {len(self.rows)} rows matches any of {len(self.names)} files: expected a column 'image' "
                "with paths or file names, or 'accession', 'study_uid' or 'patient' with the DICOM headers' values",
            )
        max_row_count = max(match.row_count for match in matches)
        return next(match for match in matches if 2 * match.row_count >= max_row_count)

    def _iterate_matches(self) -> Iterator[KeyMatch]:
        """Yield the candidates in descending order of priority."""
        known_headings = list_headings(self.header, IDENTIFIER_HEADINGS)
        for heading in self.header:
            # Bare numbers in an unknown column may equal the files' names by chance.
            if heading not in known_headings and not all(row.attributes[heading].isdecimal() for row in self.rows):
                with suppress(BadFileError):
                    if 2 * (match := self._match_paths(heading)).row_count > len(self.rows):
                        yield match
        for heading in list_headings(self.header, STUDY_HEADINGS):
            yield self._match_manifest(heading, Level.EXAM, lambda row: row.study)
            yield from (self._match_header(heading, Level.EXAM, keyword) for keyword in _HEADER_KEYWORDS[1:])
        for heading in list_headings(self.header, PATIENT_HEADINGS):
            yield self._match_manifest(heading, Level.PATIENT, lambda row: row.patient)
            yield self._match_header(heading, Level.PATIENT, "PatientID")
        for heading in list_headings(self.header, GROUPING_COLUMNS["lesion"]):
            yield self._match_manifest(heading, Level.LESION, lambda row: row.lesion)
        for heading in list_headings(self.header, ["id"]):
            yield self._match_header(heading, Level.PATIENT, "PatientID")
        yield from map(self._match_paths, list_headings(self.header, ["id", *PATIENT_HEADINGS]))
        for heading in known_headings:
            level = Level.PATIENT if list_headings([heading], PATIENT_HEADINGS) else Level.EXAM
            yield self._match_values(heading, level, lambda path: PurePosixPath(self.names[path]).parts[:-1])

    def _match_paths(self, heading: str) -> KeyMatch:
        rows = [
            replace(row, cells={**row.cells, "image": self._remove_foreign_root(row.attributes[heading])})
            for row in self.rows
            if row.attributes[heading]
        ]
        return KeyMatch(heading, Level.IMAGE, match_images(rows, self.names.keys()))

    def _remove_foreign_root(self, text: str) -> str:
        """Return the file whose whole relative path is the end of ``text``, an absolute path on another machine."""
        if not re.match(r"[/\\]|[a-zA-Z]:", text) or Path(text) in self.names:
            return text
        parts = re.split(r"[/\\]", normalize_name(text))
        suffixes = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((str(path.absolute()) for name in suffixes if (path := self._paths_by_name.get(name))), text)

    @cached_property
    def _paths_by_name(self) -> dict[str, Path]:
        return {normalize_name(name): path for path, name in self.names.items()}

    @cached_property
    def _header_fields(self) -> dict[Path, dict[str, str]]:
        paths = track_progress(self.names, "Reading headers")
        return {path: read_header_fields(path, _HEADER_KEYWORDS) for path in paths}

    def _match_header(self, heading: str, level: Level, keyword: str) -> KeyMatch:
        match = self._match_values(heading, level, lambda path: [self._header_fields[path].get(keyword)])
        values_by_row: dict[int, str] = {}
        for path, (row, *_) in match.rows_by_file.items():
            value = self._header_fields[path][keyword].casefold()
            if values_by_row.setdefault(row.number, value) != value:
                raise row.build_error(
                    f"{heading} matches several values of {keyword}, which differ only in zeros or punctuation: "
                    "add a column 'image', or give each image's identifiers in --manifest"
                )
        return match

    def _match_manifest(self, heading: str, level: Level, get_value: Callable[[ManifestRow], str | None]) -> KeyMatch:
        return self._match_values(heading, level, lambda path: [get_value(self.manifest.get(path, ManifestRow()))])

    def _match_values(
        self, heading: str, level: Level, list_values: Callable[[Path], Sequence[str | None]]
    ) -> KeyMatch:
        """Match each file by the first of its identifiers that occurs in the column."""
        rows_by_value = defaultdict(list)
        for row in self.rows:
            if value := normalize_identifier(row.attributes[heading]):
                rows_by_value[value].append(row)
        rows_by_file = {}
        for path in self.names:
            values = (normalize_identifier(text or "") for text in list_values(path))
            if value := next((value for value in values if value in rows_by_value), None):
                rows_by_file[path] = rows_by_value[value]
        return KeyMatch(heading, level, rows_by_file)
