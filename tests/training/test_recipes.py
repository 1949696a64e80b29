import torch

from sonolesion.training.recipes import RandGammaGaind, build_scanner_augmentation


def test_gamma_and_gain_cover_their_ranges():
    transform, item = RandGammaGaind().set_random_state(0), {"image": torch.tensor([[[-1e-7, 0.5, 1]]])}
    black, gray, gains = torch.cat([transform(item)["image"][0] for _ in range(500)]).T
    gammas = -(gray / gains).log2()
    assert black.abs().max() < 1e-6
    torch.testing.assert_close(torch.stack(gains.aminmax()), torch.tensor([0.75, 1.25]), atol=0.01, rtol=0)
    torch.testing.assert_close(torch.stack(gammas.aminmax()), torch.tensor([0.7, 1.4]), atol=0.01, rtol=0)


def test_disabled_augmentation_is_the_identity():
    image = torch.rand(1, 8, 8)
    assert build_scanner_augmentation(enabled=False)({"image": image})["image"] is image
