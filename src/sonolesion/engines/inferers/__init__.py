"""MONAI inferers."""
