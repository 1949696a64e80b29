import doctest
import importlib
import pickle
import pkgutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.apps.detection.transforms.array import BoxToMask
from monai.data import MetaTensor
from monai.transforms import Compose, Invertd
from PIL import Image

from sonolesion import networks, transforms
from sonolesion.transforms import (
    CLAHE,
    AnisotropicDiffusion,
    MaskToBoundary,
    MaskToBoxes,
    RandZeroPadScale,
    RandZeroPadScaled,
    SegmentationEnhanced,
    SmoothResize,
    SmoothResized,
    ZeroPadScale,
    ZeroPadScaled,
)
from tests.helpers import make_box_mask, make_texture

IMAGE = torch.from_numpy(make_texture()[None] / np.float32(255))
MASK = torch.from_numpy(make_box_mask()[None]).float()


@pytest.mark.parametrize("package", [transforms, networks])
def test_the_examples_in_docstrings_run(package):
    modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("CLAHE", {"clip_limit": 3}),
        ("AnisotropicDiffusion", {"iterations": 2}),
        ("MaskToBoundary", {}),
        ("MaskToBoxes", {}),
        ("SmoothResize", {"size": 20}),
        ("ZeroPadScale", {"scale": 0.7}),
    ],
)
def test_both_forms_agree_on_arrays_and_tensors_and_do_not_modify_the_input(name, settings):
    image = IMAGE * MASK
    expected = getattr(transforms, name)(**settings)(image.numpy().copy())
    dictionary_transform = pickle.loads(
        pickle.dumps(getattr(transforms, f"{name}d")(["a", "b"], allow_missing_keys=True, **settings))
    )
    data = {"a": MetaTensor(image.clone(), meta={"note": 1}), "other": 2}
    result = Compose([dictionary_transform])(data)
    assert torch.equal(result["a"], expected)
    assert torch.equal(data["a"], image)
    assert not data["a"].applied_operations
    assert result["other"] == 2
    assert name == "MaskToBoxes" or result["a"].meta["note"] == 1


def test_resizing_agrees_with_pillow_and_updates_the_affine():
    resized = SmoothResize(size=(24, 64))(MetaTensor(IMAGE))
    expected = Image.fromarray(IMAGE[0].numpy()).resize((64, 24), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(resized[0], expected, atol=1e-5)
    assert resized.affine[:2].tolist() == [[4, 0, 0, 1.5], [0, 2, 0, 0.5]]


def test_nearest_neighbor_resizing_agrees_with_pillow():
    image = IMAGE[..., :127]  # an odd width, so that no output pixel is equidistant from two input pixels
    expected = Image.fromarray(image[0].numpy()).resize((40, 32), Image.Resampling.NEAREST)
    np.testing.assert_array_equal(SmoothResize(size=(32, 40), mode="nearest")(image)[0], expected)


@pytest.mark.parametrize("nearest_interp", [True, False])
def test_invertd_restores_size_and_affine_through_a_pipeline(nearest_interp):
    source = MetaTensor(MASK, affine=torch.diag(torch.tensor([0.2, 0.1, 1, 1])))
    pipeline = Compose(
        [
            SmoothResized(["image", "label"], size=(192, 128), allow_missing_keys=True),
            transforms.CLAHEd("image"),
            ZeroPadScaled("image", scale=0.5),
        ]
    )
    data = pipeline({"image": source})
    data["pred"] = (data["image"] > 0.5).float()
    restored = Invertd("pred", pipeline, "image", nearest_interp=nearest_interp)(data)["pred"]
    assert torch.equal(restored.round(), MASK)
    assert (len(restored.unique()) == 2) == nearest_interp
    torch.testing.assert_close(restored.affine, source.affine)
    assert restored.applied_operations == source.applied_operations == []


@given(st.floats(0.5, 1), st.integers(20, 70), st.integers(20, 70))
def test_zero_pad_scaling_inverts(scale, rows, columns):
    ramp = (torch.linspace(0, 1, rows)[:, None] + torch.linspace(0, 1, columns))[None]
    transform = ZeroPadScale(scale=scale)
    downscaled = transform(ramp + 1)
    assert downscaled.shape == ramp.shape
    assert (downscaled > 0).sum() == round(rows * scale) * round(columns * scale)
    restored = transform.inverse(downscaled)
    torch.testing.assert_close(restored.as_tensor()[:, 3:-3, 3:-3], (ramp + 1)[:, 3:-3, 3:-3], atol=0.01, rtol=0)
    assert not restored.applied_operations


@pytest.mark.parametrize(
    "scaling", [ZeroPadScaled("image", scale=0.5), RandZeroPadScaled("image", scales=[0.5], prob=1)]
)
def test_invertd_inverts_zero_pad_scaling(scaling):
    pipeline = Compose([scaling])
    data = pipeline({"image": MASK})
    data["pred"] = (data["image"] > 0.5).float()
    assert torch.equal(Invertd("pred", pipeline, "image")(data)["pred"], MASK)


def test_random_scaling_is_seeded_samples_six_scales_and_shares_the_scale_between_keys():
    def sample_areas():
        transform = RandZeroPadScaled(["image", "label"], mode=["bilinear", "nearest-exact"]).set_random_state(0)
        results = [transform({"image": torch.ones(1, 10, 10), "label": torch.ones(1, 10, 10)}) for _ in range(60)]
        assert all(torch.allclose(result["image"], result["label"]) for result in results)
        return [int(result["label"].sum()) for result in results]

    assert set(sample_areas()) == {100, 81, 64, 49, 36, 25}
    assert sample_areas() == sample_areas()
    assert RandZeroPadScale(scales=[0.5], prob=1)(torch.ones(1, 10, 10)).sum() == 25


def test_clahe_raises_contrast_within_its_limit_and_rejects_out_of_range_input():
    low_contrast = 0.4 + IMAGE / 5
    low_limit_std, high_limit_std = (CLAHE(clip_limit=limit, tiles=2)(low_contrast).std() for limit in (2, 8))
    assert 1.5 * low_contrast.std() < low_limit_std < high_limit_std
    torch.testing.assert_close(CLAHE(white=255)(IMAGE * 255), CLAHE()(IMAGE) * 255)
    with pytest.raises(ValueError, match="outside 0 to white=1"):
        CLAHE()(IMAGE * 255)


def test_diffusion_follows_its_formula():
    image = IMAGE[0].numpy().astype(float)
    for _ in range(3):
        padded = np.pad(image, 1, mode="edge")
        differences = np.stack([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]) - image
        image = image + 0.8 / 4 * (np.exp(-((differences / 0.05) ** 2)) * differences).sum(axis=0)
    np.testing.assert_allclose(
        AnisotropicDiffusion(iterations=3, threshold=0.05, strength=0.8)(IMAGE)[0], image, atol=1e-5
    )


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))],
)
def test_diffusion_reduces_noise_preserves_edges_and_supports_batches(device):
    noisy = MASK + 0.03 * torch.randn(4, 1, 96, 128, generator=torch.Generator().manual_seed(0))
    smoothed = AnisotropicDiffusion()(noisy.to(device))
    assert smoothed.device.type == device
    assert (smoothed.cpu() - MASK).std() < 0.01
    torch.testing.assert_close(smoothed[2].cpu(), AnisotropicDiffusion()(noisy[2]))


def test_enhancement_attenuates_only_the_background():
    result = SegmentationEnhanced("image", mask_key="pred")({"image": IMAGE, "pred": MASK})["image"]
    torch.testing.assert_close(result.as_tensor(), IMAGE * (0.6 + 0.4 * MASK))


def test_a_boundary_is_a_thin_closed_line_on_the_edge():
    edge = MaskToBoundary()(MASK)[0].numpy() > 0
    assert not (edge & ~(make_box_mask(box=(29, 19, 61, 51)) ^ make_box_mask(box=(31, 21, 59, 49)))).any()
    assert edge.sum() == pytest.approx(120, abs=6)
    assert not MaskToBoundary()(torch.ones(1, 8, 8)).any()


def test_each_component_above_the_minimum_area_has_a_box():
    small_component = make_box_mask(box=(0, 0, 2, 2))
    mask = make_box_mask() | make_box_mask(box=(70, 60, 100, 90)) | small_component
    assert MaskToBoxes()(mask[None]).tolist() == [[30, 20, 60, 50], [70, 60, 100, 90]]
    assert MaskToBoxes()(small_component[None]).tolist() == [[0, 0, 2, 2]]
    assert MaskToBoxes()(torch.zeros(1, 8, 8)).shape == (0, 4)


@pytest.mark.parametrize(
    "transform",
    [CLAHE(), AnisotropicDiffusion(), MaskToBoundary(), MaskToBoxes(), SmoothResize(size=8), ZeroPadScale()],
)
def test_a_single_slice_volume_is_rejected(transform):
    with pytest.raises(ValueError, match=r"shape \(1, 96, 128, 1\)"):
        transform(IMAGE[..., None])


@pytest.mark.parametrize(
    ("image", "mask"), [((1, 8, 8), (2, 8, 8)), ((4, 1, 8, 8), (4, 8, 8)), ((1, 8, 8), (1, 1, 8, 8))]
)
def test_a_mask_never_changes_the_shape_of_the_image_that_it_enhances(image, mask):
    with pytest.raises(ValueError, match="does not match"):
        SegmentationEnhanced("image", mask_key="mask")({"image": torch.ones(image), "mask": torch.ones(mask)})


def test_monai_box_to_mask_restores_the_mask():
    restored = BoxToMask(bg_label=0)(MaskToBoxes(rows_first=True)(MASK), torch.tensor([1]), MASK.shape[1:])
    assert torch.equal(torch.as_tensor(restored).float(), MASK)


def test_zero_pad_scaling_preserves_world_coordinates():
    def compute_centroid(mask):
        return mask.affine[:2] @ torch.tensor([*mask[0].as_tensor().nonzero().double().mean(dim=0), 0, 1])

    mask = MetaTensor(MASK, affine=torch.diag(torch.tensor([0.2, 0.1, 1, 1])))
    scaler = ZeroPadScale(scale=0.5, mode="nearest-exact")
    downscaled = scaler(mask)
    assert downscaled.affine.diagonal()[:2].tolist() == pytest.approx([0.4, 0.2])
    torch.testing.assert_close(compute_centroid(downscaled), compute_centroid(mask))
    torch.testing.assert_close(scaler.inverse(downscaled).affine, mask.affine)
    assert mask.affine[0, 0] == pytest.approx(0.2)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_half_covered_pixel_of_a_resized_mask_is_lesion(mode):
    mask = torch.zeros(1, 8, 64)
    mask[..., 20:44] = 1  # each edge bisects an output pixel
    assert SmoothResize(size=8, mode=mode, binary=True)(mask)[0, 4].tolist() == [0, 0, 1, 1, 1, 1, 0, 0]
