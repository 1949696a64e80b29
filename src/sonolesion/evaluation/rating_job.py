"""The evaluation of one image file that has a diagnosis but no mask."""

from collections.abc import Callable, Sequence

from ..datasets.samples import Sample
from ..errors import BadFileError
from ..findings.exams import ExamImage
from ..findings.lesions import FrameFindings
from ..findings.scans import ScanFindings
from ..scans.readers import read_scan
from ..scans.regions import Region
from ..scans.scan import Scan
from ..writers.overlay import draw_overlay
from .results import ImageResult, encode_thumbnail, get_rating_columns


class RatingJob:
    """An inference job that rates a whole still or cine, as ``sonolesion predict`` does.

    Args:
        sample: any frame of the file. Its case is the result's.
        results: the list to which the result is appended.
        on_error: receives the first error.
    """

    def __init__(self, sample: Sample, results: list[ImageResult], on_error: Callable[[BadFileError], None]) -> None:
        self.sample, self.results, self.on_error = sample, results, on_error
        self.has_failed = False

    def open(self) -> tuple[Scan, Sequence[int], Sequence[Region]]:
        scan = read_scan(self.sample.case.image, include_secondary_captures=True)
        self.findings = ScanFindings(scan, self.sample.case.spacing_mm)
        return scan, range(scan.shape[0]), self.findings.regions

    def add_frame(self, frame: FrameFindings) -> None:
        if self.has_failed:
            return
        self.findings.add_frame(frame)
        if self.findings.is_complete:
            try:
                self.results.append(self._build_result(self.findings))
            except BadFileError as error:
                self.fail(error)

    def fail(self, error: BadFileError) -> None:
        if not self.has_failed:
            self.has_failed = True
            self.on_error(error)

    def _build_result(self, findings: ScanFindings) -> ImageResult:
        sample, scan, index = self.sample, findings.scan, findings.key_frame
        lesions = list(findings.largest_occurrences.values())
        scores = {
            "found_lesions": len(lesions),
            **get_rating_columns(findings.assessment, lesions),
            "size_mm": max(filter(None, (lesion.longest_diameter_mm for lesion in lesions)), default=None),
            "size_px": max(filter(None, (lesion.longest_diameter_px for lesion in lesions)), default=None),
        }
        key_lesions = list(map(findings.apply_track_rating, findings.lesions_by_frame[index]))
        key_frame = FrameFindings(
            index, next(scan.frames([index])), findings.regions, key_lesions, assessment=findings.assessment
        )
        return ImageResult(
            sample.dataset,
            sample.file_case,
            sample.group,
            sample.patient,
            scores,
            ExamImage.from_findings(0, findings, sample.case.manifest_row),
            encode_thumbnail(draw_overlay(key_frame, scan=scan)),
        )
