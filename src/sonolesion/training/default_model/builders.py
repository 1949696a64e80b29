"""The builders that the default model's training config calls."""

from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from ...bundle.pipeline import load_pipeline
from ...bundle.settings import InferenceSettings
from ...datasets.layouts import Paths, resolve_paths
from ...datasets.phantoms import Mass, simulate_phantom
from ...datasets.splits import TEST, VALIDATION
from ...engines.inferers.zoom_training import Teacher
from ...errors import BadFileError, SonolesionError
from ...files import walk_files
from ...scans.readers import IMAGE_SUFFIXES
from ...scans.views import View
from ..dataset import SeededIndex
from ..run import TrainingRun
from .batches import PrepareZoomBatch, build_image_cache

_MAX_PHANTOM_COUNT = 48
_PHANTOM_SEED = 10**6  # unlike any that `sonolesion phantoms` uses by default
_ORGAN_THRESHOLD = 0.8  # above 0.5, because a misclassified breast image has no malignancy output


class IndexDataset(Dataset):
    """Yields the ``index`` of each training image, for :class:`PrepareZoomBatch` to look up on the device."""

    def __init__(self, *, run: TrainingRun) -> None:
        self.length = len(run.data.train)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: SeededIndex) -> dict[str, int]:
        return {"index": index.item_index}


def build_prepare_batch(*, run: TrainingRun, other_organ_dir: Paths | None) -> PrepareZoomBatch | None:
    """Cache the training images on the device. Return None without data, as when MONAI's tools inspect the config.

    Args:
        other_organ_dir: scans of other organs. They train the ``is_breast`` output.
    """
    if not run.data.train:
        return None
    items: list[Any] = list(run.data.train)
    if other_organ_dir:
        organ_items = _list_other_organs(other_organ_dir)
        items += organ_items + _simulate_breast_items(min(len(organ_items) // 8, _MAX_PHANTOM_COUNT))
        run.network.get_buffer("organ_threshold").fill_(_ORGAN_THRESHOLD)
    settings, use_diagnosis = run.settings, run.data.has_both_diagnoses
    return PrepareZoomBatch(
        cache=build_image_cache(items, run.pipeline.preprocessing, settings.torch_device, use_diagnosis=use_diagnosis),
        labeled_count=len(run.data.train),
        network=run.network,
        image_size=settings.image_size,
        strong_augmentation=settings.strong_augmentation,
    )


def _list_other_organs(other_organ_dir: Paths) -> list[dict[str, Any]]:
    files = (path for root in resolve_paths(other_organ_dir, "other_organ_dir") for path in walk_files(root))
    items = [{"image": path, "is_other_organ": True} for path in files if path.name.lower().endswith(IMAGE_SUFFIXES)]
    if not items:
        raise SonolesionError(f"other_organ_dir {other_organ_dir} has no image files")
    return items


def _simulate_breast_items(count: int) -> list[dict[str, Any]]:
    """Phantoms simulate breast tissue, so they must not be classified as another organ. They train no other output."""
    generator = np.random.default_rng(_PHANTOM_SEED)
    masses = [Mass.create_random(generator, malignant=index % 3 == 1) if index % 3 else None for index in range(count)]
    images = [simulate_phantom(generator, mass).image for mass in masses]
    return [{"image": image, "view": View.from_shape(image.shape), "is_other_organ": False} for image in images]


def load_teacher(*, run: TrainingRun, checkpoint: Path | None) -> Teacher | None:
    """Load the network to distill from.

    Raises:
        BadFileError: the teacher was trained on an image that ``run`` tests or validates on.
    """
    if checkpoint is None:
        return None
    settings: Any = InferenceSettings.load(
        bundle_root=run.settings.bundle_root, checkpoint=checkpoint, device=run.settings.device, precision="float32"
    )
    student_roles = {entry.digest: entry.role for entry in run.data.split.images}
    teacher_entries = settings.weights.split.withheld
    if leaked_entries := [
        entry for entry in teacher_entries if student_roles.get(entry.digest) in {TEST, VALIDATION} - {entry.role}
    ]:
        cause = (
            f"was trained on {len(leaked_entries)} images that this run scores: give both the same data, fold and seed"
        )
        raise BadFileError(checkpoint, cause)
    run.data.split.inherited += [entry for entry in teacher_entries if entry.digest not in student_roles]
    network = load_pipeline(settings).network.eval().requires_grad_(False)
    return Teacher(network, settings.image_size, settings.zoom_size)
