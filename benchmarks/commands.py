"""Time each interface at two sizes, and update ``commands.csv``: ``python benchmarks/commands.py DATA [NAME...]``.

``DATA`` contains ``busi/`` and ``breast/``. It needs an idle machine. ``label_server.py`` times the label server.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import NamedTuple

from timing import (
    PREDICT_COMMAND,
    build_bundle_command,
    describe_cpu,
    link_images,
    list_public_images,
    measure_process,
    measure_seconds,
    run_benchmarks,
    write_cine,
)

from sonolesion import Predictor
from sonolesion.bundles import list_bundle_names
from sonolesion.writers.outputs import FORMATS, write_outputs
from sonolesion.writers.report import write_previews


class Measurement(NamedTuple):
    """A row of ``commands.csv``. ``job`` is a bundle or a format, and ``unit`` is an interface or ``writer``."""

    job: str
    unit: str
    large_count: int
    small_seconds: float
    large_seconds: float
    peak_mb: float | None = None
    hardware: str = describe_cpu()


def measure_bundle(bundle: str, data: Path, directory: Path, image_count: int = 16) -> Iterator[Measurement]:
    """Time one image and ``image_count`` images: the two commands with start-up, and a loaded ``Predictor``."""
    images = list_public_images(data)[100:]
    inputs = [link_images(images, count, directory / str(count)) for count in (1, image_count)]
    create_output_directory = partial(tempfile.mkdtemp, dir=directory)
    predictor = Predictor(bundle)
    predictor(images[0])  # fills the model cache
    seconds = [timeit(partial(predictor.predict, path, create_output_directory()), number=1) for path in inputs]
    yield Measurement(bundle, "Predictor", image_count, *seconds)
    commands = {
        "sonolesion predict": lambda path, output: [*PREDICT_COMMAND, path, "--output", output, "--bundle", bundle],
        "monai.bundle run": lambda path, output: build_bundle_command(
            bundle, "inference", dataset_dir=path, output_dir=output
        ),
    }
    for interface, build_command in commands.items():
        small, large = (measure_process(*build_command(path, create_output_directory())) for path in inputs)
        yield Measurement(bundle, interface, image_count, small.seconds, large.seconds, large.peak_mb)


def measure_formats(data: Path, directory: Path, frame_count: int = 100) -> Iterator[Measurement]:
    """Time the writers in this process, without the network, whose cost would hide theirs."""
    predictor, counts = Predictor(), (1, frame_count)
    cine_findings = [predictor(write_cine(data, count, directory / f"{count}.dcm")) for count in counts]
    model_info = predictor.pipeline.weights.model_info
    for name in FORMATS:
        write = write_previews if name == "html" else partial(write_outputs, formats={name}, model=model_info)
        seconds = [measure_seconds(partial(write, findings, directory, "output"), 3) for findings in cine_findings]
        yield Measurement(name, "writer", frame_count, *seconds)


BENCHMARKS = {bundle: partial(measure_bundle, bundle) for bundle in list_bundle_names()} | {"formats": measure_formats}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS, Path(__file__).with_suffix(".csv"))
