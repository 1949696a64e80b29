import numpy as np
import torch

from tests.datasets.builders import make_images, write_paired_dataset
from tests.helpers import SMALL, make_box_mask, run_bundle, save_image


def test_training_on_a_selected_label_equals_training_on_its_binary_masks(tmp_path):
    images = make_images(6, (96, 128))
    binary, multi_label = (write_paired_dataset(tmp_path / name / "data", images) for name in ("binary", "multi"))
    for name in images:
        gland = make_box_mask(box=(80, 60, 110, 90))
        save_image(multi_label / f"masks/{name}.png", make_box_mask() * np.uint8(2) + gland)

    def train_weights(name, data, **settings):
        run_bundle("training", dataset_dir=data, output_dir=tmp_path / name, **SMALL, **settings)
        state = torch.load(tmp_path / name / "model.pt")
        return torch.cat([tensor.flatten().float() for tensor in state.values()])

    expected = train_weights("reference", binary)
    assert torch.equal(train_weights("lesion", multi_label, mask_labels=2), expected)
    assert not torch.equal(train_weights("gland", multi_label, mask_labels=1), expected)
