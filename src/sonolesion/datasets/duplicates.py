"""Detect near-duplicate images from their pixels: recompressed, cropped, resized, annotated or adjacent frames.

Thumbnails select a bounded number of candidates for each image. A candidate pair is confirmed when its SIFT matches
agree on one similarity transform and the tissue correlates under it, so shared text or body markers do not suffice.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import product

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from ..console import track_progress
from ..scans.grayscale import GrayscaleImage
from .neighbors import FloatArray, IndexArray, find_nearest_neighbors
from .signatures import apply_band_pass

_COMPARISON_SIZE = 192  # square root of the pixel count at which images are compared
_THUMBNAIL_SIZE = 16
_CROP_FRACTION = 0.8  # thumbnails of crops let a cropped duplicate retrieve its original
_CANDIDATE_COUNT = 8
_MIN_THUMBNAIL_CORRELATION = 0.5
_KEYPOINT_COUNT = 300
_MAX_DISTANCE_RATIO = 0.85
_MIN_INLIER_COUNT = 5
_MIN_OVERLAP_FRACTION = 0.4
_MIN_TEXTURE_CORRELATION = 0.25


class ComparisonImage:
    """A downsampled image and the features that the duplicate search derives from it. It is never written to disk."""

    def __init__(self, image: GrayscaleImage) -> None:
        size = np.ceil(np.array(image.shape[::-1]) * _COMPARISON_SIZE / np.sqrt(image.size)).astype(int)
        self.pixels = np.asarray(cv2.resize(image, size.tolist(), interpolation=cv2.INTER_AREA), np.uint8)

    @cached_property
    def thumbnails(self) -> FloatArray:
        """Unit vectors of the whole image (row 0) and of nine crops."""
        rows, columns = (_get_crop_slices(length) for length in self.pixels.shape)
        crops = [self.pixels[slices] for slices in [*product(rows[:3], columns[:3]), (rows[3], columns[3])]]
        resized = (cv2.resize(crop, (_THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_AREA) for crop in crops)
        return np.stack([_normalize_vector(apply_band_pass(np.asarray(crop), 0.5, 3)) for crop in resized])

    @cached_property
    def keypoints(self) -> tuple[FloatArray, GrayscaleImage]:
        """SIFT keypoint coordinates, and their descriptors as integers from 0 to 255."""
        detector = cv2.SIFT.create(_KEYPOINT_COUNT, contrastThreshold=0.01)
        points, descriptors = detector.detectAndCompute(self.pixels, None)
        return np.array([point.pt for point in points], np.float32), np.asarray(descriptors if points else [], np.uint8)


def find_duplicates(
    images: Sequence[ComparisonImage], references: Sequence[ComparisonImage] | None = None
) -> list[tuple[int, int]]:
    """Return the sorted index pairs ``(i, j)`` for which ``images[i]`` is a duplicate of ``references[j]``.

    Without ``references``, ``images`` is searched against itself, and ``i < j``.
    """
    if references is None:
        references = images
        pairs = {(min(i, j), max(i, j)) for i, j in _find_candidates(images, images) if i != j}
    else:
        pairs = _find_candidates(images, references) | {(i, j) for j, i in _find_candidates(references, images)}
    candidates = sorted(pairs)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor() as pool:  # BLAS threads would oversubscribe the CPU
        results = pool.map(_is_duplicate, (images[i] for i, _ in candidates), (references[j] for _, j in candidates))
        results = track_progress(results, "Comparing similar images", len(candidates))
        return [pair for pair, is_duplicate in zip(candidates, results, strict=True) if is_duplicate]


def _find_candidates(queries: Sequence[ComparisonImage], references: Sequence[ComparisonImage]) -> set[tuple[int, int]]:
    if not queries or not references:
        return set()
    similarities, indices = find_nearest_neighbors(
        np.concatenate([image.thumbnails for image in queries]),
        np.stack([image.thumbnails[0] for image in references]),
        _CANDIDATE_COUNT,
    )
    similarities, indices = similarities.reshape(len(queries), -1), indices.reshape(len(queries), -1)
    pairs: set[tuple[int, int]] = set()
    for query_index, (scores, neighbors) in enumerate(zip(similarities, indices, strict=True)):
        order = np.argsort(-scores, kind="stable")
        ranking = dict.fromkeys(neighbors[order][scores[order] > _MIN_THUMBNAIL_CORRELATION].tolist())
        pairs.update((query_index, reference_index) for reference_index in list(ranking)[:_CANDIDATE_COUNT])
    return pairs


def _is_duplicate(source: ComparisonImage, target: ComparisonImage) -> bool:
    (source_points, source_descriptors), (target_points, target_descriptors) = source.keypoints, target.keypoints
    if min(len(source_points), len(target_points)) < _MIN_INLIER_COUNT:
        return False
    source_indices, target_indices = _match_descriptors(
        source_descriptors.astype(np.float32), target_descriptors.astype(np.float32)
    )
    if len(source_indices) < _MIN_INLIER_COUNT:
        return False
    source_points, target_points = source_points[source_indices], target_points[target_indices]
    transform, inliers = cv2.estimateAffinePartial2D(source_points, target_points, ransacReprojThreshold=3)
    if transform is None or len(np.unique(target_points[inliers.ravel() > 0].round(), axis=0)) < _MIN_INLIER_COUNT:
        return False
    target_size = target.pixels.shape[::-1]
    aligned = cv2.warpAffine(apply_band_pass(source.pixels, 1, 6), transform, target_size, borderValue=(np.nan,))
    overlap = np.isfinite(aligned)
    if overlap.mean() < _MIN_OVERLAP_FRACTION:
        return False
    # Correlating signs weights all pixels equally; bright annotations would otherwise dominate.
    source_signs, target_signs = np.sign(aligned[overlap]), np.sign(apply_band_pass(target.pixels, 1, 6)[overlap])
    return float(_normalize_vector(source_signs) @ _normalize_vector(target_signs)) > _MIN_TEXTURE_CORRELATION


def _match_descriptors(source: FloatArray, target: FloatArray) -> tuple[IndexArray, IndexArray]:
    """Return the source and target indices of the matches that pass Lowe's ratio test.

    One matrix product is several times faster than OpenCV's brute-force matcher.
    """
    squared_distances = np.square(source).sum(axis=1)[:, None] + np.square(target).sum(axis=1) - 2 * source @ target.T
    nearest_indices, nearest_distances = squared_distances.argmin(axis=1), np.sqrt(squared_distances.min(axis=1))
    squared_distances[np.arange(len(source)), nearest_indices] = np.inf
    matched = np.flatnonzero(nearest_distances < _MAX_DISTANCE_RATIO * np.sqrt(squared_distances.min(axis=1)))
    return matched, nearest_indices[matched]


def _get_crop_slices(length: int) -> list[slice]:
    """Return the full slice of an axis of ``length``, then its leading, trailing and centered crops."""
    margin = int(length * (1 - _CROP_FRACTION))
    return [slice(None), slice(length - margin), slice(margin, None), slice(margin // 2, margin // 2 + length - margin)]


def _normalize_vector(values: FloatArray) -> FloatArray:
    """Flatten ``values`` to zero mean and unit length. Constant input gives the zero vector."""
    centered = values.ravel() - values.mean()
    return centered / max(float(np.linalg.norm(centered)), 1e-3)
