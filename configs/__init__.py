"""Overlays that fit every bundle: list one after the bundle's own config."""
