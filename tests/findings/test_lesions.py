from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sonolesion.datasets.phantoms import Mass, simulate_phantom
from sonolesion.engines import FindLesionsd
from sonolesion.findings.lesions import Lesion, find_components
from sonolesion.scans.regions import Box, Region
from sonolesion.scans.views import View
from tests.helpers import make_box_mask


def make_lesion(mask, spacing):
    ((box, component),) = find_components(mask)
    return Lesion(0, box, 1.0, mask=component, spacing_mm=spacing)


def test_a_line_of_pixels_measures_its_length_along_either_axis():
    line = make_box_mask(box=(5, 7, 15, 8))
    assert make_lesion(line, (0.1, 0.3)).to_json() == {
        "id": 0,
        "frame": 0,
        "box": [5, 7, 15, 8],
        "confidence": 1.0,
        "malignancy": None,
        "risk_category": None,
        "longest_diameter_mm": 1.0,
        "perpendicular_diameter_mm": 0.3,
        "area_mm2": 0.3,
        "depth_mm": 2.1,
        "taller_than_wide": False,
        "longest_diameter_px": 10,
        "perpendicular_diameter_px": 1,
        "area_px": 10,
        "descriptors": {"shape": None, "orientation": None, "margin": None, "posterior_features": None},
    }
    assert make_lesion(line.T, (0.1, 0.3)).longest_diameter_mm == pytest.approx(3.0)


def test_orientation_uses_millimeters_and_depth_starts_at_the_tissue_edge():
    wide_mask = make_box_mask(box=(30, 20, 60, 40))
    assert [make_lesion(wide_mask, spacing).taller_than_wide for spacing in (None, (0.1, 0.1), (0.1, 0.2))] == [0, 0, 1]
    assert replace(make_lesion(wide_mask, None), pixel_aspect=2).taller_than_wide
    assert replace(make_lesion(wide_mask, (0.1, 0.2)), tissue_top=5).depth_mm == pytest.approx(3)


@given(st.floats(2, 9), st.floats(0.3, 0.7), st.floats(0, 3.14), st.floats(0.05, 0.12), st.floats(0.05, 0.12))
def test_an_ellipse_measures_its_axes_at_any_tilt_and_pixel_size(radius, ratio, tilt, pixel_width, pixel_height):
    y, x = (np.indices((400, 400)) + 0.5) * np.array([pixel_height, pixel_width])[:, None, None]
    lesion = make_lesion(
        Mass((10, 10), (radius, radius * ratio), tilt).contains_points(x, y), (pixel_width, pixel_height)
    )
    assert lesion.longest_diameter_mm == pytest.approx(2 * radius, abs=0.2)
    assert lesion.perpendicular_diameter_mm == pytest.approx(2 * radius * ratio, abs=0.2)


def test_no_calibration_gives_no_millimeters():
    lesion = make_lesion(make_box_mask(), None)
    assert (lesion.longest_diameter_mm, lesion.area_mm2) == (None, None)


@pytest.mark.parametrize("spacing", [(0.1, 0.1), (0.06, 0.06), (0.08, 0.15)])
@pytest.mark.parametrize("malignant", [False, True])
def test_phantoms_measure_their_known_size(spacing, malignant):
    mass = Mass((20, 14), (7, 4), tilt=0.5, malignant=malignant)
    lesion = make_lesion(simulate_phantom(np.random.default_rng(0), mass, spacing_mm=spacing).mask, spacing)
    assert lesion.longest_diameter_mm == pytest.approx(mass.longest_diameter_mm if malignant else 14, abs=0.15)
    if not malignant:
        assert lesion.perpendicular_diameter_mm == pytest.approx(8, abs=0.2)
        assert lesion.depth_mm == pytest.approx(14 - np.hypot(7 * np.sin(0.5), 4 * np.cos(0.5)), abs=0.15)
    assert lesion.area_mm2 == pytest.approx(mass.area_mm2 if malignant else np.pi * 28, rel=0.01)


@given(st.integers(0, 40), st.integers(0, 40), st.integers(1, 4), st.integers(1, 4))
def test_a_prediction_is_mapped_to_source_coordinates(x, y, scale_x, scale_y):
    tissue = Box(x, y, x + 16 * scale_x, y + 16 * scale_y)
    pred = torch.from_numpy(make_box_mask((16, 16), (2, 8, 6, 14))[None]).float()
    result = FindLesionsd()({"pred": pred, "view": View(3, Region(tissue), (120, 110))})
    (lesion,) = result["lesions"]
    assert (lesion.frame, lesion.box) == (3, (x + 2 * scale_x, y + 8 * scale_y, x + 6 * scale_x, y + 14 * scale_y))
    assert result["pred"].shape == (1, 120, 110)
    assert result["pred"].sum() == result["pred"][0][lesion.box.slices].sum() == lesion.pixel_count


def test_lesions_are_sorted_by_confidence_and_filtered_by_min_area():
    pred = torch.zeros(1, 10, 10)
    pred[0, 1:4, 1:4], pred[0, 7, 7] = 0.7, 0.9
    item = {"pred": pred, "view": View(0, Region(Box(0, 0, 10, 10)), (10, 10))}
    assert [lesion.confidence for lesion in FindLesionsd()(item)["lesions"]] == pytest.approx([0.9, 0.7])
    result = FindLesionsd(min_area=0.02)(item)
    assert (len(result["lesions"]), result["pred"].sum()) == (1, 9)
