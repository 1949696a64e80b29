import os
from pathlib import Path

import pytest
from hypothesis import settings

from sonolesion.datasets.phantoms import write_phantoms
from tests.helpers import SMALL, run_bundle

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache_directory(tmp_path_factory):
    """Redirect the cache of the tests and their subprocesses to a temporary directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SONOLESION_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The directory of public data that CONTRIBUTING.md describes."""
    directory = os.environ.get("SONOLESION_TEST_DATA")
    if not directory:
        pytest.skip("SONOLESION_TEST_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """Twenty phantoms. Copy them before changing any."""
    return write_phantoms(tmp_path_factory.mktemp("data") / "phantoms", count=20)


@pytest.fixture(scope="session")
def trained_run(phantoms, tmp_path_factory):
    """The run directory of a small SK-U-Net trained on the phantoms."""
    directory = tmp_path_factory.mktemp("runs") / "skunet"
    run_bundle("training", dataset_dir=phantoms, output_dir=directory, **{**SMALL, "max_epochs": 15})
    return directory
