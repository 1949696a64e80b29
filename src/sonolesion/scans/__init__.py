"""Readers that convert one file to frames, tissue regions, calibration and exam metadata."""

from .gdcm_import import preload_gdcm

preload_gdcm()
