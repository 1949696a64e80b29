"""Exams: the images of one breast in one study, with one result for each lesion. ``docs/exams.md`` has the rules."""

from .build import build_exams
from .images import ExamImage, compute_thumbnail

__all__ = ["ExamImage", "build_exams", "compute_thumbnail"]
