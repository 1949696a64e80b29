"""Reports with known content, for tests and benchmarks that run no network."""

from sonolesion import Lesion, ScanFindings, read_scan
from sonolesion.datasets.exam_manifest import ManifestRow
from sonolesion.findings.exams import ExamImage, build_exams
from sonolesion.findings.lesions import FrameFindings, find_components
from sonolesion.findings.risk import Assessment
from sonolesion.writers.entries import create_empty_output_files, create_entry, create_error_entry
from sonolesion.writers.report import REPORT_NAME, write_previews, write_report
from tests.findings.builders import MODEL, SCALE


class ReportBuilder:
    def __init__(self, directory, scale=SCALE):
        self.directory, self.scale = directory, scale
        self.results, self.images = [], []

    def create_result(self, path, masks, malignancy, *, has_masks=True):
        """Return the entry, preview and metadata of a scan with one mask a frame, all rated ``malignancy``."""
        findings = ScanFindings(read_scan(path))
        region, category = findings.regions[0], malignancy and self.scale.categorize(malignancy)
        attributes = {"spacing_mm": region.spacing_mm, "risk_category": category}
        for index, (pixels, mask) in enumerate(zip(findings.scan.frames(), masks, strict=True)):
            lesions = [
                Lesion(index, box, 0.9, malignancy, component if has_masks else None, **attributes)
                for box, component in find_components(mask)
            ]
            assessment = Assessment(True, malignancy, category, self.scale)
            probability = mask if has_masks else None
            findings.add_frame(FrameFindings(index, pixels, findings.regions, lesions, [], probability, assessment))
        preview = write_previews(findings, self.directory, f"{len(self.results)}/{path.name}")
        return create_entry(path, findings, create_empty_output_files()), preview, findings.scan.exam

    def add_result(self, source, result, **manifest_values):
        entry, preview, metadata = result
        entry = entry | {"source": source, "lesions": [dict(lesion) for lesion in entry["lesions"]]}
        row = ManifestRow(**manifest_values)
        self.images.append(ExamImage(len(self.results), source, entry, metadata, row, self.scale))
        self.results.append((entry, preview))

    def add_scan(self, source, path, masks, malignancy, *, has_masks=True, **manifest_values):
        self.add_result(source, self.create_result(path, masks, malignancy, has_masks=has_masks), **manifest_values)

    def add_error(self, source, status, cause):
        self.results.append((create_error_entry(source, status, cause), None))

    def write_report(self):
        write_report(self.directory, self.results, MODEL, build_exams(self.images), self.scale)
        return self.directory / REPORT_NAME
