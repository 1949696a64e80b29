"""Named features of a patch: the mask's geometry, the edge's gradients, and the gray levels behind the lesion.

Lengths are in patch pixels. A ratio is given as its logarithm, so that a linear model suits it.
"""

import math
from statistics import fmean

import cv2
import numpy as np
from numpy.typing import NDArray

from .patch import FloatImage, Patch, blur_image

type Features = dict[str, float]

_EDGE_HALF_WIDTH, _SURROUND_WIDTH = 3.5, 14
_POSTERIOR_DEPTHS = {"near": (2, 14), "middle": (14, 36), "far": (36, 64)}
_BLACK_LEVEL = 0.04  # added to gray levels before their logarithm
_EPSILON = 1e-4


def compute_geometry_features(patch: Patch) -> Features:
    """Return the mask's elongation, and how far its contour departs from its convex hull and from an ellipse."""
    contour = max(cv2.findContours(patch.mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
    hull = cv2.convexHull(contour)
    moments = cv2.moments(patch.mask, binaryImage=True)
    area = moments["m00"]
    covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / area
    covariance += np.eye(2) / 12  # the variance within a pixel
    variances, axes = np.linalg.eigh(covariance)
    # Whitening maps an ellipse to the unit circle, so the harmonics of the radius measure lobules and angles alone.
    whitened = (contour[:, 0] - np.array([moments["m10"], moments["m01"]]) / area) @ axes / (2 * np.sqrt(variances))
    harmonics = np.abs(np.fft.rfft(np.hypot(*whitened.T))) / len(contour)
    return {
        "height_to_width": math.log(covariance[1, 1] / covariance[0, 0]) / 2,
        "elongation": math.log(variances[1] / variances[0]) / 2,
        "concave_area": math.log(1.005 - cv2.contourArea(contour) / (cv2.contourArea(hull) + _EPSILON)),
        "excess_perimeter": math.log(0.01 + cv2.arcLength(contour, True) / (cv2.arcLength(hull, True) + _EPSILON) - 1),
        "ellipse_misfit": math.log(0.002 + max(1 - area / (4 * math.pi * math.sqrt(variances.prod())), 0)),
        "lobulation": math.log(_EPSILON + np.linalg.norm(harmonics[5:9])),
        "microlobulation": math.log(_EPSILON + np.linalg.norm(harmonics[9:20])),
    }


def compute_edge_features(patch: Patch) -> Features:
    """Return how sharp the lesion's edge is, and how well the gradients around it follow the contour's normal."""
    outside, inside = (cv2.distanceTransform(mask, cv2.DIST_L2, 3) for mask in (1 - patch.mask, patch.mask))
    distance = np.asarray(outside - inside)
    is_near = distance < _SURROUND_WIDTH
    distance, gray_deviation = distance[is_near], float(patch.image[is_near].std()) + 0.01
    normal = -_compute_gradient(patch.soft_mask, 3)[is_near]
    normal /= np.abs(normal) + 1e-12
    gradient = _compute_gradient(patch.image, 1.2)[is_near] / gray_deviation
    magnitude, outward = np.abs(gradient), (gradient * normal.conj()).real
    is_edge, is_surround = np.abs(distance) < _EDGE_HALF_WIDTH, (distance > 3) & (distance < 12)
    edge_magnitude = _compute_mean(magnitude, is_edge) + _EPSILON
    surround_magnitude = _compute_mean(magnitude, is_surround) + _EPSILON
    features = {
        "polarity": _compute_mean(outward, is_edge) / edge_magnitude,
        "alignment": _compute_mean(np.abs(outward), is_edge) / edge_magnitude,
        "surround_alignment": _compute_mean(np.abs(outward), is_surround) / surround_magnitude,
        "halo": _compute_mean(outward, is_surround & (distance < 8)) / surround_magnitude,
        "gradient_to_surround": math.log(edge_magnitude / surround_magnitude),
        "gradient_to_interior": math.log(edge_magnitude / (_compute_mean(magnitude, distance < -3) + 0.005)),
    }
    sectors = {"anterior": normal.imag < -0.6, "posterior": normal.imag > 0.6, "lateral": np.abs(normal.imag) <= 0.6}
    for name, is_in_sector in sectors.items():
        features[f"{name}_contrast"] = _compute_mean(outward, is_edge & is_in_sector)
        features[f"{name}_sharpness"] = _compute_mean(np.abs(outward), is_edge & is_in_sector)
    return features


def compute_posterior_features(patch: Patch) -> Features:
    """Return the gray level behind the lesion relative to the tissue beside it, in three depth ranges.

    The result is empty if the patch has no tissue behind the lesion, or none beside it.
    """
    x0, _, width, _ = cv2.boundingRect(patch.mask)
    rows, columns = np.arange(patch.mask.shape[0])[:, None], np.arange(patch.mask.shape[1])
    is_central = np.abs(columns + 0.5 - x0 - width / 2) <= max(width / 3, 0.5)
    bottom_rows = (patch.mask * rows).max(axis=0)[is_central]
    central_image, depth, mean_depth = patch.image[:, is_central], rows - bottom_rows, rows[:, 0] - bottom_rows.mean()
    sides = [side for side in (patch.image[:, : max(x0 - 2, 0)], patch.image[:, x0 + width + 2 :]) if side.size]
    if not sides or mean_depth[-1] < 2 * _POSTERIOR_DEPTHS["near"][0] + 2:
        return {}
    features: Features = {}
    gains = []
    for name, (start, stop) in _POSTERIOR_DEPTHS.items():
        is_in_range = (mean_depth > start) & (mean_depth <= stop)
        if is_in_range.any():  # otherwise the tissue has ended, and the previous range's levels are repeated
            level = math.log(_BLACK_LEVEL + _compute_mean(central_image, (depth > start) & (depth <= stop)))
            side_levels = [math.log(_BLACK_LEVEL + side[is_in_range].mean()) for side in sides]
        features[f"{name}_level"] = level
        features[f"{name}_to_brighter_side"] = level - max(side_levels)
        features[f"{name}_to_darker_side"] = level - min(side_levels)
        gains.append(level - fmean(side_levels))
    return features | {"gain": fmean(gains[:2])}


def _compute_gradient(image: FloatImage, sigma: float) -> NDArray[np.complex64]:
    """Return the gradient of the blurred ``image`` as ``x + iy``."""
    blurred = blur_image(image, sigma)
    return np.asarray(cv2.Sobel(blurred, -1, 1, 0) + 1j * cv2.Sobel(blurred, -1, 0, 1), np.complex64) / 8


def _compute_mean(values: FloatImage, selection: NDArray[np.bool_]) -> float:
    """Return the mean of the selected ``values``, or 0 if there are none."""
    return float(values[selection].sum()) / max(int(np.count_nonzero(selection)), 1)
