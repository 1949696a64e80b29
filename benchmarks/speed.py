"""Time each job and its peer, and update ``speed.csv``: ``python benchmarks/speed.py DATA [NAME...]``.

``DATA`` contains ``busi/``, ``breast/`` and ``dicom/``. It needs MedPy and an idle machine.
"""

import itertools
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
import torch
from ignite.engine import Events
from monai.bundle import ConfigParser
from monai.data import DataLoader, Dataset
from monai.engines import SupervisedTrainer
from monai.networks.nets import DynUNet
from monai.transforms import Compose, SelectItemsd
from timing import (
    PREDICT_COMMAND,
    describe_cpu,
    link_images,
    list_public_images,
    measure_process,
    measure_seconds,
    run_benchmarks,
    write_cine,
    write_manifest,
)

from sonolesion import Predictor, read_scan
from sonolesion.bundle.config import load_bundle_config
from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path
from sonolesion.engines.precision import configure_cuda
from sonolesion.transforms import AnisotropicDiffusion


class Measurement(NamedTuple):
    """A row of ``speed.csv``."""

    job: str
    unit: str
    sonolesion: float
    peer: float
    hardware: str = describe_cpu()


@cache
def measure_peer_ms(device: str = "cpu") -> float:
    """Time nnU-Net's default 2D plan as MONAI builds it: four mirrored passes of one image, without file I/O.

    As in nnU-Net's own predictor, a GPU computes in mixed precision and returns each image's logits to the host.
    """
    widths = [32, 64, 128, 256, 512, 512, 512, 512]
    network = DynUNet(2, 1, 2, [3] * 8, [1] + [2] * 7, [2] * 7, filters=widths).eval().to(device)
    image, flip_axes = torch.rand(1, 1, 512, 512), ([], [2], [3], [2, 3])

    def predict_image() -> torch.Tensor:
        inputs = image.to(device)
        return torch.stack([network(inputs.flip(axes)).flip(axes) for axes in flip_axes]).mean(dim=0).cpu()

    torch.backends.cudnn.benchmark = True
    with torch.inference_mode(), torch.autocast("cuda", enabled=device != "cpu"):
        return 1000 * measure_seconds(predict_image, 2 if device == "cpu" else 50)


def measure_command_ms(inputs: Path, item_count: int, directory: Path, *options: Any) -> float:
    """Return the time per item of ``sonolesion predict`` with its default outputs, with start-up."""
    output_directory = tempfile.mkdtemp(dir=directory)
    return 1000 * measure_process(*PREDICT_COMMAND, inputs, "--output", output_directory, *options).seconds / item_count


def measure_stills(data: Path, directory: Path, image_count: int = 500) -> Iterator[Measurement]:
    images = list_public_images(data)
    Predictor()(images[0])  # fills the model cache
    inputs = link_images(images, image_count, directory / "input")
    yield Measurement("stills", "ms per image", measure_command_ms(inputs, image_count, directory), measure_peer_ms())


def measure_cine(data: Path, directory: Path, frame_count: int = 600) -> Iterator[Measurement]:
    Predictor()(list_public_images(data)[0])
    milliseconds = measure_command_ms(write_cine(data, frame_count, directory / "cine.dcm"), frame_count, directory)
    yield Measurement("cine", "ms per frame", milliseconds, measure_peer_ms())
    yield Measurement("cine in real time", "ms per frame", milliseconds, 1000 / 30)


def measure_startup(data: Path, directory: Path) -> Iterator[Measurement]:
    prefix = ["env", f"SONOLESION_CACHE_DIR={directory / 'cache'}", *PREDICT_COMMAND]
    command, run_indices = [*prefix, data / "dicom/scans/philips_palette.dcm", "--output"], itertools.count()
    peer_seconds = measure_seconds(lambda: measure_process(sys.executable, "-c", "import monai"), 3)
    yield Measurement("first use", "s", measure_process(*command, directory / "first").seconds, peer_seconds)
    jobs = {
        "one scan": lambda: measure_process(*command, directory / str(next(run_indices))),
        "rerun": lambda: measure_process(*command, directory / "first"),
        "help": lambda: measure_process(*prefix, "--help"),
    }
    for job, run_command in jobs.items():
        yield Measurement(job, "s", measure_seconds(run_command, 3), peer_seconds)


def measure_growth(data: Path, directory: Path, count: int = 2000) -> Iterator[Measurement]:
    """The peer is a tenth of the input. The network's input is reduced, or its cost would hide any other growth."""
    script = "import sys, sonolesion; sonolesion.Predictor(image_size=56, zoom_size=42).predict(*sys.argv[1:])"
    images, counts = list_public_images(data), (count, count // 10)
    Predictor(image_size=56, zoom_size=42)(images[0])
    jobs = {
        "ten times the images": [link_images(images, count, directory / f"images{count}") for count in counts],
        "ten times the frames": [write_cine(data, count, directory / f"{count}.dcm") for count in counts],
    }
    for job, paths in jobs.items():
        large, small = (measure_process(sys.executable, "-c", script, path, f"{path}.out") for path in paths)
        yield Measurement(job, "s", large.seconds, small.seconds)
        yield Measurement(job, "MB", large.peak_mb, small.peak_mb)


def measure_diffusion(data: Path, directory: Path) -> Iterator[Measurement]:
    import SimpleITK
    from medpy.filter.smoothing import anisotropic_diffusion

    image = read_scan(list_public_images(data)[0]).pixels[0] / np.float32(255)
    itk_image = SimpleITK.GetImageFromArray(image)
    medpy_seconds = measure_seconds(lambda: anisotropic_diffusion(image, niter=10, kappa=0.1, gamma=0.15))
    itk_seconds = measure_seconds(lambda: SimpleITK.GradientAnisotropicDiffusion(itk_image, numberOfIterations=10))
    seconds = measure_seconds(lambda: AnisotropicDiffusion()(image[None]), 15)
    yield Measurement("diffusion", "ms", 1000 * seconds, 1000 * min(medpy_seconds, itk_seconds))


def measure_decoding(data: Path, directory: Path) -> Iterator[Measurement]:
    def decode_with_pydicom(path: Path) -> np.ndarray:
        dataset = pydicom.dcmread(path)
        pixels = dataset.pixel_array
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            pixels = pydicom.pixels.apply_color_lut(pixels, dataset)
        return pixels @ np.array([0.299, 0.587, 0.114], np.float32) if pixels.shape[-1] == 3 else pixels

    paths = sorted((data / "dicom/scans").iterdir())
    seconds = measure_seconds(lambda: [read_scan(path).pixels for path in paths], 3)
    peer_seconds = measure_seconds(lambda: [decode_with_pydicom(path) for path in paths], 3)
    yield Measurement("DICOM to grayscale", "ms for all files", 1000 * seconds, 1000 * peer_seconds)


def measure_training(data: Path, directory: Path, image_count: int = 56) -> Iterator[Measurement]:
    manifest = write_manifest(data, image_count, directory / "manifest.csv")
    for bundle in (DEFAULT_BUNDLE, "skunet_segmentation"):
        yield Measurement(f"epoch of {bundle}", "s", *measure_epochs(bundle, manifest, directory))


def measure_epochs(bundle: str, manifest: Path, directory: Path, device: str = "cpu") -> tuple[float, float]:
    """Return the seconds of an epoch, and of one with the same network, loss and augmentation in the stock trainer."""

    def load_config() -> ConfigParser:
        parser = ConfigParser(load_bundle_config(get_bundle_path(bundle), "train"))
        values = {"dataset_dir": manifest, "output_dir": Path(tempfile.mkdtemp(dir=directory)), "device": device}
        parser.update({**values, "hold_out": False, "pretrained": False, "max_epochs": 2, "val_interval": 2})
        return parser

    peer_seconds = measure_last_epoch(build_stock_trainer(load_config()))
    configure_cuda()  # as the commands do. The peer keeps float32 products
    return measure_last_epoch(load_config().get_parsed_content("train#trainer")), peer_seconds


def build_stock_trainer(parser: ConfigParser) -> SupervisedTrainer:
    """Return MONAI's trainer and dataset for the components of a training config."""
    run, trainer = parser.get_parsed_content("training_run"), parser.get_parsed_content("train#trainer")
    if "augmentation" in parser:
        steps = [
            run.pipeline.preprocessing,
            *parser.get_parsed_content("augmentation"),
            SelectItemsd(["image", "label"]),
        ]
        dataset = Dataset(run.data.train, Compose(steps))
    else:  # prepare_batch loads and augments the images at these indices
        dataset = Dataset([{"index": index} for index in range(len(trainer.data_loader.dataset))])
    loader = DataLoader(
        dataset, batch_size=run.settings.batch_size, shuffle=True, drop_last=trainer.data_loader.drop_last
    )
    components = {name: getattr(trainer, name) for name in ("optimizer", "loss_function", "inferer", "prepare_batch")}
    return SupervisedTrainer(
        run.settings.torch_device, run.settings.max_epochs, loader, run.network, **components, decollate=False
    )


def measure_last_epoch(trainer: SupervisedTrainer) -> float:
    """Run ``trainer``, and return the seconds of its last epoch's iterations, without validation."""
    timestamps = {}

    def record_time(event: Events) -> None:
        if event is Events.EPOCH_STARTED or trainer.state.iteration % trainer.state.epoch_length == 0:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            timestamps[event] = time.perf_counter()

    for event in (Events.EPOCH_STARTED, Events.ITERATION_COMPLETED):
        trainer.add_event_handler(event, partial(record_time, event))
    trainer.run()
    return timestamps[Events.ITERATION_COMPLETED] - timestamps[Events.EPOCH_STARTED]


BENCHMARKS = {
    "stills": measure_stills,
    "cine": measure_cine,
    "startup": measure_startup,
    "growth": measure_growth,
    "diffusion": measure_diffusion,
    "decoding": measure_decoding,
    "training": measure_training,
}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS, Path(__file__).with_suffix(".csv"))
