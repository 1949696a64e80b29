"""Simulate B-mode tissue: random scatterers, convolved with the point spread function, then log-compressed."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import pdist

from ...scans.grayscale import GrayscaleImage
from ...scans.masks import Mask
from ...scans.regions import Spacing

WIDTH_MM, DEPTH_MM = 40.0, 32.0
_PSF_SIGMA_MM = (0.07, 0.2)  # axial and lateral standard deviations of the point spread function
_DYNAMIC_RANGE_DB = 50
_COMPOUNDED_FRAME_COUNT = 4  # compounding reduces speckle


@dataclass(frozen=True)
class Mass:
    """A hypoechoic ellipse, in mm from the top left of the tissue. A malignant one is lobulated and has a shadow."""

    center: tuple[float, float]
    radii: tuple[float, float]
    tilt: float = 0.0
    malignant: bool = False

    @classmethod
    def create_random(cls, generator: np.random.Generator, *, malignant: bool) -> Mass:
        width = generator.uniform(4, 6.5) if malignant else generator.uniform(4, 8)
        height = width * (generator.uniform(0.9, 1.15) if malignant else generator.uniform(0.55, 0.75))
        center = (generator.uniform(12, WIDTH_MM - 12), generator.uniform(height + 5, 17))
        return cls(center, (width, height), generator.uniform(-0.35, 0.35), malignant)

    def _compute_radius(self, angle: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the normalized radius of the boundary at ``angle``, which is 1 for an ellipse."""
        return 1 + self.malignant * (0.11 * np.sin(5 * angle) + 0.06 * np.cos(8 * angle))

    @property
    def _boundary_points(self) -> NDArray[np.float64]:
        angle = np.linspace(0, 2 * np.pi, 720, endpoint=False)
        return self._compute_radius(angle)[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1) * self.radii

    @property
    def longest_diameter_mm(self) -> float:
        return float(pdist(self._boundary_points).max())

    @property
    def area_mm2(self) -> float:
        return float(cv2.contourArea(self._boundary_points.astype(np.float32)))

    def contains_points(self, x: NDArray[np.float64], y: NDArray[np.float64]) -> Mask:
        rotated = ((x - self.center[0]) + 1j * (y - self.center[1])) * np.exp(-1j * self.tilt)
        normalized = rotated.real / self.radii[0] + 1j * rotated.imag / self.radii[1]
        return np.abs(normalized) <= self._compute_radius(np.angle(normalized))


@dataclass(frozen=True)
class Phantom:
    """Simulated tissue and the mask of its masses, both ``(rows, columns)``."""

    image: GrayscaleImage
    mask: Mask
    spacing_mm: Spacing


def simulate_phantom(
    generator: np.random.Generator, masses: Mass | Sequence[Mass] | None, *, spacing_mm: Spacing = (0.1, 0.1)
) -> Phantom:
    """Simulate skin, fat and glandular tissue that contain ``masses``, in a field of view of 40 by 32 mm."""
    spacing = np.array(spacing_mm[::-1])
    shape = round(DEPTH_MM / spacing[0]), round(WIDTH_MM / spacing[1])
    y, x = (np.indices(shape) + 0.5) * spacing[:, None, None]

    def sample_smooth_noise(depth_mm: float, width_mm: float) -> NDArray[np.float64]:
        noise = generator.normal(size=(round(DEPTH_MM / depth_mm) + 1, round(WIDTH_MM / width_mm) + 1))
        return np.asarray(cv2.resize(noise, shape[::-1], interpolation=cv2.INTER_CUBIC), np.float64)

    depth = y + 0.7 * sample_smooth_noise(10, 9) * np.minimum(y / 6, 1)
    decibels = np.interp(depth, [0, 1.3, 2, 5, 8, 20, 25, DEPTH_MM], [-12, -14, -24, -25, -19, -21, -28, -35])
    decibels += (
        1.8 * sample_smooth_noise(0.9, 3.5)
        + 1.2 * sample_smooth_noise(2.5, 5)
        + 7 * np.maximum(sample_smooth_noise(0.6, 6) - 1, 0)
    )
    mask = np.zeros(shape, bool)
    for mass in [masses] if isinstance(masses, Mass) else masses or []:
        mass_mask = mass.contains_points(x, y)
        mask |= mass_mask
        path_length_mm = np.cumsum(mass_mask, axis=0) * spacing[0]  # path length of the beam inside the mass
        decibels += gaussian_filter(path_length_mm, 0.5 / spacing) * (-0.3 if mass.malignant else 0.5)
        mass_weight = gaussian_filter(mass_mask.astype(float), 0.15 / spacing)
        decibels = decibels * (1 - mass_weight) + mass_weight * (
            (-38 if mass.malignant else -42) + sample_smooth_noise(1, 2)
        )
    psf_sigma = (0, *(np.array(_PSF_SIGMA_MM) / spacing))
    power = np.mean(
        gaussian_filter(generator.normal(size=(2 * _COMPOUNDED_FRAME_COUNT, *shape)), psf_sigma) ** 2, axis=0
    )
    level = 1 + (decibels + 10 * np.log10(power / power.mean())) / _DYNAMIC_RANGE_DB
    return Phantom(np.rint(255 * level.clip(0, 1) ** 1.2).astype(np.uint8), mask, spacing_mm)
