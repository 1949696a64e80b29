"""Lesions, their measurements and tracks, and the risk assessment of a scan."""
