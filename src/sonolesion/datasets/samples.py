"""Read the cases of a data set into samples, through the disk cache."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ..console import track_progress
from ..errors import BadFileError
from ..files import compute_file_digest
from ..scans.masks import read_labeled_masks
from ..scans.readers import read_scan
from ..scans.regions import Box, Region, compute_bounding_box
from ..scans.scan import Scan
from .cache import compute_cache_key, read_cache_entry, write_cache_entry
from .cases import Case, LabeledDataset
from .duplicates import ComparisonImage
from .signatures import compute_signature

_CaseRecord = dict[str, Any]
"""What the cache stores for a case: its tissue ``regions``, and the pixel-derived fields of its ``frames``."""


@dataclass(eq=False)
class Sample:
    """One validated frame of a case.

    Attributes:
        dataset: the name of its data set.
        digest: a hash of the grayscale pixels, which is independent of the file's name and lossless format.
        signature: a perceptual hash; see :mod:`.signatures`.
        group: an id that, within the data set, is shared by a patient's images and by duplicates.
        header_patient: the DICOM patient id, unless a table overrides it. No other id is compared across data sets.
        mask_digest: a hash of the mask.
        mask_labels: the labels that occur in the mask files, whether or not they are selected.
        comparison_image: the input of the duplicate search. None until :func:`load_comparison_images` needs it, if
            the sample came from the cache.
    """

    dataset: str
    case: Case
    digest: str
    has_lesion: bool
    regions: tuple[Region, ...]
    signature: str = field(default="", repr=False)
    group: int = -1
    header_patient: str | None = field(default=None, repr=False)
    mask_digest: str = ""
    mask_labels: Sequence[str] = ()
    comparison_image: ComparisonImage | None = field(default=None, repr=False)

    @property
    def patient(self) -> str | None:
        return self.case.patient or self.header_patient or self.case.patient_directory

    @property
    def file_case(self) -> Case:
        """The case of its whole file."""
        return replace(self.case, name=self.case.name.removesuffix(f"#{self.case.frame}"), frame=None)

    @property
    def stratum(self) -> str:
        return (self.case.diagnosis or "lesion") if self.has_lesion else "normal"


def read_samples(dataset: LabeledDataset) -> list[list[Sample] | BadFileError]:
    """Return, for each case in order of name, a sample per frame or the error that makes the case unusable.

    Headers are always read, so that patient ids stay out of the cache. Pixels are decoded only on a cache miss.
    """
    cases = sorted(dataset.cases, key=lambda case: case.name)
    with ThreadPoolExecutor() as pool:
        case_keys = list(pool.map(_compute_case_key, cases))
        dataset_key = compute_cache_key(
            "samples", dataset.has_masks, [item.name for item in fields(Region)], sorted(set(case_keys))
        )
        cached_records: dict[str, _CaseRecord] = read_cache_entry(dataset_key) or {}
        new_records: dict[str, _CaseRecord] = {}

        def read_case(case: Case, key: str) -> list[Sample] | BadFileError:
            try:
                scan = read_scan(case.image, include_secondary_captures=True)
                if key in cached_records:
                    return _build_samples(dataset, case, scan, cached_records[key], {})
                new_records[key], comparison_images = _decode_case(case, scan, compare=dataset.has_masks)
                return _build_samples(dataset, case, scan, new_records[key], comparison_images)
            except BadFileError as error:
                return error

        pending = pool.map(read_case, cases, case_keys)
        results = list(track_progress(pending, f"Checking {dataset.name}", len(cases)))
    new_records.pop("", None)
    if new_records:
        write_cache_entry(dataset_key, cached_records | new_records)
    return results


def group_samples_by_file(samples: Iterable[Sample]) -> list[list[Sample]]:
    """Group ``samples`` by data set and image file, keeping their order, so that a cine is decoded in one pass."""
    groups: dict[tuple[str, Path], list[Sample]] = {}
    for sample in samples:
        groups.setdefault((sample.dataset, sample.case.image), []).append(sample)
    return list(groups.values())


def load_comparison_images(samples: Sequence[Sample]) -> list[ComparisonImage]:
    """Return the ``comparison_image`` of each sample, decoding those that are missing."""

    def load_file(file_samples: list[Sample]) -> None:
        scan = read_scan(file_samples[0].case.image, include_secondary_captures=True)
        frames = scan.frames([sample.case.frame or 0 for sample in file_samples])
        for sample, frame in zip(file_samples, frames, strict=True):
            sample.comparison_image = ComparisonImage(frame[compute_bounding_box(sample.regions).slices])

    with ThreadPoolExecutor() as pool:
        list(pool.map(load_file, group_samples_by_file(sample for sample in samples if not sample.comparison_image)))
    return [sample.comparison_image for sample in samples if sample.comparison_image]


def _compute_case_key(case: Case) -> str:
    """Hash the content of the case's files and its label selection. Return "" if a file is unreadable."""
    paths = [case.image, *(mask.path for mask in case.masks)]
    try:
        if not all(path.is_file() for path in paths):
            return ""
        digests = [compute_file_digest(path) for path in paths]
    except OSError:
        return ""
    return compute_cache_key(digests, [mask.labels for mask in case.masks])


def _decode_case(case: Case, scan: Scan, *, compare: bool) -> tuple[_CaseRecord, dict[int, ComparisonImage]]:
    """Return the case's cache record, and if ``compare`` is true the comparison image of each frame index."""
    tissue_box = compute_bounding_box(scan.regions)
    masks = read_labeled_masks(case.masks, scan, range(scan.shape[0]))
    frame_records, comparison_images = [], {}
    for index, (frame, (mask, labels)) in enumerate(zip(scan.frames(), masks, strict=True)):
        if compare:
            comparison_images[index] = ComparisonImage(frame[tissue_box.slices])
        frame_records.append(
            {
                "digest": _compute_pixel_digest(frame),
                "signature": compute_signature(frame, tissue_box),
                "has_lesion": bool(mask.any()),
                "mask_digest": _compute_pixel_digest(mask),
                "mask_labels": labels,
            }
        )
    return {"regions": [asdict(region) for region in scan.regions], "frames": frame_records}, comparison_images


def _build_samples(
    dataset: LabeledDataset, case: Case, scan: Scan, record: _CaseRecord, comparison_images: dict[int, ComparisonImage]
) -> list[Sample]:
    has_lesion = any(frame_record["has_lesion"] for frame_record in record["frames"])
    if case.diagnosis == "normal" and has_lesion:
        raise BadFileError(case.image, "is listed as normal, but its mask is not empty")
    if dataset.has_masks and case.diagnosis not in (None, "normal") and not has_lesion:
        raise BadFileError(case.image, f"is listed as {case.diagnosis}, but its mask is missing or empty")
    regions = tuple(_deserialize_region(region_record, case) for region_record in record["regions"])
    # With masks a placeholder id stays one group, so that a split cannot separate the images of an unknown patient.
    header_patient = scan.patient if not case.patient and (dataset.has_masks or scan.exam.patient) else None
    return [
        Sample(
            dataset.name,
            replace(case, name=f"{case.name}#{index}", frame=index) if scan.shape[0] > 1 else case,
            regions=regions,
            header_patient=header_patient,
            comparison_image=comparison_images.get(index),
            **frame_record,
        )
        for index, frame_record in enumerate(record["frames"])
    ]


def _deserialize_region(record: dict[str, Any], case: Case) -> Region:
    """Rebuild a region from ``asdict`` or its JSON form. The spacing of ``case`` overrides the header's."""
    spacing_mm = case.spacing_mm or record["spacing_mm"]
    converted: dict[str, Any] = {
        "box": Box(*record["box"]),
        "occluded_boxes": tuple(Box(*box) for box in record["occluded_boxes"]),
        "spacing_mm": spacing_mm and tuple(spacing_mm),
    }
    return Region(**record | converted)


def _compute_pixel_digest(pixels: NDArray[Any]) -> str:
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:16]
