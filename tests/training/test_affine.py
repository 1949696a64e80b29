import pytest
import torch
from monai.transforms import Affine

from sonolesion.training.affine import RandWarpd
from tests.helpers import make_box_mask

MASK = torch.from_numpy(make_box_mask(box=(50, 35, 80, 60))[None]).float()
ITEM = {"image": torch.cat([MASK, MASK / 2]), "label": MASK, "diagnosis": "benign"}


def compute_centroid(mask):
    return mask[0].nonzero().float().mean(dim=0)


@pytest.mark.parametrize("seed", range(5))
def test_channels_and_label_share_a_seeded_warp(seed):
    warp = RandWarpd(prob=1, max_rotation=0.3, max_shear=0.1, max_translation=(12, 20), scale_range=(0.75, 1.25))
    result = warp.set_random_state(seed)(ITEM)
    assert result["label"].unique().tolist() == [0, 1]
    assert not torch.equal(result["label"], MASK)
    assert (result["image"][:1].round() != result["label"]).sum() < 0.02 * MASK.sum()
    torch.testing.assert_close(result["image"][1], result["image"][0] / 2)
    assert torch.equal(warp.set_random_state(seed)(ITEM)["image"], result["image"])


def test_scaling_agrees_with_monai():
    expected, _ = Affine(scale_params=(0.8, 0.8), padding_mode="zeros")(ITEM["image"])
    result = RandWarpd(prob=1, scale_range=(0.8, 0.8))(ITEM)["image"]
    torch.testing.assert_close(result, expected.as_tensor(), atol=0.04, rtol=0)  # OpenCV quantizes to 1/32 pixel


def test_max_translation_is_in_rows_and_columns():
    warp = RandWarpd(prob=1, max_translation=(2, 20)).set_random_state(0)
    offsets = torch.stack([compute_centroid(warp(ITEM)["label"]) - compute_centroid(MASK) for _ in range(100)])
    assert offsets.abs().amax(dim=0).tolist() == [2, 20]
