"""``sonolesion check``: report the content of data sets, and each file that training could not use."""

import logging
from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from ..errors import SonolesionError
from ..scans.mask_labels import ALL_LABELS, LabelSetting
from .index import DatasetIndex, index_dataset, list_mask_labels
from .layouts import Paths, find_datasets
from .splits import ROLES, create_split
from .tables import format_list

logger = logging.getLogger(__name__)


def check_datasets(paths: Paths, *, mask_labels: LabelSetting = None) -> None:
    """Log the report and the size of fold 0. Raise :class:`SonolesionError` if training would reject the data."""
    role_counts = Counter(
        entry.role for entry in create_split(validate_datasets(paths, mask_labels=mask_labels)).images
    )
    logger.info("Fold 0: %s", ", ".join(f"{role_counts[role]} {role}" for role in ROLES if role_counts[role]))


def validate_datasets(
    paths: Paths, *, mask_labels: LabelSetting = None, skip_bad_files: bool = False, error_hint: str = ""
) -> list[DatasetIndex]:
    """Index the data sets at ``paths``, and log a report and a warning for each unusable file.

    Args:
        mask_labels: see :func:`.find_datasets`.
        skip_bad_files: return the usable samples, instead of raising if any file is unusable.
        error_hint: text to append to that error.
    """
    indexes = [index_dataset(dataset) for dataset in find_datasets(paths, mask_labels=mask_labels)]
    for index in indexes:
        for line in format_report(index):
            logger.info("%s", line)
        for problem in index.problems:
            logger.warning("%s", problem)
    problems = [problem for index in indexes for problem in index.problems]
    if problems and not skip_bad_files:
        raise SonolesionError(f"{len(problems)} of the files cannot be used{error_hint}. The first is {problems[0]}")
    return indexes


def format_report(index: DatasetIndex) -> Iterator[str]:
    """Yield the lines of a summary of ``index``, without its ``problems``."""
    dataset, samples, pair_count = index.dataset, index.samples, len(index.duplicates)
    strata = ", ".join(f"{count} {name}" for name, count in sorted(Counter(s.stratum for s in samples).items()))
    yield f"{dataset.name} ({dataset.layout}): {len(samples)} usable images{': ' * bool(strata)}{strata}"
    patients = {sample.patient for sample in samples} - {None}
    yield f"  {len(patients)} patients" if patients else "  no patient ids, so only duplicates are kept in one fold"
    yield f"  {pair_count} pairs of images are duplicates"
    if dataset.listed_duplicates:
        listed_count, detected_count = count_listed_duplicates(index)
        scores = (
            f"recall {detected_count / max(listed_count, 1):.3f}, precision {detected_count / max(pair_count, 1):.3f}"
        )
        yield f"  {detected_count} of them are among its {listed_count} listed pairs: {scores}"
    yield f"  {len({sample.group for sample in samples})} groups that a split keeps whole"
    yield f"  {sum(any(region.spacing_mm for region in sample.regions) for sample in samples)} images are calibrated"
    if len(labels := list_mask_labels(samples)) > 1 and not dataset.published:
        selection = ",".join(dataset.mask_labels or ALL_LABELS)
        yield f"  the masks have the labels {format_list(labels)}; lesions are those of --mask_labels {selection}"
    if index.unannotated_frame_count:
        yield f"  {index.unannotated_frame_count} frames are skipped: their mask is empty, in a cine that has a lesion"
    yield from (f"  {note}" for note in dataset.notes)


def count_listed_duplicates(index: DatasetIndex) -> tuple[int, int]:
    """Return the number of duplicate pairs that the data set lists, and how many of them were detected."""
    names = [sample.case.name for sample in index.samples]
    name_set = set(names)
    listed_groups = (name_set.intersection(group) for group in index.dataset.listed_duplicates)
    listed_pairs = {frozenset(pair) for group in listed_groups for pair in combinations(group, 2)}
    return len(listed_pairs), len(listed_pairs & {frozenset((names[i], names[j])) for i, j in index.duplicates})
