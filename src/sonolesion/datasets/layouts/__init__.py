"""Detect the layout of a labeled data set on disk."""

import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...errors import BadFileError, SonolesionError
from ...files import Paths, resolve_paths
from ...scans.mask_labels import LabelSelection, LabelSetting, parse_mask_labels
from ..cases import LabeledDataset
from ..tables import format_list
from .directory import DatasetDirectory
from .manifest import DATALIST_LAYOUT, find_listings, read_listing
from .paired import find_pairs, list_paired_images
from .published import PUBLISHED_READERS

__all__ = ["NoDatasetError", "Paths", "find_dataset", "find_datasets", "read_datasets", "resolve_paths"]


class NoDatasetError(BadFileError):
    """A directory in which no layout with masks was found."""


def find_datasets(paths: Paths | None, *, mask_labels: LabelSetting = None) -> list[LabeledDataset]:
    """Return the data set at each of ``paths``, with unique names.

    Args:
        mask_labels: the labels that mark lesions in multi-label masks: values, ``#rrggbb`` colors, names or ``"all"``.
            With None, such masks are rejected. It does not apply to the public data sets.
    """
    return read_datasets(paths, partial(find_dataset, mask_labels=mask_labels))


def read_datasets(paths: Paths | None, read_dataset: Callable[[Path], LabeledDataset]) -> list[LabeledDataset]:
    """Call ``read_dataset`` for each of ``paths``, and make the names of the results unique."""
    roots = resolve_paths(paths)
    if len({root.resolve() for root in roots}) < len(roots):
        raise SonolesionError(f"one data set is named twice in {format_list(roots)}")
    datasets = list(map(read_dataset, roots))
    name_counts: Counter[str] = Counter()
    for dataset in datasets:
        name_counts[dataset.name] += 1
        if name_counts[dataset.name] > 1:
            dataset.name += f"-{name_counts[dataset.name]}"
    return datasets


def find_dataset(path: Path, *, mask_labels: LabelSetting = None) -> LabeledDataset:
    """Return the data set in the directory, manifest or datalist at ``path``, without decoding any image."""
    labels = parse_mask_labels(mask_labels)
    dataset = read_listing(path, labels) if path.is_file() else _read_directory(DatasetDirectory(path), labels)
    dataset.mask_labels = None if dataset.published else labels
    return dataset


def _read_directory(directory: DatasetDirectory, labels: LabelSelection) -> LabeledDataset:
    listings = find_listings(directory, labels)
    # A datalist none of whose images exist describes other data, so any other layout takes precedence.
    applicable_listings = {
        path: dataset
        for path, dataset in listings.items()
        if dataset.layout != DATALIST_LAYOUT or any(os.path.lexists(case.image) for case in dataset.cases)
    }
    if not applicable_listings and (dataset := _detect_layout(directory, labels)):
        dataset.notes += directory.notes
        return dataset
    listings = applicable_listings or listings
    if len(listings) > 1:
        names = format_list(path.name for path in listings)
        raise BadFileError(directory.root, f"holds several lists of images ({names}): give the path of one")
    if not listings:
        raise NoDatasetError(
            directory.root,
            "holds no labeled data set: expected images/ beside masks/, imagesTr/ beside labelsTr/, a manifest with "
            "image and mask columns, a MONAI datalist, or BUSI, BrEaST, BUS-UCLM, BUS-BRA or UDIAT",
        )
    path, dataset = next(iter(listings.items()))
    listed_images = {case.image for case in dataset.cases}
    if unlisted_images := [image for image in list_paired_images(directory) if image not in listed_images]:
        names = format_list(image.relative_to(directory.root) for image in unlisted_images)
        dataset.notes.append(f"{len(unlisted_images)} images are skipped, because {path.name} does not list {names}")
    return dataset


def _detect_layout(directory: DatasetDirectory, labels: LabelSelection) -> LabeledDataset | None:
    published_datasets = [dataset for read_dataset in PUBLISHED_READERS if (dataset := read_dataset(directory))]
    if len(published_datasets) > 1:
        layouts = format_list(dataset.layout for dataset in published_datasets)
        raise BadFileError(directory.root, f"holds several data sets ({layouts}): give their directories as a list")
    published, paired = next(iter(published_datasets), None), find_pairs(directory, labels)
    return _select_layout(published, paired) if published and paired else published or paired


def _select_layout(published: LabeledDataset, paired: LabeledDataset) -> LabeledDataset:
    """Prefer ``paired`` where file names merely resemble a public data set's, so that no image or patient is lost."""
    known_images = {*(case.image for case in published.cases), *published.excluded_images}
    extra_images = [case.image for case in paired.cases if case.image not in known_images]
    has_published_patients = any(case.patient for case in published.cases)
    if any(case.patient for case in paired.cases) or (extra_images and not has_published_patients):
        return paired
    cause = f"is no part of {published.layout}: keep other images in a separate data set"
    published.problems += [BadFileError(path, cause) for path in extra_images]
    return published
