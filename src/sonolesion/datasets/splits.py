"""Seeded, stratified, grouped five-fold splits, and the ``split.json`` file that records one."""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import combinations
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from ..errors import BadFileError, SonolesionError, wrap_file_errors
from ..files import read_json, write_json
from .index import DatasetIndex, Sample, find_linked_groups
from .signatures import decode_signature, match_signatures

FORMAT_VERSION = 2
FOLD_COUNT = 5
_INNER_FOLD_COUNT = 8  # one eighth of the four training folds, a tenth of the data, is the validation set

# In ascending priority: of two linked groups in different data sets and roles, the lower role is left out.
ROLES = ("segmenter train", "segmenter validation", "train", "validation", "test", "left out")
SEGMENTER_TRAIN, SEGMENTER_VALIDATION, TRAIN, VALIDATION, TEST, LEFT_OUT = ROLES


@dataclass
class Entry:
    """The fold and role of one image. It holds no patient id.

    Attributes:
        signature: see :mod:`.signatures`. It is empty in format version 1.
    """

    dataset: str
    name: str
    digest: str
    group: int
    fold: int
    role: str
    signature: str = field(default="", compare=False)


@dataclass
class Split:
    """The assignment of images to the training, validation and test sets of one run.

    Attributes:
        grouped: False for a split by image, which leaks and exists to measure that leakage.
        inherited: the entries on which the starting weights of a fine-tuned run must not be scored.
        labels: a digest of the masks and diagnoses that the run trains on.
    """

    fold: int
    seed: int
    grouped: bool
    images: list[Entry]
    inherited: list[Entry] = field(default_factory=list)
    labels: str = ""

    def save(self, path: Path) -> None:
        write_json(path, asdict(self), version=FORMAT_VERSION)

    @classmethod
    def load(cls, path: Path) -> Split:
        """Read a ``split.json`` of the current or an earlier format version."""
        content = read_json(path, version=FORMAT_VERSION)
        with wrap_file_errors(path, "is not a split"):
            entries = {key: [Entry(**entry) for entry in content[key]] for key in ("images", "inherited")}
            split = cls(**{**content, **entries})
        for entry in split.images + split.inherited:
            if entry.role not in ROLES:
                raise BadFileError(path, f"{entry.name} has the role {entry.role!r}, not one of {', '.join(ROLES)}")
            with wrap_file_errors(path, f"{entry.name} has a malformed signature"):
                decode_signature(entry.signature)
        return split

    @property
    def withheld(self) -> list[Entry]:
        """The entries on which weights trained with this split must not be scored."""
        test_digests = {entry.digest for entry in self.images if entry.role == TEST}
        left_out = [entry for entry in self.images if entry.role == LEFT_OUT and entry.digest not in test_digests]
        return [entry for entry in self.images if entry.role not in (TEST, LEFT_OUT)] + left_out + self.inherited

    def select(self, indexes: Sequence[DatasetIndex], role: str) -> list[Sample]:
        """Return the samples of ``indexes`` that have ``role``."""
        return [sample for sample, entry in _match_exactly(indexes, self.images) if entry.role == role]

    def select_held_out(self, indexes: Sequence[DatasetIndex]) -> list[Sample]:
        """Return the samples that may be scored: the test fold, and new images not linked to any training image."""
        samples = [sample for index in indexes for sample in index.samples]
        withheld = [*_match_exactly(indexes, self.withheld), *_match_by_signature(indexes, self.withheld)]
        if not self.grouped:  # a split by image exists to score the duplicates of its own training images
            inherited_samples = {sample for sample, _ in _match_exactly(indexes, self.inherited)}
            excluded = {sample for sample, _ in withheld} - (set(self.select(indexes, TEST)) - inherited_samples)
            return [sample for sample in samples if sample not in excluded]
        excluded_groups = {(sample.dataset, sample.group) for sample, _ in withheld}
        seen_groups = {(sample.dataset, sample.group) for sample, entry in withheld if entry.role != LEFT_OUT}
        for first, second in combinations(indexes, 2) if seen_groups else ():
            for first_group, second_group in find_linked_groups(first, second):
                link = {(first.dataset.name, first_group), (second.dataset.name, second_group)}
                if link & seen_groups:
                    excluded_groups |= link
        return [sample for sample in samples if (sample.dataset, sample.group) not in excluded_groups]

    def find_training_duplicates(self, indexes: Sequence[DatasetIndex]) -> list[Sample]:
        """Return the samples that this split does not list, but whose signature matches a training image."""
        samples = dict.fromkeys(sample for sample, _ in _match_by_signature(indexes, self.withheld))
        listed_samples = {sample for sample, _ in _match_exactly(indexes, self.images + self.inherited)}
        return [sample for sample in samples if sample not in listed_samples]

    def inherit(self, indexes: Sequence[DatasetIndex], previous_entries: Sequence[Entry], *, hold_out: bool) -> None:
        """Give the groups that occur in ``previous_entries``, the split of the starting weights, their previous roles.

        Test images keep their role only if ``hold_out`` is true and they are in this split's fold. The images of a
        detector's segmenter are left out, because the segmenter is not trained again.
        """
        self.inherited = _deduplicate_entries(entry for entry in previous_entries if entry.role != TEST)
        fixed = [entry for entry in previous_entries if entry.role == TEST and hold_out and entry.fold == self.fold]
        fixed += [entry for entry in self.inherited if entry.role != LEFT_OUT]
        fixed.sort(key=lambda entry: -ROLES.index(entry.role))  # _match_exactly prefers the last entry of an image
        previous_roles: dict[Sample, list[str]] = defaultdict(list)
        for sample, entry in _match_exactly(indexes, fixed):
            previous_roles[sample].append(entry.role)
        exact_matches = set(previous_roles)
        for sample, entry in _match_by_signature(indexes, fixed):
            if sample not in exact_matches:
                previous_roles[sample].append(entry.role)
        group_roles: dict[tuple[str, int], list[str]] = defaultdict(list)
        for sample, entry in _match_exactly(indexes, self.images):
            group_roles[entry.dataset, entry.group] += previous_roles[sample]
        lowest_roles = {group: min(roles, key=ROLES.index) for group, roles in group_roles.items() if roles}
        for entry in self.images:
            role = lowest_roles.get((entry.dataset, entry.group))
            if role and entry.role != LEFT_OUT:
                entry.role = role if role in (TRAIN, VALIDATION, TEST) else LEFT_OUT


def add_signatures(split: Split, indexes: Sequence[DatasetIndex]) -> Split:
    """Return a copy of ``split`` with the missing signatures taken from ``indexes``, and no repeats in ``inherited``.

    This upgrades a split of format version 1. Folds and roles do not change, and an entry whose image is not in
    ``indexes`` keeps an empty signature.
    """
    by_digest = {sample.digest: sample.signature for index in indexes for sample in index.samples}
    published_samples = [sample for index in indexes if index.dataset.published for sample in index.samples]
    by_name = {(sample.dataset, sample.case.name): sample.signature for sample in published_samples}

    def add_signature(entry: Entry) -> Entry:
        signature = entry.signature or by_digest.get(entry.digest) or by_name.get((entry.dataset, entry.name), "")
        return replace(entry, signature=signature)

    inherited = _deduplicate_entries(map(add_signature, split.inherited))
    return replace(split, images=list(map(add_signature, split.images)), inherited=inherited)


def create_split(
    indexes: Sequence[DatasetIndex],
    *,
    fold: int = 0,
    hold_out: bool = True,
    seed: int = 0,
    grouped: bool = True,
    for_segmenter: Sequence[DatasetIndex] | None = None,
    inherited: Sequence[Entry] = (),
) -> Split:
    """Split each data set independently, then leave out the groups that would leak between data sets.

    Adding a data set therefore changes the fold of no image.

    Args:
        hold_out: False assigns no image to the test set.
        for_segmenter: data sets that are assigned entirely to a detector's segmenter. If empty, the segmenter uses
            a third of the training groups.
        inherited: see :meth:`Split.inherit`.
    """
    if fold not in range(FOLD_COUNT):
        raise SonolesionError(f"fold is {fold!r}, not one of 0 to {FOLD_COUNT - 1}")
    all_indexes = [*indexes, *(for_segmenter or [])]
    entry_lists = [_split_dataset(index, fold if hold_out else None, seed, grouped) for index in all_indexes]
    for entries in entry_lists[len(indexes) :]:
        for entry in entries:
            entry.role = SEGMENTER_VALIDATION if entry.role == VALIDATION else SEGMENTER_TRAIN
    if for_segmenter is not None and not for_segmenter:
        for index, entries in zip(indexes, entry_lists, strict=True):
            _reserve_segmenter_groups(index, entries, seed)
    split = Split(fold, seed, grouped, [entry for entries in entry_lists for entry in entries])
    split.inherit(all_indexes, inherited, hold_out=hold_out)
    _exclude_leaking_entries(all_indexes, entry_lists)
    return split


def _match_exactly(indexes: Sequence[DatasetIndex], entries: Sequence[Entry]) -> Iterator[tuple[Sample, Entry]]:
    """Pair samples with entries by pixel digest. In a published data set the name suffices."""
    by_name = {(entry.dataset, entry.name): entry for entry in entries}
    by_digest = {entry.digest: entry for entry in sorted(entries, key=lambda entry: entry.role != LEFT_OUT)}
    for index in indexes:
        for sample in index.samples:
            entry = by_name.get((index.dataset.name, sample.case.name))
            if entry is None or not (entry.digest == sample.digest or index.dataset.published):
                entry = by_digest.get(sample.digest)
            if entry:
                yield sample, entry


def _match_by_signature(indexes: Sequence[DatasetIndex], entries: Sequence[Entry]) -> list[tuple[Sample, Entry]]:
    """Pair samples with the entries of their duplicates. Left-out entries are ignored: no weights trained on them."""
    samples = [sample for index in indexes for sample in index.samples]
    references = [entry for entry in entries if entry.role != LEFT_OUT]
    pairs = match_signatures([sample.signature for sample in samples], [entry.signature for entry in references])
    return [(samples[i], references[j]) for i, j in pairs]


def _deduplicate_entries(entries: Iterable[Entry]) -> list[Entry]:
    """Keep one entry for each image and role, preferring one that has a signature."""
    unique_entries: dict[tuple[str, str, str, str], Entry] = {}
    for entry in entries:
        key = entry.dataset, entry.name, entry.digest, entry.role
        if key not in unique_entries or (entry.signature and not unique_entries[key].signature):
            unique_entries[key] = entry
    return list(unique_entries.values())


def _exclude_leaking_entries(indexes: Sequence[DatasetIndex], entry_lists: Sequence[list[Entry]]) -> None:
    """Leave out each entry whose group is linked to a group of another data set that has a higher role."""
    priorities: dict[tuple[int, int], int] = defaultdict(int)
    for position, (index, entries) in enumerate(zip(indexes, entry_lists, strict=True)):
        for sample, entry in zip(index.samples, entries, strict=True):
            priorities[position, sample.group] = max(priorities[position, sample.group], ROLES.index(entry.role))
    linked_priorities: dict[tuple[int, int], int] = defaultdict(int)
    for (i, first), (j, second) in combinations(enumerate(indexes), 2):
        for first_group, second_group in find_linked_groups(first, second):
            linked_priorities[i, first_group] = max(linked_priorities[i, first_group], priorities[j, second_group])
            linked_priorities[j, second_group] = max(linked_priorities[j, second_group], priorities[i, first_group])
    for position, (index, entries) in enumerate(zip(indexes, entry_lists, strict=True)):
        for sample, entry in zip(index.samples, entries, strict=True):
            if ROLES.index(entry.role) < linked_priorities[position, sample.group]:
                entry.role = LEFT_OUT


def _reserve_segmenter_groups(index: DatasetIndex, entries: list[Entry], seed: int) -> None:
    """Reassign a third of the training groups with a lesion, and two at least, to the segmenter."""
    pairs = zip(index.samples, entries, strict=True)
    groups = sorted({entry.group for sample, entry in pairs if entry.role == TRAIN and sample.has_lesion})
    reserved = sorted(groups, key=lambda group: _compute_shuffle_key(seed, group))[: max(len(groups) // 3, 2)]
    validation_count = max(len(reserved) // _INNER_FOLD_COUNT, 1)
    roles = dict.fromkeys(reserved, SEGMENTER_TRAIN) | dict.fromkeys(reserved[:validation_count], SEGMENTER_VALIDATION)
    for entry in entries:
        entry.role = roles.get(entry.group, entry.role)


def _compute_shuffle_key(seed: int, group: int) -> str:
    """Return a hash to shuffle groups by, because scikit-learn's shuffle differs between its releases."""
    return hashlib.sha256(f"{seed} {group}".encode()).hexdigest()


def _split_dataset(index: DatasetIndex, test_fold: int | None, seed: int, grouped: bool) -> list[Entry]:
    samples = index.samples
    groups = [sample.group for sample in samples] if grouped else list(range(len(samples)))
    group_count = len(set(groups))
    _validate_group_count(index, group_count, hold_out=test_fold is not None)
    keys = np.array([_compute_shuffle_key(seed, group) for group in groups])
    strata = np.array([sample.stratum for sample in samples])
    folds = _assign_folds(strata, keys, min(FOLD_COUNT, group_count))
    roles = np.where(folds == test_fold, TEST, TRAIN).astype(object)
    remaining = np.flatnonzero(folds != test_fold)
    inner_folds = _assign_folds(strata[remaining], keys[remaining], min(_INNER_FOLD_COUNT, len(set(keys[remaining]))))
    # In a small data set an inner fold may hold only normal images, on which epochs cannot be ranked.
    validation_fold = min(inner_folds[strata[remaining] != "normal"], default=0)
    roles[remaining[inner_folds == validation_fold]] = VALIDATION
    return [
        Entry(sample.dataset, sample.case.name, sample.digest, group, int(fold), role, sample.signature)
        for sample, group, fold, role in zip(samples, groups, folds, roles, strict=True)
    ]


def _validate_group_count(index: DatasetIndex, group_count: int, *, hold_out: bool) -> None:
    requirement, minimum = (f"{FOLD_COUNT} folds", FOLD_COUNT) if hold_out else ("training and validation", 2)
    if group_count >= minimum:
        return
    if any(sample.case.patient_directory and not sample.case.patient for sample in index.samples):
        hint = "Its subdirectories were read as patients. If they are something else, add a table"
    else:
        hint = "If anonymized DICOM files share one patient id, give a manifest"
    raise SonolesionError(
        f"{index.dataset.name}: {requirement} need {minimum} patients or distinct images, and it has {group_count}. "
        f"{hint} with image and patient columns. Training with --hold_out false needs 2"
    )


def _assign_folds(strata: np.ndarray, groups: np.ndarray, fold_count: int) -> np.ndarray:
    """Return a fold below ``fold_count`` for each sample, keeping ``groups`` together and balancing ``strata``."""
    if np.unique(strata, return_counts=True)[1].max() < fold_count:
        strata = np.zeros(len(strata))
    folds = np.zeros(len(strata), int)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for fold, (_, indices) in enumerate(StratifiedGroupKFold(fold_count).split(strata, strata, groups)):
            folds[indices] = fold
    return folds
