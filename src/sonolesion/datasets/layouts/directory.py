"""The files of a data set directory, listed once for all layout readers."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from ...errors import BadFileError
from ...files import RESULT_CACHE_DIRECTORY, walk_files

LABEL_DATABASE_NAME = "labels.sqlite"
"""Marks the workspace of a label server."""

PAIRED_DIRECTORY = re.compile(r"(?P<kind>images|masks|labels)(?P<subset>tr|ts|va?l?)?")
"""The lower-case name of a directory of images or masks, with nnU-Net's suffix for the subset."""

# A subdirectory that has all entries of one of these sets holds this program's output, and is not data.
_OUTPUT_MARKERS = (
    {LABEL_DATABASE_NAME},
    {RESULT_CACHE_DIRECTORY},
    {"findings.json", "findings.csv"},
    {"settings.json", "split.json"},
    {"summary.json", "per_image.csv"},
)
_IGNORED_NAME = re.compile(r"\..*|~\$.*|thumbs\.db|desktop\.ini|dicomdir|__macosx", re.IGNORECASE)
_NON_MASK_OUTPUT = re.compile(r"^[0-9a-f]{18}\.\d+\.jpg$|\.overlay\.png$|\.sr\.dcm$")
_OUTPUT_TABLE_NAME = re.compile(r"(findings|scans|exams|scores|per_(image|lesion|exam|patient))\.(csv|xlsx)")


def normalize_name(name: str) -> str:
    """Return a file name in a form that is independent of letter case and of Unicode normalization."""
    return unicodedata.normalize("NFKC", name).lower()


class DatasetDirectory:
    """The files under ``root``, without hidden files, output directories, and links that repeat a directory.

    Attributes:
        files: in sorted order. A directory that cannot be listed is included, so that it is reported.
        notes: messages about links that were not followed.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.name = root.resolve().name
        self.notes: list[str] = []
        self.files = sorted(self._walk_files())

    def find_files(self, pattern: str, *, parent_pattern: str = ".*") -> dict[str, Path]:
        """Map lower-case names that match ``pattern`` to paths, in directories that match ``parent_pattern``."""
        paths: dict[str, Path] = {}
        for path in self.files:
            name = path.name.lower()
            if re.fullmatch(pattern, name) and re.fullmatch(parent_pattern, path.parent.name.lower()):
                if name in paths and paths[name].resolve() != path.resolve():
                    raise BadFileError(path, f"has the same name as {paths[name]}: give the path of one download")
                paths.setdefault(name, path)
        return paths

    def find_table(self, pattern: str) -> Path | None:
        """Return the first file that matches ``pattern`` under ``root``, or else in the parent of ``root``."""
        siblings = sorted(self.root.resolve().parent.glob("*"))
        return next((path for path in self.files + siblings if re.fullmatch(pattern, path.name.lower())), None)

    def list_top_level_files(self, suffixes: tuple[str, ...]) -> list[Path]:
        """Return the distinct files directly in ``root`` that have one of ``suffixes``, except result tables."""
        paths = [path for path in self.files if path.parent == self.root and path.suffix.lower() in suffixes]
        if any((self.root / name).exists() for name in ("findings.json", "summary.json")):
            paths = [path for path in paths if not _OUTPUT_TABLE_NAME.fullmatch(path.name)]
        return sorted({path.resolve(): path for path in sorted(paths, key=Path.is_symlink, reverse=True)}.values())

    @cached_property
    def _has_paired_directory(self) -> bool:
        return any(PAIRED_DIRECTORY.fullmatch(path.name.lower()) for path in self.root.iterdir())

    def _walk_files(self) -> Iterator[Path]:
        pending, visited_targets = deque([self.root]), set()
        while pending:
            directory = pending.popleft()
            try:
                entries = sorted(directory.iterdir())
            except OSError:
                yield directory
                continue
            names = {entry.name for entry in entries}
            if directory != self.root and any(markers <= names for markers in _OUTPUT_MARKERS):
                if _is_only_mask_directory(directory):  # predictions that serve as labels
                    yield from (path for path in walk_files(directory) if not _NON_MASK_OUTPUT.search(path.name))
                continue
            for entry in (entry for entry in entries if not _IGNORED_NAME.fullmatch(entry.name)):
                if not entry.is_dir():
                    if entry.exists() or _is_in_paired_directory(entry.relative_to(self.root)):
                        yield entry
                elif not entry.is_symlink():
                    pending.append(entry)
                elif self._should_follow_link(entry):
                    key = entry.resolve(), _is_in_paired_directory(entry.relative_to(self.root))
                    if key not in visited_targets:
                        visited_targets.add(key)
                        pending.append(entry)

    def _should_follow_link(self, link: Path) -> bool:
        """Return whether a link to a directory is part of the data set, and not a cycle, an alias or a shortcut."""
        root, target = self.root.resolve(), link.resolve()
        if root.is_relative_to(target) or link.parent.resolve().is_relative_to(target):
            return False
        is_paired = _is_in_paired_directory(link.relative_to(self.root))
        if target.is_relative_to(root):
            relative_target = target.relative_to(root)
            is_hidden = any(part.startswith(".") for part in relative_target.parts)
            return is_hidden or (is_paired and not _is_in_paired_directory(relative_target))
        if is_paired or not self._has_paired_directory:
            return True
        self.notes.append(f"the link {link.relative_to(self.root)} leads outside the data set, and was not followed")
        return False


def _is_only_mask_directory(directory: Path) -> bool:
    """Return whether ``directory`` is named as a directory of masks, and its siblings provide images but no masks."""
    kinds = {
        path.name: match["kind"]
        for path in directory.parent.iterdir()
        if (match := PAIRED_DIRECTORY.fullmatch(path.name.lower()))
    }
    return kinds.pop(directory.name, "images") != "images" and set(kinds.values()) == {"images"}


def _is_in_paired_directory(relative_path: Path) -> bool:
    return any(PAIRED_DIRECTORY.fullmatch(part.lower()) for part in relative_path.parts)
