"""Index a data set: validate each file, and group the images that must share a fold."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from scipy.cluster.hierarchy import DisjointSet

from ..errors import BadFileError, SonolesionError
from ..scans.mask_labels import format_ambiguous_labels
from ..scans.regions import compute_bounding_box
from .cache import compute_cache_key, read_cache_entry, write_cache_entry
from .cases import LabeledDataset
from .duplicates import find_duplicates
from .samples import Sample, group_samples_by_file, load_comparison_images, read_samples
from .signatures import match_signatures
from .tables import format_list

__all__ = ["DatasetIndex", "Sample", "find_linked_groups", "group_samples_by_file", "index_dataset", "list_mask_labels"]

_BINARY_MASK_VALUES = {"1", "254", "255", "65535"}


@dataclass
class DatasetIndex:
    """The validated content of a data set.

    Attributes:
        problems: an error for each file that cannot be used.
        duplicates: the index pairs of ``samples`` that are duplicates by their pixels.
        unannotated_frame_count: the frames that were skipped because they have an empty mask in a cine with a lesion.
            Often only a few frames of a cine are annotated, so the others are not known to be normal.
    """

    dataset: LabeledDataset
    samples: list[Sample]
    problems: list[BadFileError]
    duplicates: list[tuple[int, int]]
    unannotated_frame_count: int = 0

    @property
    def fingerprint(self) -> str:
        """A hash of all images, masks, diagnoses and groups. It does not depend on the data set's path."""
        values = [(sample.digest, sample.mask_digest, sample.stratum, sample.group) for sample in self.samples]
        return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def index_dataset(dataset: LabeledDataset) -> DatasetIndex:
    """Validate and group ``dataset``. The result does not depend on other data sets, nor on the state of the cache."""
    samples: list[Sample] = []
    problems, unannotated_frame_count = list(dataset.problems), 0
    for result in read_samples(dataset):
        if isinstance(result, BadFileError):
            problems.append(result)
        elif not dataset.has_masks:  # blank frames are equal in unrelated cines, and must not link them
            samples += [sample for sample in result if sample.signature] or result[:1]
        else:
            annotated_samples = [sample for sample in result if sample.has_lesion] or result
            samples += annotated_samples
            unannotated_frame_count += len(result) - len(annotated_samples)
    _validate_label_selection(dataset, samples)
    duplicates = _find_duplicate_samples(samples) if dataset.has_masks else []  # too slow for every frame of an archive
    _assign_groups(samples, duplicates, dataset.listed_duplicates)
    return DatasetIndex(dataset, samples, problems, duplicates, unannotated_frame_count)


def find_linked_groups(first: DatasetIndex, second: DatasetIndex) -> set[tuple[int, int]]:
    """Return the pairs ``(group in first, group in second)`` that share an image or a DICOM patient id."""
    if _compute_samples_key(first.samples) > _compute_samples_key(second.samples):  # one cache entry for both orders
        return {(first_group, second_group) for second_group, first_group in find_linked_groups(second, first)}
    has_masks = first.dataset.has_masks and second.dataset.has_masks
    pairs = _find_duplicate_samples(first.samples, second.samples) if has_masks else []
    links = {(first.samples[i].group, second.samples[j].group) for i, j in pairs}
    for get_key in (attrgetter("digest"), attrgetter("header_patient")):
        groups = {get_key(sample): sample.group for sample in second.samples if get_key(sample)}
        links |= {(sample.group, groups[get_key(sample)]) for sample in first.samples if get_key(sample) in groups}
    return links


def list_mask_labels(samples: Iterable[Sample]) -> list[str]:
    """Return the labels that occur in the masks of ``samples``, with numbers in ascending order."""
    labels = {label for sample in samples for label in sample.mask_labels}
    return sorted(labels, key=lambda label: (len(label.split()[0]), label))


def _validate_label_selection(dataset: LabeledDataset, samples: Sequence[Sample]) -> None:
    """Reject label values that differ between files and are not selected, and a selection that matches no label."""
    labels = list_mask_labels(sample for sample in samples if any(mask.labels is None for mask in sample.case.masks))
    values = [label for label in labels if label.isdecimal()]
    if len(values) > 1 and not set(values) <= _BINARY_MASK_VALUES:
        raise SonolesionError(f"{dataset.name} {format_ambiguous_labels(values)}")
    labels = list_mask_labels(samples)
    if dataset.mask_labels and labels and not any(sample.has_lesion for sample in samples):
        selection = ",".join(dataset.mask_labels)
        raise SonolesionError(
            f"mask_labels is {selection}, but the masks of {dataset.name} have {format_list(labels)}: "
            "select among those, or set mask_labels to all"
        )


def _find_duplicate_samples(
    samples: Sequence[Sample], references: Sequence[Sample] | None = None
) -> list[tuple[int, int]]:
    """Return the cached union of :func:`find_duplicates` and of the signature matches, which add mirrored images."""
    references_key = None if references is None else _compute_samples_key(references)
    key = compute_cache_key("duplicates", _compute_samples_key(samples), references_key)
    if (cached_pairs := read_cache_entry(key)) is not None:
        return [(i, j) for i, j in cached_pairs]
    signatures = [sample.signature for sample in samples]
    if references is None:
        pairs = {(min(i, j), max(i, j)) for i, j in match_signatures(signatures, signatures) if i != j}
        pairs.update(find_duplicates(load_comparison_images(samples)))
    else:
        pairs = set(match_signatures(signatures, [sample.signature for sample in references]))
        pairs.update(find_duplicates(load_comparison_images(samples), load_comparison_images(references)))
    write_cache_entry(key, sorted(pairs))
    return sorted(pairs)


def _compute_samples_key(samples: Sequence[Sample]) -> str:
    """Hash the inputs of the duplicate search: the pixels and the tissue box of each sample."""
    return compute_cache_key([(sample.digest, compute_bounding_box(sample.regions)) for sample in samples])


def _assign_groups(
    samples: list[Sample], duplicates: Iterable[tuple[int, int]], listed_duplicates: list[list[str]]
) -> None:
    """Set ``group`` to the connected component of each sample, numbered in order of first occurrence."""
    list_indices = {name: index for index, names in enumerate(listed_duplicates) for name in names}
    indices_by_key: dict[tuple[int, object], list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        case = sample.case
        patient_ids = case.patient, sample.header_patient, None if case.patient else case.patient_directory
        keys = *patient_ids, case.exam, case.image, sample.digest, list_indices.get(case.name)
        for key_type, key in enumerate(keys):
            if key is not None:
                indices_by_key[key_type, key].append(index)
    components = DisjointSet(range(len(samples)))
    for pair in [*duplicates, *(pair for indices in indices_by_key.values() for pair in pairwise(indices))]:
        components.merge(*pair)
    for group, indices in enumerate(sorted(components.subsets(), key=min)):
        for index in indices:
            samples[index].group = group
