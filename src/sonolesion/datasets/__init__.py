"""Labeled data sets: layouts, manifests, duplicate detection, splits and phantoms."""
