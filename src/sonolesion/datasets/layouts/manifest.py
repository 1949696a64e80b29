"""Data sets that are given as a list: a CSV or xlsx manifest, or a MONAI datalist."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import BadFileError, SonolesionError, wrap_file_errors
from ...scans.mask_labels import LabelSelection, parse_mask_labels
from ...scans.masks import MASK_SUFFIXES, MaskFile
from ..cases import Case, LabeledDataset
from ..tables import TABLE_SUFFIXES, NoHeaderError, Row, read_table
from .details import DETAIL_COLUMNS, IMAGE_HEADINGS, apply_details, validate_patient_column
from .directory import DatasetDirectory, normalize_name
from .nnunet import resolve_label_names
from .patients import find_named_patient_directory

DATALIST_LAYOUT = "MONAI datalist"

_MASK_HEADINGS = ("mask", "masks", "mask_path", "mask_file", "mask_filename", "segmentation")
_OPTIONAL_COLUMNS = {**DETAIL_COLUMNS, "mask_labels": ("mask_labels",)}
_LABELED_SECTIONS = ("training", "train", "validation", "val")
_TEST_SECTIONS = ("testing", "test")
_LISTING_STEMS = ("manifest", "datalist")
_MASK_ENTRY_PATTERN = re.compile(rb'"label"\s*:[\s[]*"[^"]*\.\w{2,5}"')


def find_listings(directory: DatasetDirectory, labels: LabelSelection) -> dict[Path, LabeledDataset]:
    """Read the manifests and datalists directly in ``directory``. Other tables and JSON files are skipped."""
    listings = {}
    for path in directory.list_top_level_files((*TABLE_SUFFIXES, ".json")):
        try:
            listings[path] = read_listing(path, labels)
        except NoHeaderError:
            if path.stem.lower() in _LISTING_STEMS and path.suffix.lower() in TABLE_SUFFIXES:
                raise
    return listings


def read_listing(path: Path, labels: LabelSelection = None) -> LabeledDataset:
    """Read a manifest or datalist, whose paths are relative to it. Rows that name the same image are merged."""
    dataset = LabeledDataset(path.resolve().parent.name, "manifest")
    if path.suffix.lower() == ".json":
        dataset.layout, rows = DATALIST_LAYOUT, list(_read_datalist_rows(path, dataset))
        labels = resolve_label_names(path, labels)
    elif path.suffix.lower() in TABLE_SUFFIXES:
        rows = _read_manifest_rows(path)
    else:
        raise BadFileError(path, "is not a data set: give a directory, a .csv or .xlsx manifest, or a .json datalist")
    validate_patient_column(rows)
    resolver = _PathResolver(path.parent)
    cases: dict[Path, Case] = {}
    for row in rows:
        if not row["image"]:
            raise row.build_error("names no image")
        image = resolver.resolve_path(row["image"])
        name = image.relative_to(path.parent) if image.is_relative_to(path.parent) else image
        # The directories that also enclose the manifest identify no patient.
        patient_directory = find_named_patient_directory(Path(os.path.relpath(image, path.parent)).parts)
        new_case = Case(unicodedata.normalize("NFC", name.as_posix()), image, patient_directory=patient_directory)
        case = cases.get(image, new_case)
        masks = tuple(dict.fromkeys([*case.masks, *_parse_masks(row, resolver, labels)]))
        cases[image] = apply_details(replace(case, masks=masks), row)
    if not cases:
        raise BadFileError(path, "lists no images")
    dataset.cases = list(cases.values())
    return dataset


class _PathResolver:
    """Resolves listed paths against ``root``, tolerating backslashes, letter case and Unicode normalization."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._entries_by_directory: dict[Path, dict[str, list[Path]]] = {}

    def resolve_path(self, text: str) -> Path:
        return self._match_existing_path(self._root / os.path.normpath(text.strip().replace("\\", "/")))

    def _match_existing_path(self, path: Path) -> Path:
        if os.path.lexists(path) or path.parent == path:
            return path
        directory = self._match_existing_path(path.parent)
        if directory not in self._entries_by_directory:
            entries = self._entries_by_directory[directory] = {}
            with suppress(OSError, ValueError):
                for entry in directory.iterdir():
                    entries.setdefault(normalize_name(entry.name), []).append(entry)
        matches = self._entries_by_directory[directory].get(normalize_name(path.name), [])
        return matches[0] if len(matches) == 1 else directory / path.name


def _parse_masks(row: Row, resolver: _PathResolver, labels: LabelSelection) -> list[MaskFile]:
    """Return the masks of ``row``. Its own ``mask_labels`` cell overrides ``labels``."""
    try:
        labels = parse_mask_labels(row["mask_labels"] or None) or labels
    except SonolesionError as error:
        raise row.build_error(str(error)) from error
    is_single_path = _is_file(resolver.resolve_path(row["mask"]))
    texts = [row["mask"]] if is_single_path else re.split("[&;|\n]", row["mask"])
    return [MaskFile(resolver.resolve_path(text), labels) for text in texts if text.strip()]


def _read_manifest_rows(path: Path) -> list[Row]:
    """A ``label`` column is the diagnosis if there is a mask column, and otherwise the mask, as in MONAI."""
    try:
        optional = {**_OPTIONAL_COLUMNS, "diagnosis": (*DETAIL_COLUMNS["diagnosis"], "label")}
        return read_table(path, {"image": IMAGE_HEADINGS, "mask": _MASK_HEADINGS}, optional)
    except NoHeaderError:
        rows = read_table(path, {"image": IMAGE_HEADINGS, "mask": ("mask", "label")}, _OPTIONAL_COLUMNS)
    if not any(row["mask"].lower().endswith(MASK_SUFFIXES) for row in rows):
        raise NoHeaderError(path, "has no column of masks")
    return rows


def _read_datalist_rows(path: Path, dataset: LabeledDataset) -> Iterator[Row]:
    """Yield a row for each mask of each entry, and report the unlabeled entries in ``dataset``."""
    entries = _read_datalist_entries(path)
    mask_texts = [text for _, _, entry in entries if _is_labeled(entry) for text in _get_mask_texts(entry)]
    is_mask_path = (text.lower().endswith(MASK_SUFFIXES) or _is_file(path.parent / text) for text in mask_texts if text)
    if not mask_texts or (any(mask_texts) and not any(is_mask_path)):
        raise NoHeaderError(path, "is not a MONAI datalist: no entry has an image and a mask file as its label")
    unlabeled_test_count = 0
    for number, (section, position, entry) in enumerate(entries, 1):
        if _is_labeled(entry):
            values = ((name, entry.get(key)) for name, keys in _OPTIONAL_COLUMNS.items() for key in keys)
            cells = {name: str(value) for name, value in values if value is not None}
            attributes = {key: str(value) for key, value in entry.items() if value is not None}
            for text in _get_mask_texts(entry):
                yield Row(path, number, {**cells, "image": str(entry["image"]), "mask": text}, attributes)
        elif section in _TEST_SECTIONS:
            unlabeled_test_count += 1
        else:
            cause = f"entry {position} of {section} lacks 'image' or 'label' (a normal image has the label null)"
            dataset.problems.append(BadFileError(path, cause))
    if unlabeled_test_count:
        dataset.notes.append(f"{unlabeled_test_count} test entries are skipped: they have no label")


def _read_datalist_entries(path: Path) -> list[tuple[str, int, Any]]:
    """Return the section, the position from 1 in that section, and the value of each entry."""
    with wrap_file_errors(path, "is not a MONAI datalist"):
        data = path.read_bytes()
        if b'"image"' not in data or b'"label"' not in data:  # unrelated JSON need not be valid
            raise NoHeaderError(path, "is not a MONAI datalist: no entry has an image and a label")
        try:
            content = json.loads(data)
        except ValueError:
            if path.stem.lower() in _LISTING_STEMS or _MASK_ENTRY_PATTERN.search(data):
                raise
            raise NoHeaderError(path, "is not a MONAI datalist: it is not valid JSON") from None
    sections = {"the list": content}
    if isinstance(content, dict):
        sections = {key: content.get(key) for key in (*_LABELED_SECTIONS, *_TEST_SECTIONS)}
    lists = {section: entries for section, entries in sections.items() if isinstance(entries, list)}
    return [(section, *item) for section, entries in lists.items() for item in enumerate(entries, 1)]


def _is_labeled(entry: Any) -> bool:
    return isinstance(entry, dict) and {"image", "label"} <= entry.keys()


def _get_mask_texts(entry: dict[str, Any]) -> list[str]:
    labels = entry["label"] if isinstance(entry["label"], list) else [entry["label"]]
    return ["" if label is None else str(label) for label in labels] or [""]


def _is_file(path: Path) -> bool:
    """Like ``Path.is_file``, but False for text that is too long to be a path."""
    return os.path.lexists(path) and path.is_file()
