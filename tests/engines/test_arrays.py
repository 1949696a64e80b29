"""The array forms of the pipeline give the values of the tensor forms that training uses."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from monai.transforms import MedianSmooth

from sonolesion.engines import MedianFilterd
from sonolesion.engines.grids import draw_gaussians
from sonolesion.engines.postprocessing.lesions import restore_probability_map
from sonolesion.engines.prompt_maps import AddPromptChannelsd
from sonolesion.findings.prompts import Prompts
from sonolesion.scans.views import View
from sonolesion.transforms.arrays import resize_array

SHAPES = st.tuples(st.integers(2, 90), st.integers(2, 90))


def make_maps(shape):
    return np.random.default_rng(0).random((2, *shape), np.float32)


@given(SHAPES, SHAPES, st.sampled_from(["bilinear", "bicubic"]))
def test_resizing_equals_pytorchs_antialiased_interpolation(shape, size, mode):
    maps = make_maps(shape)
    expected = F.interpolate(torch.from_numpy(maps)[None], size, mode=mode, antialias=True)[0].numpy()
    np.testing.assert_allclose(resize_array(maps, size, mode), expected.clip(maps.min(), maps.max()), atol=2e-5)


@given(SHAPES, SHAPES)
def test_a_restored_map_equals_pytorchs_bilinear_interpolation(shape, source_shape):
    maps = make_maps(shape)
    expected = F.interpolate(torch.from_numpy(maps)[None], source_shape, mode="bilinear")[0, 0].numpy()
    np.testing.assert_allclose(restore_probability_map(maps[0], View.from_shape(source_shape)), expected, atol=2e-5)


def test_the_median_filter_equals_monais():
    maps = make_maps((20, 30))
    assert np.array_equal(MedianFilterd()({"image": maps})["image"], MedianSmooth(radius=1)(maps))


def test_a_point_prompt_has_the_gaussian_of_training():
    item = {"image": make_maps((64, 64))[:1], "view": View.from_shape((100, 200)), "prompts": Prompts(((149, 24),))}
    expected = draw_gaussians(torch.tensor([[[[149.5 / 100 - 1]]]]), torch.tensor([[[[24.5 / 50 - 1]]]]), 64)
    assert AddPromptChannelsd()(item)["image"][1] == pytest.approx(expected[0, 0].numpy(), abs=1e-5)
