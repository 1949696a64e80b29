"""Run a bundle's pipeline from Python and from ``sonolesion predict``."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..bundle.checkpoint import select_bundle
from ..bundle.pipeline import load_pipeline
from ..bundle.settings import InferenceSettings
from ..bundles import DEFAULT_BUNDLE
from ..datasets.exam_manifest import Manifest
from ..errors import SonolesionError
from ..files import Paths, resolve_output_directory
from ..findings.prompts import Prompts
from ..findings.scans import ScanFindings
from ..scans.readers.memory import ScanSource, convert_to_scan
from ..scans.regions import parse_spacing
from ..writers.outputs import parse_formats
from .builders import build_inference_run
from .runner import PipelineRunner


class Predictor:
    """Loads a model once, and then finds the lesions in any number of scans.

    Args:
        bundle: a bundle's name or directory. The default is the bundle that ``checkpoint`` was trained as, or else
            ``breast_lesion_segmentation``.
        checkpoint: a ``model.pt`` or its run directory, instead of the shipped weights.
        settings: settings of the bundle's ``inference.yaml``, such as ``threshold`` or ``device``.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        checkpoint_path = None if checkpoint is None else Path(checkpoint)
        self.bundle_root = select_bundle(bundle, checkpoint_path)
        self.settings = InferenceSettings.load(bundle_root=self.bundle_root, checkpoint=checkpoint_path, **settings)
        self.pipeline = load_pipeline(self.settings)
        self.runner = PipelineRunner(self.pipeline)

    def __call__(
        self,
        scan: ScanSource,
        *,
        spacing_mm: Any = None,
        positive_points: Iterable[Sequence[float]] | None = None,
        negative_points: Iterable[Sequence[float]] | None = None,
        box: Sequence[float] | None = None,
        frame: int | None = None,
    ) -> ScanFindings:
        """Return the findings of one still or cine, without writing any file.

        With a positive point or a box, the prompted frame lists only the prompted lesions. Coordinates are in source
        pixels.

        Args:
            scan: a path, a Pillow image, a pydicom ``Dataset``, or a NumPy array or tensor. An array is
                ``(rows, columns)`` or ``(frames, rows, columns)``, optionally with a last axis of RGB or RGBA.
            spacing_mm: the pixel size, one number or ``(x, y)``, if the file has no calibration of its own.
            positive_points: ``(x, y)`` of pixels that are lesion. Each is inside a returned lesion.
            negative_points: ``(x, y)`` of pixels that are not lesion.
            box: ``(x0, y0, x1, y1)`` around one lesion.
            frame: the index of the frame that the prompts apply to. A cine with prompts requires it.

        Raises:
            SonolesionError: the file cannot be read or is not an ultrasound image, a prompt is invalid, or the bundle
                takes no prompts.
        """
        scan = convert_to_scan(scan, include_secondary_captures=self.settings.include_secondary_captures)
        spacing = parse_spacing(self.settings.spacing_mm if spacing_mm is None else spacing_mm)
        prompts, frame_count = Prompts.parse(scan.shape[1:], positive_points, negative_points, box), scan.shape[0]
        if not prompts:
            return self.runner.predict_scan(scan, spacing)
        if not self.pipeline.accepts_prompts:
            raise SonolesionError(f"{self.bundle_root.name} takes no points or box: use {DEFAULT_BUNDLE}")
        if frame not in range(frame_count) and (frame, frame_count) != (None, 1):
            raise SonolesionError(f"frame is {frame!r}, but the prompts need a frame index from 0 to {frame_count - 1}")
        return self.runner.predict_with_prompts(scan, spacing, prompts, frame or 0)

    def predict(
        self,
        inputs: Paths,
        output_dir: str | Path,
        *,
        formats: str | Iterable[str] | None = None,
        spacing_mm: Any = None,
        manifest: Manifest | None = None,
    ) -> None:
        """Write the findings of files and directories, as ``sonolesion predict`` does. Then raise if any failed."""
        given_options = {"formats": formats, "spacing_mm": spacing_mm, "manifest": manifest}
        options = {name: value for name, value in given_options.items() if value is not None}
        with build_inference_run(self.pipeline, dataset_dir=inputs, output_dir=output_dir, **options) as run:
            self.runner.run(run)
            run.finish()

    def predict_archive(
        self,
        url: str,
        output_dir: str | Path,
        *,
        studies: str | Iterable[str] = (),
        store: bool = False,
        keep_downloads: bool = False,
        formats: str | Iterable[str] | None = None,
        **options: Any,
    ) -> None:
        """Call :meth:`predict`, with ``options``, on the ultrasound in the DICOMweb archive at ``url``.

        Args:
            studies: Study Instance UIDs, criteria such as ``StudyDate=20250101-20250131``, or ``all``.
            store: also write a SEG and an SR for each scan, and send the archive those that it does not have.
            keep_downloads: keep the scans in ``output_dir``, where a later call reuses them. They identify patients.
        """
        from .archive_run import STORED_FORMATS, open_archive_run  # deferred: only this method needs an HTTP client

        format_names = parse_formats(self.settings.formats if formats is None else formats)
        with open_archive_run(
            url,
            resolve_output_directory(output_dir),
            study_criteria=[studies] if isinstance(studies, str) else studies,
            store=store,
            keep_downloads=keep_downloads,
            include_secondary_captures=self.settings.include_secondary_captures,
        ) as directory:
            self.predict(directory, output_dir, formats=format_names.union(STORED_FORMATS if store else ()), **options)
