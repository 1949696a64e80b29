"""The evaluation of one image file."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..datasets.samples import Sample
from ..errors import BadFileError
from ..findings.exams import ExamImage
from ..findings.lesions import FrameFindings
from ..findings.risk import Assessment
from ..findings.scans import ScanFindings
from ..scans.masks import Mask, read_masks
from ..scans.readers import read_scan
from ..scans.regions import Box, Region
from ..scans.scan import Scan
from ..writers.overlay import draw_overlay
from .case_grid import GridCell
from .results import ImageResult, encode_thumbnail
from .scores import measure_true_size, score_image

_MAX_CAPTION_LENGTH = 36


class ScoringJob:
    """An inference job that scores the frames of one file. It reads the scan and each mask file in a single pass.

    Args:
        samples: the frames to score, in ascending order.
        results: the list to which each frame's result is appended.
        on_cell: receives the overlay of each frame that has a true lesion.
        on_error: receives the first error that prevents scoring the remaining frames.

    Attributes:
        lesion_fractions: the fraction of true lesion pixels, by frame index and region box.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        results: list[ImageResult],
        on_cell: Callable[[GridCell], None],
        on_error: Callable[[BadFileError], None],
    ) -> None:
        self.samples = {sample.case.frame or 0: sample for sample in samples}
        self.case, self.regions = samples[0].case, samples[0].regions
        self.results, self.on_cell, self.on_error = results, on_cell, on_error
        self.lesion_fractions: dict[tuple[int, Box], float] = {}
        self.has_failed = False

    def open(self) -> tuple[Scan, Sequence[int], Sequence[Region]]:
        self.scan, frame_indices = read_scan(self.case.image, include_secondary_captures=True), list(self.samples)
        self.true_masks = read_masks(self.case.masks, self.scan, frame_indices)
        return self.scan, frame_indices, self.regions

    def add_frame(self, findings: FrameFindings) -> None:
        if self.has_failed:
            return
        try:
            true_mask = next(self.true_masks)
        except BadFileError as error:
            self.fail(error)
        else:
            self._score_frame(self.samples[findings.index], findings, true_mask)

    def fail(self, error: BadFileError) -> None:
        if not self.has_failed:
            self.has_failed = True
            self.on_error(error)

    def _score_frame(self, sample: Sample, findings: FrameFindings, true_mask: Mask) -> None:
        case, exam_image = sample.case, None
        if case.frame is None:
            scan_findings = ScanFindings(self.scan, case.spacing_mm)
            scan_findings.add_frame(findings)
            exam_image = ExamImage.from_findings(0, scan_findings, case.manifest_row)
        if self.scan.exam.other_body_part:  # the header overrides the pixels, as in inference
            findings = replace(findings, assessment=Assessment(is_breast=False))
        row = score_image(findings, true_mask, case.diagnosis) | measure_true_size(true_mask, self.regions)
        overlay = draw_overlay(findings, true_mask, scan=self.scan)
        self.results.append(
            ImageResult(sample.dataset, case, sample.group, sample.patient, row, exam_image, encode_thumbnail(overlay))
        )
        for region in self.regions:
            self.lesion_fractions[findings.index, region.box] = float(true_mask[region.box.slices].mean())
        if row["true_lesions"]:
            box_f1 = 2 * row["matched_by_iou"] / (row["true_lesions"] + row["found_lesions"])
            metric, score = ("Dice", row["dice"]) if "dice" in row else ("Box F1", box_f1)
            caption = f"{case.name[-_MAX_CAPTION_LENGTH:]}\n{metric} {score:.2f}"
            self.on_cell(GridCell(score, caption, overlay))
