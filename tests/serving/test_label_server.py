"""The real MONAI Label server, driven by its own client."""

import io
import json
import os
import shutil
import socket
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pydicom
import pytest
import torch
from PIL import Image

from sonolesion import Predictor, read_scan
from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path, list_bundle_names
from sonolesion.datasets.layouts import find_dataset
from sonolesion.datasets.phantoms import Mass, simulate_phantom
from sonolesion.datasets.splits import Split
from sonolesion.scans.masks import read_mask
from tests.helpers import (
    DETECTOR,
    QUICK_DETECTOR,
    make_box_mask,
    make_dicom,
    read_findings,
    run_bundle,
    run_process,
    save_dicom,
    save_image,
)

pytestmark = pytest.mark.integration
pytest.importorskip("monailabel", reason="run `sonolesion label --install`")

import requests  # noqa: E402
import SimpleITK  # noqa: E402
from monailabel.client.client import MONAILabelClient, MONAILabelClientException  # noqa: E402

from tests.serving.plugins import OhifPlugin, SlicerPlugin, resample_onto  # noqa: E402
from tests.serving.servers import (  # noqa: E402
    assert_cross_origin_requests_are_rejected,
    find_free_port,
    run_label_server,
    run_orthanc,
    wait_until,
)

PIXELS = simulate_phantom(np.random.default_rng(1), Mass((14, 12), (6, 4))).image
LESION_CENTER = [140, 120]
INTERACTIVE_MODEL = f"{DEFAULT_BUNDLE}_interactive"
OHIF_ORIGIN = "http://localhost:3000"
OHIF_ENVIRONMENT = {"SONOLESION_ALLOWED_ORIGINS": OHIF_ORIGIN}


@pytest.fixture(scope="module")
def studies(phantoms, tmp_path_factory):
    directory = tmp_path_factory.mktemp("studies")
    for index in (0, 2, 8):
        shutil.copy(phantoms / f"images/phantom_00{index}.dcm", directory)
    save_image(directory / "é/a b.png", PIXELS)
    save_image(directory / "é/a b_mask.png", make_box_mask())
    save_dicom(directory / "cine", make_dicom(np.stack([PIXELS, PIXELS[:, ::-1]])))
    Image.fromarray(PIXELS).save(directory / "print.jpg", dpi=(300, 300), quality=95)
    save_dicom(directory / "spacing.dcm", make_dicom(PIXELS[:, 8:], PixelSpacing=[0.1, 0.1]))
    save_dicom(directory / "uncalibrated.dcm", make_dicom(PIXELS[:, 16:]))
    (directory / "empty.dcm").touch()
    (directory / "notes.txt").write_text("hello")
    return directory


@pytest.fixture(scope="module")
def client(studies, phantoms, tmp_path_factory):
    run = tmp_path_factory.mktemp("detector")
    run_bundle("training", DETECTOR, dataset_dir=phantoms, output_dir=run, **{**QUICK_DETECTOR, "max_epochs": 12})
    torch.save({**torch.load(run / "model.pt"), "score_threshold": torch.tensor(0.0)}, run / "model.pt")
    with run_label_server(studies, "--checkpoint", run) as client:
        client.detector = run
        yield client


@pytest.fixture(scope="module")
def predictor():
    return Predictor()


def wait_for_training(client):
    wait_until(lambda: client.train_status()["status"] not in ("SUBMITTED", "RUNNING"), timeout_seconds=900)
    task = client.train_status()
    assert task["status"] == "DONE", "\n".join(task.get("details", []))


def get_error_message(request, *arguments):
    with pytest.raises(MONAILabelClientException) as error_info:
        request(*arguments)
    assert "Status: 400" in error_info.value.msg
    return error_info.value.msg


def test_the_server_lists_the_scans_and_every_bundle(client):
    other_bundles = [name for name in list_bundle_names() if name != DEFAULT_BUNDLE]
    assert list(client.info()["models"]) == [DEFAULT_BUNDLE, *other_bundles, INTERACTIVE_MODEL]
    phantoms = [f"phantom_00{index}.dcm" for index in (0, 2, 8)]
    assert list(client.datastore()["objects"]) == [
        "cine",
        "empty.dcm",
        *phantoms,
        "print.jpg",
        "spacing.dcm",
        "uncalibrated.dcm",
        "é/a b.png",
    ]


@pytest.mark.parametrize("bundle", [DEFAULT_BUNDLE, "skunet_segmentation"])
def test_masks_match_the_predict_command(client, studies, bundle, tmp_path):
    predictor = Predictor(bundle)
    for name in ("phantom_000.dcm", "é/a b.png", "cine"):
        output_directory = tmp_path / Path(name).stem
        predictor.predict(studies / name, output_directory)
        (entry,) = read_findings(output_directory).values()
        file, result = client.infer(bundle, name, {})
        assert len(result["lesions"]) == len(entry["lesions"]) > 0
        assert np.array_equal(read_scan(file).pixels > 0, read_scan(output_directory / entry["mask"]).pixels > 0)


@pytest.mark.parametrize(
    "name", ["é/a b.png", "print.jpg", "phantom_000.dcm", "spacing.dcm", "uncalibrated.dcm", "cine"]
)
def test_slicer_displays_the_predicted_mask_and_gets_its_correction_back(client, studies, predictor, name, tmp_path):
    slicer = SlicerPlugin(client, tmp_path)
    slicer.open_scan(name)
    mask = slicer.segment()
    assert mask.any()
    assert np.array_equal(mask, predictor(studies / name).mask)
    corrected_mask = mask | np.roll(mask, 9, axis=2)
    slicer.save_label(corrected_mask)
    try:
        assert Path(client.download_label(name, "final")).read_bytes() == (tmp_path / "label.nii.gz").read_bytes()
        (item,) = requests.get(f"{client.url}/datastore/?output=train", timeout=60).json()
        assert np.array_equal(read_scan(item["label"]).pixels > 0, corrected_mask)
    finally:
        requests.delete(f"{client.url}/datastore/label", params={"id": name, "tag": "final"}, timeout=60)


def test_slicers_clicks_box_and_threshold_reach_the_model(client, studies, predictor, tmp_path):
    slicer, (x, y) = SlicerPlugin(client, tmp_path), LESION_CENTER
    slicer.open_scan("print.jpg")
    mask = slicer.click([[x, y, 0], [330, 250, 0]], [[x + 45, y, 0]], frame=0)
    expected = predictor(studies / "print.jpg", positive_points=[(x, y), (330, 250)], negative_points=[(x + 45, y)])
    assert np.array_equal(mask, expected.mask)
    assert (mask[0, y, x], mask[0, 250, 330], mask[0, y, x + 45]) == (1, 1, 0)
    mask = slicer.click([], frame=0, roi=[169, 90, 159, 80, 0, 0])
    assert np.array_equal(mask, predictor(studies / "print.jpg", box=(90, 80, 170, 160)).mask)
    assert slicer.segment(threshold="0").any()
    assert not slicer.segment(threshold="1").any()

    slicer.open_scan("cine")
    mask = slicer.click([[x, y, 0], [399 - x, y, 1]], frame=1)
    assert (mask[0].any(), mask[1, y, 399 - x]) == (False, 1)
    assert [lesion["frame"] for lesion in slicer.result["lesions"]] == [1]
    clicks = {"foreground": [[x, y, 0]]}
    assert "takes no points or box" in get_error_message(client.infer, DETECTOR, "print.jpg", clicks)


def test_other_mask_formats_match_the_default(client, studies):
    scan = read_scan(studies / "phantom_000.dcm")
    expected = read_scan(client.infer(DEFAULT_BUNDLE, "phantom_000", {})[0]).pixels[0] > 0
    for extension in (".nrrd", ".nii.gz"):
        mask_path = client.infer(DEFAULT_BUNDLE, "phantom_000", {"result_extension": extension})[0]
        assert np.array_equal(resample_onto(mask_path, SimpleITK.ReadImage(scan.path))[0], expected)
    seg = client.infer(DEFAULT_BUNDLE, "phantom_000", {"result_extension": ".dcm"})[0]
    assert np.array_equal(read_mask((Path(seg),), scan), expected)
    upload_mask_path = client.infer(DEFAULT_BUNDLE, "", {}, file=str(scan.path))[0]
    assert np.array_equal(read_scan(upload_mask_path).pixels[0] > 0, expected)


def test_the_detector_returns_boxes_classes_and_scores(client, studies):
    file, result = client.infer(DETECTOR, "phantom_000.dcm", {})
    expected = Predictor(checkpoint=client.detector)(studies / "phantom_000.dcm").lesions
    assert json.loads(Path(file).read_text()) == result
    assert result["box"] == [list(lesion.box) for lesion in expected] != []
    assert result["label"] == [lesion.diagnosis for lesion in expected]
    assert result["score"] == pytest.approx([lesion.confidence for lesion in expected], abs=1e-4)
    assert [markup["size"] for markup in result["markups"]] == [
        [box.width, box.height, 1] for box in (lesion.box for lesion in expected)
    ]


def test_next_sample_selects_by_descending_uncertainty(client, studies, predictor):
    names = set(client.datastore()["objects"]) - {"empty.dcm"}
    uncertainties = {name: predictor(studies / name).uncertainty for name in names}
    with closing(sqlite3.connect(studies / "sonolesion_labels/labels.sqlite")) as connection:  # scored with no request
        wait_until(lambda: connection.execute("SELECT COUNT(*) FROM doubts").fetchone()[0] == len(names))
    samples = [client.next_sample("least_certain", {}) for _ in names]
    assert {sample["id"]: sample["doubt"] for sample in samples} == pytest.approx(uncertainties, abs=0.02)
    assert samples == sorted(samples, key=lambda sample: -sample["doubt"])
    assert len({sample["doubt"] for sample in samples}) > 2
    assert client.next_sample("random", {})["id"] in client.datastore()["objects"]


def test_bad_input_returns_the_cause_and_rejected_labels_are_stored(client, studies, tmp_path):
    assert "empty.dcm: is empty" in get_error_message(client.infer, DEFAULT_BUNDLE, "empty.dcm", {})
    assert "there is no scan" in get_error_message(
        client.infer, DEFAULT_BUNDLE, str(save_image(tmp_path / "a.png", PIXELS)), {}
    )
    assert "no model 'other'" in get_error_message(client.infer, "other", "cine", {})
    undersized_mask = save_image(tmp_path / "undersized_mask.png", make_box_mask())
    assert "is 128x96, but its image" in get_error_message(client.save_label, "phantom_000.dcm", str(undersized_mask))
    assert undersized_mask.read_bytes() in [
        path.read_bytes() for path in studies.glob("sonolesion_labels/submitted/*/*/*")
    ]
    valid_mask = str(save_image(tmp_path / "valid.png", make_box_mask(PIXELS.shape)))
    assert "expected benign or malignant" in get_error_message(
        client.save_label, "é/a b", valid_mask, "", {"diagnosis": "normal"}
    )
    assert requests.delete(f"{client.url}/datastore/image?id=cine", timeout=60).status_code == 400
    response = requests.post(
        f"{client.url}/train/{DEFAULT_BUNDLE}?run_sync=true", json={"max_epochs": "$1"}, timeout=60
    )
    assert "max_epochs is '$1', but must be a valid integer" in response.text
    assert client.info()["datastore"] == {"total": 9, "completed": 0, "label_tags": {}}


def test_disabled_endpoints_return_the_reason(client):
    original_weights = (client.detector / "model.pt").read_bytes()
    expected_errors = {
        ("PUT", f"model/{DETECTOR}"): "never replaces or deletes weights",
        ("DELETE", f"model/{DETECTOR}"): "never replaces or deletes weights",
        ("GET", "proxy/dicom/studies"): "proxy is disabled",
        ("POST", f"infer/{DEFAULT_BUNDLE}?image=cine&output=dicom_seg"): "result_extension",
    }
    for (method, path), message in expected_errors.items():
        response = requests.request(
            method, f"{client.url}/{path}", files={"file": ("model.pt", b"invalid")}, timeout=60
        )
        assert (response.status_code, message in response.text) == (400, True)
    assert requests.get(f"{client.url}/model/{DETECTOR}", timeout=60).content == original_weights
    response = requests.post(f"{client.url}/infer/{DEFAULT_BUNDLE}?image=cine", {"params": "{"}, timeout=60)
    assert (response.status_code, "params is not JSON" in response.text) == (400, True)


def test_the_server_neither_reads_nor_deletes_the_files_of_a_local_client(client):
    """A local client saves each result in the system's temporary directory, under the server's file name."""
    with tempfile.NamedTemporaryFile(suffix=".png") as file:
        assert "there is no scan" in get_error_message(
            client.infer, DEFAULT_BUNDLE, str(save_image(Path(file.name), PIXELS)), {}
        )
    default_client = MONAILabelClient(client.url)
    masks = [Path(default_client.infer(DEFAULT_BUNDLE, "é/a b.png", {})[0]) for _ in range(20)]
    for mask in masks:
        assert read_scan(mask).shape[1:] == PIXELS.shape
        mask.unlink()


def test_cross_origin_requests_are_rejected(client):
    assert_cross_origin_requests_are_rejected(f"{client.url}/datastore/image?image=cine")


def test_slicer_labels_persist_across_a_restart_and_fine_tune_the_model(phantoms, tmp_path):
    studies = shutil.copytree(phantoms / "images", tmp_path / "studies")
    shipped_weights = (get_bundle_path(DEFAULT_BUNDLE) / "models/model.pt").read_bytes()
    with run_label_server(studies) as client:
        slicer = SlicerPlugin(client, tmp_path)
        for index in range(8):
            assert slicer.open_next_sample("first")["id"] == f"phantom_00{index}.dcm"
            true_mask = read_scan(phantoms / f"masks/phantom_00{index}.png").pixels > 0
            assert (slicer.segment() & true_mask).any()
            _, y, x = np.argwhere(true_mask).mean(axis=0).astype(int).tolist()
            assert slicer.click([[x, y, 0]], frame=0)[0, y, x]
            slicer.save_label(true_mask)
    with run_label_server(studies) as client:
        slicer = SlicerPlugin(client, tmp_path)
        assert slicer.info["datastore"]["completed"] == 8
        content = requests.get(f"{client.url}/datastore/dataset", timeout=60).content
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            archive.extractall(tmp_path / "data")
        assert [case.patient for case in find_dataset(tmp_path / "data").cases] == list("11223344")
        slicer.open_scan("phantom_012.dcm")
        initial_mask = slicer.segment()
        slicer.train(DEFAULT_BUNDLE, max_epochs=1)
        wait_for_training(client)
        slicer.fetch_info()
        stats = next(iter(slicer.info["train_stats"].values()))
        comparison, run = stats["comparison"], studies / "sonolesion_labels/runs" / DEFAULT_BUNDLE / stats["run"]
        is_better = comparison["new"]["dice"] > comparison["current"]["dice"] > 0.5
        assert (comparison["image_count"], comparison["rejection_reason"] is None) == (2, is_better)
        assert np.array_equal(slicer.segment(), initial_mask) != is_better
        assert slicer.result["run"] == (run.name if is_better else None)
        finetuned_mask = slicer.segment(weights=run.name)
        for name, expected in [(run.name, finetuned_mask), ("initial", initial_mask)]:
            requests.put(f"{client.url}/weights/{DEFAULT_BUNDLE}?run={name}", timeout=60).raise_for_status()
            assert np.array_equal(slicer.segment(), expected)
    assert not np.array_equal(finetuned_mask, initial_mask)
    roles = [entry.role for entry in sorted(Split.load(run / "split.json").images, key=lambda entry: entry.name)]
    assert roles[::2] == roles[1::2]  # two images per patient
    assert sorted(roles[::2]) == ["train", "train", "validation"]
    assert "PHANTOM-" not in (run / "datalist.json").read_text()
    assert (get_bundle_path(DEFAULT_BUNDLE) / "models/model.pt").read_bytes() == shipped_weights


def test_ohif_annotates_and_trains_on_a_dicomweb_archive(phantoms, real_data, predictor, tmp_path):
    series = {}
    for path in sorted(phantoms.glob("images/*"))[:6:2]:  # each still, and a shifted copy that precedes it
        dataset = pydicom.dcmread(path)
        for number, pixels in [(2, dataset.pixel_array), (1, np.roll(dataset.pixel_array, 6, axis=1))]:
            dataset.set_pixel_data(pixels, "MONOCHROME2", 8)
            dataset.InstanceNumber = number
            paths = series.setdefault(dataset.SeriesInstanceUID, [])
            paths.insert(0, save_dicom(tmp_path / f"{path.stem}_{number}.dcm", dataset))
    cine_path = real_data / "dicom/scans/philips_palette_rle_cine.dcm"
    cine, files = pydicom.dcmread(cine_path), [cine_path, *(path for paths in series.values() for path in paths)]
    with (
        run_orthanc(tmp_path, files) as url,
        run_label_server(url, cwd=tmp_path, env=os.environ | OHIF_ENVIRONMENT) as client,
    ):
        assert set(client.datastore()["objects"]) == {pydicom.dcmread(path).SOPInstanceUID for path in files}
        assert client.infer(DEFAULT_BUNDLE, cine.SOPInstanceUID, {})[1]["spacing_mm"] == list(
            read_scan(cine_path).spacing_mm
        )
        ohif = OhifPlugin(client.url, OHIF_ORIGIN)
        assert ohif.get_next_sample()["SeriesInstanceUID"] in {cine.SeriesInstanceUID, *series}
        assert np.array_equal(ohif.segment(cine.SeriesInstanceUID, (2, 600, 800)), predictor(cine_path).mask)
        for series_uid, paths in series.items():
            expected = np.concatenate([predictor(path).mask for path in paths])
            assert np.array_equal(ohif.segment(series_uid, expected.shape), expected)
            mask = ohif.click(series_uid, expected.shape, [[200, 150, 0], [300, 250, 1]], [[320, 250, 1]])
            assert not mask[0].any()
            clicked = predictor(paths[1], positive_points=[(300, 250)], negative_points=[(320, 250)])
            assert np.array_equal(mask[1:], clicked.mask)
            ohif.save_label(series_uid, expected)
            for path, expected_mask in zip(paths, expected, strict=True):
                label_path = client.download_label(pydicom.dcmread(path).SOPInstanceUID, "final")
                assert np.array_equal(resample_onto(label_path, SimpleITK.ReadImage(path))[0], expected_mask)
        assert list(ohif.train({DEFAULT_BUNDLE: {"max_epochs": 1}})) == [DEFAULT_BUNDLE]  # and no other bundle
        wait_for_training(client)
        stats = client.info()["train_stats"][DEFAULT_BUNDLE]
        assert stats["comparison"]["image_count"] == 2
        run = tmp_path / "sonolesion_labels/runs" / DEFAULT_BUNDLE / stats["run"]
        active_predictor = predictor if stats["comparison"]["rejection_reason"] else Predictor(checkpoint=run)
        expected = np.concatenate([active_predictor(path).mask for path in paths])
        assert np.array_equal(ohif.segment(series_uid, expected.shape), expected)


def test_a_startup_error_is_one_line(studies, trained_run, tmp_path):
    command = [sys.executable, "-m", "sonolesion", "label", "--workspace", tmp_path, "--studies"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        expected_errors = {
            "Address already in use": [studies, "--port", listener.getsockname()[1]],
            "missing.pt: does not exist": [studies, "--port", 0, "--checkpoint", tmp_path / "missing.pt"],
            "given twice for skunet_segmentation": [
                studies,
                "--port",
                0,
                "--checkpoint",
                trained_run,
                "--checkpoint",
                trained_run,
            ],
            "failed (ConnectionError)": [f"http://me:secret@127.0.0.1:{find_free_port()}", "--port", 0],
        }
        for message, arguments in expected_errors.items():
            result = run_process(command + arguments)
            assert result.returncode == 1
            assert message in result.stderr.splitlines()[-1]
            assert "Traceback" not in result.stderr
            assert "secret" not in result.stdout + result.stderr
