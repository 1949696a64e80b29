"""A labeled data set, independent of its layout on disk."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from ..errors import BadFileError
from ..scans.mask_labels import LabelSelection
from ..scans.masks import MaskFile
from ..scans.regions import Spacing
from .exam_manifest import ManifestRow
from .tables import Row

DIAGNOSES = ("benign", "malignant", "normal")
CLASSES = DIAGNOSES[:2]


def select_most_severe(diagnoses: Iterable[str | None]) -> str | None:
    return min(diagnoses, key=("malignant", "benign", "normal", None).index)


class Level(StrEnum):
    """What one diagnosis or one score applies to, from the smallest unit to the largest."""

    IMAGE = "image"
    LESION = "lesion"
    EXAM = "exam"
    PATIENT = "patient"


@dataclass(frozen=True)
class Case:
    """One labeled image.

    Attributes:
        name: unique within its data set, and independent of the data set's path.
        masks: the files whose union is the lesion mask, each with its label selection. A normal image may have none.
        diagnosis: one of :data:`DIAGNOSES`, if known.
        patient: the patient id from a table. It overrides the DICOM patient id and ``patient_directory``.
        marked: whether calipers or a Doppler box are burned in, if known.
        frame: the frame index in a cine. None for a still, and until the file has been indexed.
        patient_directory: the subdirectory that identifies the patient, in addition to the DICOM patient id.
        row: the table row that gave its diagnosis.
        manifest_row: its study, side, lesion and sweep. Only evaluation sets and reads this.
        exam: an id of the exam to which ``diagnosis`` applies, in a data set whose ``level`` is ``EXAM``.
    """

    name: str
    image: Path
    masks: tuple[MaskFile, ...] = ()
    diagnosis: str | None = None
    patient: str | None = field(default=None, repr=False)
    spacing_mm: Spacing | None = None
    marked: bool | None = None
    frame: int | None = None
    patient_directory: str | None = field(default=None, repr=False)
    row: Row | None = field(default=None, repr=False, compare=False)
    manifest_row: ManifestRow = field(default=ManifestRow(), repr=False)
    exam: str | None = field(default=None, repr=False)


@dataclass
class JoinSummary:
    """What the join of a table of diagnoses to the files left out. Rows are given by their numbers.

    Attributes:
        column: the heading of the column that identified the files.
        unmatched_rows: the rows that match no file. ``unmatched_malignant_rows`` is a subset.
        undiagnosed_rows: the rows whose diagnosis is empty or ``unknown``.
        unmatched_files: the scans that match no row with a diagnosis.
    """

    column: str
    unmatched_rows: list[int]
    unmatched_malignant_rows: list[int]
    undiagnosed_rows: list[int]
    unmatched_files: list[str]


@dataclass
class LabeledDataset:
    """The cases that a layout reader found. No image has been decoded yet.

    Attributes:
        published: True for a public data set, in which a file name denotes the same image in every download.
        listed_duplicates: groups of case names that the data set's own documentation lists as duplicates.
        excluded_images: images of a public data set that are known to be defective.
        problems: an error for each file that cannot be used.
        notes: messages for the user, such as a known defect of a public data set and its workaround.
        mask_labels: the label selection with which the data set was read.
        has_masks: False if the diagnoses are its only labels. Such a data set can be scored, but not trained on.
        level: what each diagnosis applies to.
        join: set if the data set is a table of diagnoses.
    """

    name: str
    layout: str
    cases: list[Case] = field(default_factory=list)
    published: bool = False
    listed_duplicates: list[list[str]] = field(default_factory=list)
    excluded_images: list[Path] = field(default_factory=list)
    problems: list[BadFileError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    mask_labels: LabelSelection = None
    has_masks: bool = True
    level: Level = Level.IMAGE
    join: JoinSummary | None = None
