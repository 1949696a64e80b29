"""Validation and detection metrics."""
