"""Transfer a map from a key frame of a cine to a nearby frame, along the optical flow between them."""

import cv2
import numpy as np

from ...transforms.arrays import Maps

_BLUR_FRACTION = 0.015  # of the image's side: the sigma that suppresses speckle and keeps a small lesion
_MAX_RESIDUAL = 0.06  # of the intensity range
_MIN_SIDE = 32  # the flow estimator needs several patches along each axis


def estimate_motion(key_image: Maps, image: Maps) -> Maps | None:
    """Return, for each pixel of the square ``image``, its ``(x, y)`` in ``key_image``. Intensities are from 0 to 1.

    Returns None if the motion does not explain the difference between the images, as when a lesion appears.
    """
    if len(image) < _MIN_SIDE:
        return None
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    gray_image, gray_key_image = (cv2.convertScaleAbs(pixels, alpha=255) for pixels in (image, key_image))
    positions = np.asarray(estimator.calc(gray_image, gray_key_image, np.empty(0)), np.float32)
    positions[..., 0] += np.arange(len(image))
    positions[..., 1] += np.arange(len(image))[:, None]
    residual = cv2.GaussianBlur(warp_maps(key_image[None], positions)[0] - image, (0, 0), _BLUR_FRACTION * len(image))
    return positions if np.abs(residual).max() <= _MAX_RESIDUAL else None


def warp_maps(maps: Maps, positions: Maps) -> Maps:
    """Interpolate ``maps`` of shape ``(C, S, S)`` at the ``positions`` from :func:`estimate_motion`."""
    x, y = cv2.split(positions)
    return np.stack([cv2.remap(plane, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for plane in maps])
