import pytest
import torch

from sonolesion.networks import LesionViT


@torch.no_grad()
def test_zero_prompts_change_nothing_and_a_click_changes_the_lesion_logits():
    network, image = LesionViT(depth=2).eval(), torch.rand(1, 1, 56, 56)
    torch.nn.init.normal_(network.encoder_prompts.weight, std=0.1)
    inputs = torch.cat([image, torch.zeros(1, 3, 56, 56)], dim=1)
    torch.testing.assert_close(network(inputs), network(image))
    torch.testing.assert_close(network(image, with_organ=True)[:, :3], network(image))
    inputs[0, 1, 20:28, 20:28] = 1
    assert (network(inputs) - network(image))[0, 0].abs().max() > 0.01


@pytest.mark.integration
def test_the_encoder_output_matches_timm():
    import timm

    encoder, image = LesionViT(depth=4).encoder.eval(), torch.randn(1, 1, 224, 224)
    encoder.load_pretrained()
    timm_encoder = timm.create_model(encoder.encoder_name, pretrained=True, img_size=224).eval()
    options = {"indices": [3], "output_fmt": "NLC", "intermediates_only": True}
    (expected,) = timm_encoder.forward_intermediates(image.expand(-1, 3, -1, -1), **options)
    torch.testing.assert_close(encoder(image)[-1][:, 1:], expected, atol=1e-4, rtol=1e-4)
