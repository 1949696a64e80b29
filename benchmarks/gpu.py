"""Time inference and training on a GPU against their peers, and update ``speed.csv``: ``python benchmarks/gpu.py``.

It runs on phantoms, and needs neither a data set nor OpenVINO.
"""

import argparse
import tempfile
from pathlib import Path

from speed import Measurement, measure_command_ms, measure_epochs, measure_peer_ms
from timing import describe_cpu, link_images, store_measurement

from sonolesion.bundle.devices import select_device
from sonolesion.bundles import DEFAULT_BUNDLE
from sonolesion.datasets.phantoms import write_phantoms
from sonolesion.engines.precision import configure_allocator, get_device_name


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--phantom-count", type=int, default=400, help="the size of the training set")
    parser.add_argument("--image-count", type=int, default=5000, help="the number of stills to predict on")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("speed.csv"))
    arguments = parser.parse_args()
    device, hardware = arguments.device, f"{get_device_name(select_device(arguments.device))}; {describe_cpu()}"

    def report_measurement(*values: str | float) -> None:
        print(measurement := Measurement(*values, hardware), flush=True)
        store_measurement(measurement, arguments.results)

    configure_allocator()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        phantoms = write_phantoms(directory / "phantoms", count=arguments.phantom_count)
        inputs = link_images(sorted(phantoms.glob("images/*")), arguments.image_count, directory / "input")
        milliseconds = measure_command_ms(
            inputs, arguments.image_count, directory, "--device", device, "--batch-size", 32
        )
        report_measurement("stills on a GPU", "ms per image", milliseconds, measure_peer_ms(device))
        report_measurement("epoch on a GPU", "s", *measure_epochs(DEFAULT_BUNDLE, phantoms, directory, device))


if __name__ == "__main__":
    main()
