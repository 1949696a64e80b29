from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sonolesion.datasets.phantoms import Mass, simulate_phantom
from sonolesion.findings.descriptors.classifier import MIN_LESION_SIDE, compute_features, describe_lesion, load_models
from sonolesion.findings.descriptors.lexicon import Descriptors
from sonolesion.findings.lesions import Lesion, find_components
from sonolesion.scans.regions import Box, Region

OVAL_MASS = Mass((20, 11), (7, 4), 0.1)
LOBULATED_MASS = Mass((20, 12), (4.5, 6), 0.2, malignant=True)


def simulate_mass(mass, spacing_mm=(0.1, 0.1)):
    phantom = simulate_phantom(np.random.default_rng(0), mass, spacing_mm=spacing_mm)
    return phantom.image, phantom.mask


def build_arguments(image, mask, *, skin_at_bottom=False, **attributes):
    box, component = max(find_components(mask), key=lambda component: component[1].sum())
    lesion = Lesion(0, box, 0.9, mask=component, **{"malignancy": 0.3} | attributes)
    return lesion, image, [Region(Box(0, 0, *image.shape[::-1]), skin_at_bottom=skin_at_bottom)]


def describe_mask(image, mask, **options):
    return describe_lesion(*build_arguments(image, mask, **options))


@pytest.mark.parametrize(
    ("mass", "expected"),
    [
        (OVAL_MASS, ("oval", "parallel")),
        (Mass((20, 12), (4, 7)), ("oval", "not_parallel")),
        (Mass((20, 12), (5.2, 5)), ("round", "parallel")),
        (LOBULATED_MASS, ("irregular", "not_parallel")),
    ],
)
def test_shape_and_orientation_follow_the_mask_at_equal_malignancy(mass, expected):
    descriptors = describe_mask(*simulate_mass(mass))
    assert (descriptors.shape, descriptors.orientation) == expected


def test_a_margin_is_circumscribed_only_if_the_image_has_an_edge_there():
    image, mask = simulate_mass(OVAL_MASS)
    tissue, _ = simulate_mass(None)
    faded_image = (tissue * (1 - 0.6 * cv2.GaussianBlur(mask.astype(float), (0, 0), 25))).astype(np.uint8)
    assert describe_mask(image, mask).margin == "circumscribed"
    assert describe_mask(faded_image, mask).margin == "not_circumscribed"


@pytest.mark.parametrize(("gain", "expected"), [(0.25, "shadowing"), (1, "none"), (2, "enhancement")])
def test_posterior_features_follow_the_gain_behind_the_lesion(gain, expected):
    (image, _), (_, mask) = simulate_mass(None), simulate_mass(OVAL_MASS)
    gains = np.where(mask, 0.5, np.where(mask.cumsum(axis=0) > 0, gain, 1))
    image = (image * cv2.GaussianBlur(gains, (0, 0), 3)).clip(0, 255).astype(np.uint8)
    assert describe_mask(image, mask).posterior_features == expected


@pytest.mark.parametrize("mass", [OVAL_MASS, LOBULATED_MASS])
def test_display_orientation_resolution_and_pixel_aspect_change_no_descriptor(mass):
    image, mask = simulate_mass(mass)
    expected = describe_mask(image, mask)
    assert None not in expected.to_json().values()
    assert describe_mask(image[:, ::-1], mask[:, ::-1]) == expected
    assert describe_mask(image[::-1], mask[::-1], skin_at_bottom=True) == expected
    assert describe_mask(*(array.repeat(3, 0).repeat(3, 1) for array in (image, mask))) == expected
    stretched = [array.repeat(2, 0) for array in (image, mask)]
    assert describe_mask(*stretched, spacing_mm=(0.1, 0.05)) == describe_mask(*stretched, pixel_aspect=0.5) == expected


def test_pixels_outside_the_lesions_region_change_no_feature():
    lesion, image, regions = build_arguments(*simulate_mass(Mass((8, 22), (6, 4))))
    screen = np.pad(image, ((0, 80), (400, 0)), constant_values=255)
    split_screen = [Region(Box(0, 0, 400, 400)), Region(regions[0].box.translate(400, 0))]
    features = compute_features(replace(lesion, box=lesion.box.translate(400, 0)), screen, split_screen)
    assert features == compute_features(lesion, image, regions)
    assert {name for model in load_models().values() for name in model.weights} == features.keys()


def test_a_descriptor_without_its_inputs_is_none():
    image, mask = simulate_mass(OVAL_MASS)
    lesion, _, regions = build_arguments(image, mask)
    expected = describe_lesion(lesion, image, regions)
    assert describe_mask(image, mask, malignancy=None) == replace(expected, shape=None, margin=None)
    assert describe_lesion(replace(lesion, mask=None), image, regions) == Descriptors(orientation="parallel")
    assert describe_mask(image[::8, ::8], mask[::8, ::8]) == Descriptors(orientation="parallel")
    for crop in (np.s_[: lesion.box.y1], np.s_[:, lesion.box.x0 : lesion.box.x1]):
        descriptors = describe_mask(image[crop], mask[crop])
        assert (descriptors.shape, descriptors.posterior_features) == ("oval", None)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(MIN_LESION_SIDE, 900), st.integers(MIN_LESION_SIDE, 900), st.data())
@pytest.mark.filterwarnings("error")
def test_any_mask_on_any_image_gives_finite_features(seed, width, height, data):
    generator = np.random.default_rng(seed)
    mask = np.zeros((height, width), np.uint8)
    vertices = [(0, 0), *generator.integers((width, height), size=(data.draw(st.integers(0, 5)), 2))]
    cv2.polylines(
        mask, [np.array([*vertices, (width - 1, height - 1)])], False, 1, data.draw(st.sampled_from([1, 9, 999]))
    )
    mask = np.pad(mask > 0, data.draw(st.sampled_from([0, 3, 40])))
    image = generator.integers(data.draw(st.sampled_from([1, 256])), size=mask.shape, dtype=np.uint8)
    features = compute_features(*build_arguments(image, mask, malignancy=data.draw(st.sampled_from([0.0, 1.0]))))
    assert features
    assert np.isfinite(list(features.values())).all()
