import pytest
import torch
from monai.transforms import Compose, Invertd

from sonolesion.engines import ScaleVotingInferer
from sonolesion.transforms import SmoothResized
from tests.helpers import make_box_mask, raises_user_error


def fuse_outputs(outputs, **settings):
    """Return the fused mask of ``outputs``, which holds six rows of logits with one column per pixel."""
    predictions = iter(torch.tensor(outputs).float()[:, None, None, None])
    inferer = ScaleVotingInferer(scales=[1.0] * 6, **settings)
    return (
        (inferer(torch.zeros(1, 1, 1, len(outputs[0])), lambda image: next(predictions)) > 0).flatten().int().tolist()
    )


@pytest.mark.parametrize(
    ("fusion", "expected"),
    [("or", [0, 1, 1, 1, 1, 1, 1]), ("dominant", [0, 0, 0, 0, 1, 1, 1]), ("and", [0, 0, 0, 0, 0, 0, 1])],
)
def test_pixel_n_has_n_votes(fusion, expected):
    """The magnitude of a logit does not affect the weight of its vote."""
    outputs = [[9 if pixel > output else -0.1 for pixel in range(7)] for output in range(6)]
    assert fuse_outputs(outputs, fusion=fusion) == expected


def test_a_single_positive_output_decides_the_vote_only_with_skip_empty():
    single_positive, all_negative = [[1, -1]] + [[-1, -1]] * 5, [[-1, -1]] * 6
    assert fuse_outputs(single_positive) == [0, 0]
    assert (
        fuse_outputs(single_positive, skip_empty=True)
        == fuse_outputs(single_positive, skip_empty=True, fusion="and")
        == [1, 0]
    )
    assert fuse_outputs(all_negative, skip_empty=True) == [0, 0]


def test_each_scale_is_inverted_before_the_vote():
    image, scales = torch.from_numpy(make_box_mask(box=(4, 6, 40, 40))[None, None]).float(), []

    def segment_batch(batch):
        scales.append(float(batch.sum() / image.sum()) ** 0.5)
        return batch - 0.5

    fused = ScaleVotingInferer(fusion="and")(image, segment_batch) > 0
    assert scales == pytest.approx([1, 0.9, 0.8, 0.7, 0.6, 0.5], abs=0.01)
    assert (fused != image.bool()).sum() < 0.03 * image.sum()


def test_a_detector_is_rejected():
    with raises_user_error("network output is a box table"):
        ScaleVotingInferer()(torch.zeros(1, 1, 8, 8), lambda image: torch.zeros(1, 10, 6))


def test_invertd_restores_the_output_to_the_source_size():
    preprocessing = Compose([SmoothResized("image", size=16)])
    image = preprocessing({"image": torch.rand(1, 30, 40)})["image"]
    data = {"image": image, "pred": ScaleVotingInferer()(image[None], torch.nn.Identity())[0]}
    assert Invertd("pred", preprocessing, orig_keys="image")(data)["pred"].shape == (1, 30, 40)
