from functools import partial

import torch
from monai.transforms import Compose, Lambdad, MedianSmoothd

from sonolesion import Predictor
from sonolesion.bundle.fingerprint import compute_fingerprint


def test_the_fingerprint_depends_on_every_argument():
    components = [
        *(Compose([MedianSmoothd("image", radius=radius)]) for radius in (1, 2)),
        *(Lambdad("image", function) for function in (lambda x: x + 1, lambda x: x + 2, torch.sin, torch.cos)),
        *(partial(torch.clamp, min=minimum) for minimum in (0, 1)),
        *(torch.tensor(threshold) for threshold in (0.5, 0.6)),
    ]
    assert len(set(map(compute_fingerprint, components))) == len(components)


def test_only_a_setting_that_changes_the_result_changes_the_fingerprint(trained_run):
    def get_fingerprint(**settings):
        return Predictor(checkpoint=trained_run, **settings).pipeline.fingerprint

    assert get_fingerprint() == get_fingerprint(batch_size=2, formats="sr")
    assert len({get_fingerprint(), get_fingerprint(threshold=0.9), get_fingerprint(image_size=48)}) == 3
