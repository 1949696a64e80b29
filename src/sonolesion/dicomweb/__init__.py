"""A DICOMweb client for ultrasound archives. Importing this package does not import the HTTP or DICOM libraries."""

from .credentials import extract_url_credentials
from .urls import is_url

__all__ = ["extract_url_credentials", "is_url"]
