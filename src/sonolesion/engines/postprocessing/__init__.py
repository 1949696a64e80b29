"""Transforms from network output to lesions in source pixels."""
