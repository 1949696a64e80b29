"""A zoo archive in MONAI Label's stock ``monaibundle`` app, started as docs/labelling.md describes."""

import shutil
import sys
from importlib import metadata

import numpy as np
import pytest

from sonolesion import Predictor, read_scan
from sonolesion.bundles import DEFAULT_BUNDLE
from sonolesion.serving.package import package_bundle
from tests.helpers import make_dicom, make_texture, run_process, save_dicom, save_image
from tests.serving.servers import assert_cross_origin_requests_are_rejected, run_monai_label

pytestmark = pytest.mark.integration
pytest.importorskip("monailabel", reason="run `sonolesion label --install`")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stock")
    # The sample apps are in the environment that MONAI Label is installed in: PREFIX/lib/pythonX.Y/site-packages.
    prefix = metadata.distribution("monailabel").locate_file("").parents[2]
    download_arguments = ["apps", "--download", "--name", "monaibundle", "--output", directory, "--prefix", prefix]
    run_process([sys.executable, "-m", "sonolesion.serving.label", *download_arguments], check=True)
    shutil.unpack_archive(package_bundle(DEFAULT_BUNDLE, directory), directory / "monaibundle/model")
    save_image(directory / "studies/scan.png", make_texture())
    conf = {"models": DEFAULT_BUNDLE, "zoo_source": "local", "sam2": "false", "skip_trainers": "true"}
    arguments = ["start_server", "--app", directory / "monaibundle", "--studies", directory / "studies"]
    arguments += [argument for item in conf.items() for argument in ("--conf", *item)]
    with run_monai_label(["sonolesion.serving.label", *arguments]) as client:
        yield client


def test_masks_match_the_predictor(client, phantoms, tmp_path):
    scan = read_scan(phantoms / "images/phantom_000.dcm")
    cine_path = save_dicom(tmp_path / "cine.dcm", make_dicom(np.stack([scan.pixels[0], scan.pixels[0, :, ::-1]])))
    predictor = Predictor()
    for path in (scan.path, cine_path):
        mask_path, _ = client.infer(DEFAULT_BUNDLE, "", {}, file=str(path))
        expected = predictor(path).mask
        assert np.count_nonzero((read_scan(mask_path).pixels > 0) != expected) < 0.01 * expected.sum()


def test_cross_origin_requests_are_rejected(client):
    assert_cross_origin_requests_are_rejected(f"{client.url}/datastore/image?image=scan")


def test_the_default_host_is_the_loopback_address(client):
    import psutil

    connections = [connection for child in psutil.Process().children() for connection in child.net_connections()]
    addresses = [connection.laddr for connection in connections if connection.status == psutil.CONN_LISTEN]
    assert [f"http://{address.ip}:{address.port}" for address in addresses] == [client.url]
