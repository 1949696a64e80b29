"""The HTML report of an inference run. It needs no network connection."""

from .page import REPORT_NAME, has_report, write_report
from .previews import Preview, write_previews

__all__ = ["REPORT_NAME", "Preview", "has_report", "write_previews", "write_report"]
