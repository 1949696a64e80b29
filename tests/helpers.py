"""Test data builders, and helpers that run a bundle."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import cv2
import monai.bundle
import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, uid

from sonolesion import Lesion, ScanFindings, read_scan
from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path
from sonolesion.errors import format_user_error
from sonolesion.findings.lesions import FrameFindings, find_components

REPOSITORY = Path(__file__).parents[1]
CONFIGS = {"training": "train", "evaluation": "evaluate", "inference": "inference"}
SMALL = {"amp": False, "image_size": 32, "widths": [8, 16, 16], "batch_size": 4, "learning_rate": 0.02, "max_epochs": 2}
TINY_VIT = {
    "amp": False,
    "image_size": 56,
    "zoom_size": 42,
    "depth": 1,
    "frozen_blocks": 0,
    "pretrained": False,
    "batch_size": 4,
    "learning_rate": 0.002,
    "strong_augmentation": False,
}
DETECTOR = "sbe_fcos_detection"
SMALL_ENCODER = {
    "amp": False,
    "image_size": 64,
    "encoder": "resnet10t",
    "pretrained": False,
    "batch_size": 4,
    "learning_rate": 0.002,
}
SETTINGS = {
    DEFAULT_BUNDLE: {**TINY_VIT, "max_epochs": 40, "val_interval": 10},
    "skunet_segmentation": {**SMALL, "max_epochs": 15},
    "multiscale_resunet_segmentation": {**SMALL, "max_epochs": 25},
    "r2attunet_segmentation": {**SMALL, "max_epochs": 15},
    "se_unet_segmentation": {**SMALL, "max_epochs": 30, "kernels": [3, 5, 7], "learning_rate": 0.005},
    "bgmnet_segmentation": {**SMALL_ENCODER, "width": 16, "max_epochs": 15, "learning_rate": 0.005},
    DETECTOR: {
        **SMALL_ENCODER,
        "width": 64,
        "head_depth": 1,
        "segmenter_widths": [4, 8],
        "segmenter_epochs": 5,
        "max_epochs": 60,
    },
}
QUICK_DETECTOR = {**SETTINGS[DETECTOR], "max_epochs": 1}


def get_config_path(job, bundle="skunet_segmentation"):
    return str(get_bundle_path(bundle) / "configs" / f"{CONFIGS[job]}.yaml")


def copy_bundle(name, directory, run_directory=None):
    """Copy the bundle ``name`` into ``directory``. It has no weights, or those of ``run_directory``."""
    root = shutil.copytree(get_bundle_path(name), directory / name, ignore=shutil.ignore_patterns("models"))
    if run_directory:
        (root / "models").symlink_to(run_directory)
    return root


def run_bundle(job, bundle="skunet_segmentation", overlays=(), **settings):
    """Call ``monai.bundle.run`` in this process."""
    overrides = {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
    config_files = [get_config_path(job, bundle), *map(str, overlays)]
    monai.bundle.run(job, config_file=config_files, logging_file=False, **overrides)  # keeps pytest's log handlers


def build_bundle_command(job, bundle="skunet_segmentation", **settings):
    """Return the arguments of ``python -m monai.bundle run``."""
    settings = {"config_file": get_config_path(job, bundle), **settings}
    overrides = [part for name, value in settings.items() for part in (f"--{name}", str(value))]
    return [sys.executable, "-m", "monai.bundle", "run", job, *overrides]


def run_process(arguments, **options):
    return subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=1500, **options)


@contextmanager
def raises_user_error(text):
    """Assert that the block raises an error that a command prints as one line containing ``text``."""
    with pytest.raises(Exception) as caught:  # noqa: PT011
        yield
    message = format_user_error(caught.value)
    if message is None:
        raise caught.value
    assert text in message
    assert "\n" not in message


def read_findings(output_directory):
    """Return the entries of a ``findings.json``, by file name."""
    entries = json.loads((output_directory / "findings.json").read_text())["images"]
    return {Path(entry["source"]).name: entry for entry in entries}


def make_texture(seed=0, shape=(96, 128)):
    """Return an image with random structure at three scales."""
    generator = np.random.default_rng(seed)
    layers = [
        cv2.resize(generator.normal(size=(n, n)), shape[::-1], interpolation=cv2.INTER_CUBIC) for n in (6, 20, 60)
    ]
    return np.clip(120 + 22 * sum(layers) + generator.normal(0, 4, shape), 8, 255).astype(np.uint8)


def make_box_mask(shape=(96, 128), box=(30, 20, 60, 50)):
    mask = np.zeros(shape, bool)
    mask[box[1] : box[3], box[0] : box[2]] = True
    return mask


def save_image(path, pixels, mode=None):
    """Write an image, or a boolean mask as 0/255."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels * np.uint8(255) if pixels.dtype == bool else pixels)
    (image.convert(mode) if mode else image).save(path)
    return path


def make_region(box, delta_cm=(0.01, 0.01), *, spatial_format=1, data_type=1, units=3):
    """Return an item of the ultrasound region sequence. The maximum corner of ``box`` is exclusive."""
    item = Dataset()
    item.RegionSpatialFormat, item.RegionDataType = spatial_format, data_type
    item.RegionLocationMinX0, item.RegionLocationMinY0 = box[:2]
    item.RegionLocationMaxX1, item.RegionLocationMaxY1 = box[2] - 1, box[3] - 1
    item.PhysicalUnitsXDirection = item.PhysicalUnitsYDirection = units
    item.PhysicalDeltaX, item.PhysicalDeltaY = delta_cm
    return item


def make_dicom(pixels, photometric="MONOCHROME2", bits=8, **attributes):
    dataset = Dataset()
    dataset.SOPClassUID, dataset.Modality = uid.UltrasoundImageStorage, "US"
    dataset.set_pixel_data(pixels, photometric, bits)
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def save_dicom(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def make_findings(path, masks, spacing_mm=None):
    """Return the findings of a model that predicts ``masks``, one for each frame."""
    findings = ScanFindings(read_scan(path), spacing_mm)
    tissue = findings.regions[0]
    for index, mask in enumerate(masks):
        lesions = [
            Lesion(index, box, 0.9, 0.25, component_mask, tissue.spacing_mm, tissue.box.y0)
            for box, component_mask in find_components(mask)
        ]
        findings.add_frame(FrameFindings(index, mask, findings.regions, lesions, probability=mask))
    return findings


def compute_dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def read_output_mask(output, entry):
    return np.asarray(Image.open(output / entry["mask"])) > 0


def write_box_dataset(directory, image_count=10):
    """Write textured images, each with one dark rectangular lesion, and their masks."""
    for index in range(image_count):
        mask = make_box_mask(box=(20 + 4 * index, 20, 60 + 4 * index, 50))
        image = make_texture(index)
        save_image(directory / f"images/{index}.png", np.where(mask, image // 4, image))
        save_image(directory / f"masks/{index}.png", mask)
    return directory
