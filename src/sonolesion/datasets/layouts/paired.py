"""``images/`` beside ``masks/``, including the variants of nnU-Net and UNeXt."""

import re
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

from ...errors import BadFileError, NotUltrasoundError, SonolesionError
from ...scans.mask_labels import LabelSelection, format_ambiguous_labels, is_label_selected
from ...scans.masks import MASK_SUFFIXES, MaskFile
from ...scans.readers import read_scan
from ..cases import DIAGNOSES, Case, LabeledDataset
from ..tables import format_list
from .details_table import apply_details_tables
from .directory import PAIRED_DIRECTORY, DatasetDirectory, normalize_name
from .keys import remove_channel_suffix, remove_extension, remove_mask_suffix
from .nnunet import resolve_label_names
from .patients import PathKey, find_patient_directories


def find_pairs(directory: DatasetDirectory, labels: LabelSelection = None) -> LabeledDataset | None:
    """Pair images and masks by their paths below the two directories. Return None if either directory is missing."""
    images, masks = _list_files(directory)
    if not images or not masks:
        return None
    dataset = LabeledDataset(directory.name, "images/ beside masks/")
    if subsets := {_get_subset(key) for key in images.values()} - {""}:
        dataset.layout = "nnU-Net"
        dataset_root = next(
            path for path in next(iter(images)).parents if PAIRED_DIRECTORY.fullmatch(path.name.lower())
        )
        labels = resolve_label_names(dataset_root.parent / "dataset.json", labels)
    if "ts" in subsets and not any(_get_subset(key) == "ts" for key in masks.values()):
        test_images = {path for path, key in images.items() if _get_subset(key) == "ts"}
        images = {path: key for path, key in images.items() if path not in test_images}
        dataset.notes.append(f"{len(test_images)} images in imagesTs are skipped: there is no labelsTs")
    key_counts = Counter(images.values())
    masks_by_key = _assign_masks(masks, set(key_counts), labels, dataset)
    patient_directories = find_patient_directories(list(key_counts))
    cases = [
        Case(
            unicodedata.normalize("NFC", path.relative_to(directory.root).as_posix()),
            path,
            tuple(masks_by_key.get(key, ())),
            next((part for part in key[:-1] if part in DIAGNOSES), None),
            patient_directory=patient_directories.get(key),
        )
        for path, key in images.items()
    ]
    for case in apply_details_tables(directory, dataset, cases):
        key = images[case.image]
        if key_counts[key] > 1:
            cause = "has the same name as another image, apart from its extension, so its mask is ambiguous"
        elif key in masks_by_key or case.diagnosis == "normal":
            dataset.cases.append(case)
            continue
        elif _get_subset(key) and re.search(r"_000[1-9]$", key[-1]):
            cause = "is an additional nnU-Net channel, but only one channel, _0000, is supported"
        else:
            cause = "has no mask (a normal image needs an empty one)"
        if not _is_redundant_link(case.image, directory.root):
            dataset.problems.append(BadFileError(case.image, cause))
    return dataset


def list_paired_images(directory: DatasetDirectory) -> list[Path]:
    """Return the files in ``images/``, or nothing if there is no directory of masks."""
    images, masks = _list_files(directory)
    return list(images) if masks else []


def _list_files(directory: DatasetDirectory) -> tuple[dict[Path, PathKey], dict[Path, PathKey]]:
    """Return the images and the masks, each with its key.

    The key is the normalized path without extension, in which the directory of images or masks is replaced by its
    nnU-Net subset (or by the empty string) followed by the empty string.
    """
    images, masks = {}, {}
    for path in directory.files:
        *parents, name = (normalize_name(part) for part in path.relative_to(directory.root).parts)
        matches = [(index, match) for index, part in enumerate(parents) if (match := PAIRED_DIRECTORY.fullmatch(part))]
        if matches and _is_image_file(path):
            index, match = matches[-1]
            key_parents, stem = (
                (*parents[:index], match["subset"] or "", "", *parents[index + 1 :]),
                remove_extension(name),
            )
            if match["kind"] == "images":
                images[path] = (*key_parents, remove_channel_suffix(stem, parents))
            else:
                masks[path] = (*key_parents, stem)
    return images, masks


def _get_subset(key: PathKey) -> str:
    return key[_get_relative_start(key) - 2]


def _get_relative_start(key: PathKey) -> int:
    """Return the index of the first component of ``key`` below the directory of images or masks."""
    return len(key) - key[-2::-1].index("") - 1


def _assign_masks(
    masks: dict[Path, PathKey], image_keys: set[PathKey], labels: LabelSelection, dataset: LabeledDataset
) -> dict[PathKey, list[MaskFile]]:
    """Return the masks of each image key that has any, and report the masks without an image in ``dataset``.

    A numbered directory that only the masks have, as in ``masks/0/``, is a label, which ``labels`` may select.
    """
    image_directories = {key[:-1][: _get_relative_start(key) + 1] for key in image_keys}
    masks_by_key: dict[PathKey, list[MaskFile]] = defaultdict(list)
    labeled_masks: dict[str, list[tuple[PathKey, Path]]] = defaultdict(list)
    for path, key in masks.items():
        start, label = _get_relative_start(key), None
        if start < len(key) - 1 and key[start].isdecimal() and key[: start + 1] not in image_directories:
            label, key = key[start], (*key[:start], *key[start + 1 :])
        stems = key[-1], remove_extension(key[-1]), remove_mask_suffix(key[-1]), key[-1].removesuffix("_0000")
        image_key = next((candidate for stem in stems if (candidate := (*key[:-1], stem)) in image_keys), None)
        if image_key is None:
            if not _is_redundant_link(path, path.parents[len(masks[path]) - 2]):
                dataset.problems.append(BadFileError(path, "is a mask with no image"))
        elif label is None:
            masks_by_key[image_key].append(MaskFile(path, labels))
        else:
            labeled_masks[label].append((image_key, path))
    has_several_labels = len(labeled_masks) > 1
    if has_several_labels and labels and not any(is_label_selected(labels, label) for label in labeled_masks):
        raise SonolesionError(
            f"mask_labels is {','.join(labels)}, but the mask directories are {format_list(labeled_masks)}"
        )
    for label, items in labeled_masks.items():
        if has_several_labels and labels is None:
            first_key, first_path = items[0]
            mask_directory = first_path.parents[len(first_key) - _get_relative_start(first_key)]
            raise BadFileError(mask_directory, format_ambiguous_labels(labeled_masks))
        for image_key, path in items:
            files = masks_by_key[image_key]  # stays empty, a normal image, if no label of this image is selected
            if not has_several_labels:
                files.append(MaskFile(path, labels))
            elif is_label_selected(labels or (), label):
                files.append(MaskFile(path))
    return dict(masks_by_key)


def _is_redundant_link(path: Path, root: Path) -> bool:
    """Return whether ``path`` is a dangling link, or an alias of another image or mask under ``root``."""
    if not path.is_symlink():
        return False
    target, root = path.resolve(), root.resolve()
    parts = target.relative_to(root).parts if target.is_relative_to(root) else ()
    return not path.exists() or any(PAIRED_DIRECTORY.fullmatch(part.lower()) for part in parts)


def _is_image_file(path: Path) -> bool:
    """Return whether ``path`` is, or should be, an image. A damaged image counts, so that it is reported."""
    if path.name.lower().endswith(MASK_SUFFIXES):
        return True
    try:
        read_scan(path, include_secondary_captures=True)
    except BadFileError as error:
        return path.exists() and not isinstance(error, NotUltrasoundError)
    return True
