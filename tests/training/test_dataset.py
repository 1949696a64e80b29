import pytest
import torch
from monai.transforms import Compose, RandGaussianNoised
from torch.utils.data import DataLoader

from sonolesion.engines.batches import collate_batch
from sonolesion.training.dataset import EpochSampler, TrainingDataset


def load_epochs(**loader_options):
    items = [{"image": torch.full((1, 4, 4), float(index))} for index in range(1000)]
    dataset = TrainingDataset(items, dict, Compose([RandGaussianNoised("image", prob=1, std=0.01)]))
    sampler = EpochSampler(dataset, num_replicas=1, rank=0)
    loader = DataLoader(dataset, 100, sampler=sampler, collate_fn=collate_batch, **loader_options)
    epochs = []
    for epoch in (1, 2):
        sampler.set_epoch(epoch)
        epochs.append(torch.cat([batch["image"] for batch in loader]))
    return epochs


@pytest.mark.parametrize("start_method", ["forkserver", pytest.param("spawn", marks=pytest.mark.integration)])
def test_workers_load_1000_images_exactly_as_the_main_process_does(start_method):
    first_epoch, second_epoch = load_epochs(
        num_workers=2, persistent_workers=True, multiprocessing_context=start_method
    )
    assert sorted(first_epoch.mean((1, 2, 3)).round().tolist()) == list(range(1000))
    assert not torch.equal(first_epoch.sort(0).values, second_epoch.sort(0).values)
    torch.testing.assert_close([first_epoch, second_epoch], load_epochs(), rtol=0, atol=0)
