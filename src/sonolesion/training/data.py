"""Validate and split the data of one training run."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict

from ..bundle.settings import TrainingSettings
from ..datasets.cases import CLASSES
from ..datasets.index import DatasetIndex, Sample
from ..datasets.layouts import Paths, resolve_paths
from ..datasets.splits import SEGMENTER_TRAIN, SEGMENTER_VALIDATION, TEST, TRAIN, VALIDATION, Entry, Split, create_split
from ..datasets.validation import validate_datasets
from ..errors import BadFileError, SonolesionError
from ..scans.labeled_frames import read_labeled_frame
from ..scans.regions import Region
from ..task import Task

logger = logging.getLogger(__name__)


class TrainingItem(TypedDict):
    """One tissue region of one frame, before preprocessing. ``label`` lists its mask files."""

    image: Path
    label: Sequence[Any]
    frame: int
    region: Region
    dataset: str
    diagnosis: str | None


class TrainingData:
    """The split, and the items of each of its roles.

    All are empty without a ``dataset_dir``, so that MONAI's tools can instantiate the config to inspect it. Normal
    images are split whether or not ``include_normal`` is set, so that setting changes no fold.

    Args:
        inherited: the images of the starting weights, with their roles.
        with_segmenter: also fill ``segmenter_train`` and ``segmenter_validation``, which share no patient or image
            with the other roles. They come from ``segmenter_dataset_dir``, or else from the training patients.
    """

    def __init__(
        self,
        settings: TrainingSettings,
        *,
        inherited: Sequence[Entry] = (),
        with_segmenter: bool = False,
        segmenter_dataset_dir: Paths | None = None,
    ) -> None:
        self.settings = settings
        self.train: list[TrainingItem] = []
        self.validation: list[TrainingItem] = []
        if settings.dataset_dir is None:
            self.split = Split(settings.fold, settings.seed, settings.grouped, [])
            return
        paths = resolve_paths(settings.dataset_dir)
        segmenter_paths = resolve_paths(segmenter_dataset_dir) if with_segmenter and segmenter_dataset_dir else []
        self.indexes: list[DatasetIndex] = validate_datasets(
            paths + segmenter_paths,
            mask_labels=settings.mask_labels,
            skip_bad_files=settings.skip_bad_files,
            error_hint=". Fix them, or add --skip_bad_files true",
        )
        if settings.split_file:
            self.split = Split.load(settings.split_file.expanduser())
            if inherited:
                self.split.inherit(self.indexes, inherited, hold_out=False)
        else:
            self.split = create_split(
                self.indexes[: len(paths)],
                fold=settings.fold,
                hold_out=settings.hold_out,
                seed=settings.seed,
                grouped=settings.grouped,
                for_segmenter=self.indexes[len(paths) :] if with_segmenter else None,
                inherited=inherited,
            )
        self.split.labels = self._compute_label_digest()
        requires_diagnosis = settings.task is Task.DETECTION
        self.train = self._select_items(TRAIN, requires_diagnosis)
        self.validation = self._select_items(VALIDATION, requires_diagnosis)
        if with_segmenter:
            self.segmenter_train = self._select_items(SEGMENTER_TRAIN)
            self.segmenter_validation = self._select_items(SEGMENTER_VALIDATION)
        self._log_counts()

    @property
    def has_both_diagnoses(self) -> bool:
        """Whether malignancy can be trained. With one class only, the network would predict it for every lesion."""
        return set(CLASSES) <= {item["diagnosis"] for item in self.train}

    def _compute_label_digest(self) -> str:
        samples = [sample for index in self.indexes for sample in index.samples]
        labels = sorted((sample.digest, sample.mask_digest, sample.stratum) for sample in samples)
        return hashlib.sha256(repr(labels).encode()).hexdigest()[:16]

    def _select_items(self, role: str, requires_diagnosis: bool = False) -> list[TrainingItem]:
        samples = self.split.select(self.indexes, role)
        if not any(sample.has_lesion for sample in samples):
            raise SonolesionError(f"too few images have a lesion: none is left for the split's {role} part")
        for sample in samples:
            if requires_diagnosis and sample.has_lesion and sample.case.diagnosis is None:
                raise BadFileError(sample.case.image, "needs a diagnosis, benign or malignant: give a manifest")
        return build_items(samples, self.settings.include_normal)

    def _log_counts(self) -> None:
        test_count = len(self.split.select(self.indexes, TEST))
        if self.settings.hold_out and not test_count:
            logger.warning("No image is held out: the starting weights were trained on all. Evaluate on other data.")
        counts = len(self.train), len(self.validation), test_count
        logger.info("Fold %d: %d training, %d validation and %d held-out images.", self.split.fold, *counts)


def build_items(samples: Sequence[Sample], include_normal: bool) -> list[TrainingItem]:
    """Return an item for each tissue region of ``samples``. Regions without a lesion require ``include_normal``."""
    items = []
    for sample in samples:
        case, frame = sample.case, sample.case.frame or 0
        regions = list(sample.regions) if sample.has_lesion or include_normal else []
        if len(regions) > 1 and not include_normal:
            _, _, mask = read_labeled_frame(case.image, case.masks, frame)
            regions = [region for region in regions if mask[region.box.slices].any()]
        items += [
            TrainingItem(
                image=case.image,
                label=case.masks,
                frame=frame,
                region=region,
                dataset=sample.dataset,
                diagnosis=case.diagnosis,
            )
            for region in regions
        ]
    return items
