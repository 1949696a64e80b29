"""Which weights the server uses after training, and the background scoring."""

import json
import shutil
import threading

import pytest
import torch

from sonolesion import Predictor
from sonolesion.datasets.splits import Split
from tests.helpers import SMALL, copy_bundle, raises_user_error, run_bundle

pytestmark = pytest.mark.integration
pytest.importorskip("monailabel", reason="run `sonolesion label --install`")

from sonolesion.datasets.phantoms import write_phantoms  # noqa: E402
from sonolesion.serving.label.archives import DirectoryArchive  # noqa: E402
from sonolesion.serving.label.comparison import find_rejection_reason  # noqa: E402
from sonolesion.serving.label.inference_task import InferenceTask  # noqa: E402
from sonolesion.serving.label.model import ServedModel  # noqa: E402
from sonolesion.serving.label.runs import RunHistory  # noqa: E402
from sonolesion.serving.label.scoring import BackgroundScorer  # noqa: E402
from sonolesion.serving.label.store import ScanStore  # noqa: E402
from sonolesion.serving.label.strategy import LeastCertainStrategy  # noqa: E402
from sonolesion.serving.label.training_task import FineTuneTask  # noqa: E402
from tests.serving.servers import wait_until  # noqa: E402


def submit_labels(store, phantoms, indices):
    for index in indices:
        store.save_label(f"phantom_{index:03}", str(phantoms / f"masks/phantom_{index:03}.png"), "final", {})


def list_held_out_ids(run_directory):
    return {item["id"] for item in json.loads((run_directory / "held_out/datalist.json").read_text())["training"]}


def test_new_weights_are_served_only_if_they_beat_the_active_ones_on_held_out_patients(phantoms, tmp_path):
    other_phantoms = write_phantoms(tmp_path / "other", count=4, seed=1)
    settings = SMALL | {"max_epochs": 1, "learning_rate": 1e-9, "hold_out": False}
    run_bundle("training", dataset_dir=other_phantoms, output_dir=tmp_path / "untrained", **settings)
    model = ServedModel(None, str(tmp_path / "untrained"), tmp_path / "workspace")
    store, task = ScanStore(DirectoryArchive(phantoms / "images"), tmp_path / "workspace"), FineTuneTask(model)

    submit_labels(store, phantoms, range(4))
    stats = task({"max_epochs": 1}, store)
    assert stats["active_weights"] == "initial"
    assert "no label is held out" in stats["comparison"]["rejection_reason"]

    submit_labels(store, phantoms, (4, 5, 6, 7, 10, 11, 12, 13))
    winner = task({"max_epochs": 20, "learning_rate": 0.02}, store)
    comparison = winner["comparison"]
    assert comparison["new"]["dice"] > 0.5 > comparison["current"]["dice"]
    assert (comparison["current_weights"], comparison["image_count"]) == ("initial", 4)
    assert winner["active_weights"] == winner["run"] == model.get_active_weights_path().parent.name

    submit_labels(store, phantoms, range(14, 18))
    loser = task({"max_epochs": 1, "learning_rate": 1e-9}, store)
    assert loser["comparison"]["rejection_reason"] == "dice did not improve"
    assert loser["active_weights"] == loser["comparison"]["current_weights"] == winner["run"]
    runs = model.runs.list_runs()[:2]
    seen_ids = {entry.name.rpartition("/")[2] for run in runs for entry in Split.load(run / "split.json").images}
    held_out_ids = list_held_out_ids(runs[0])
    assert (len(held_out_ids), seen_ids & held_out_ids) == (4, set())
    assert len(seen_ids) >= 12


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        ({"dice": 0.81, "cancers_above_low": 0.9, "normals_flagged": 0.2}, None),
        ({"dice": 0.8, "cancers_above_low": 1, "normals_flagged": 0}, "dice did not improve"),
        ({"dice": 0.9, "cancers_above_low": 0.8, "normals_flagged": 0}, "cancers_above_low got worse"),
        ({"dice": 0.9, "normals_flagged": 0}, "cancers_above_low got worse"),
        ({"dice": 0.9, "cancers_above_low": 1, "normals_flagged": 0.3}, "normals_flagged got worse"),
    ],
)
def test_a_higher_dice_must_not_cost_sensitivity_or_add_false_positives(new, reason):
    assert find_rejection_reason("dice", {"dice": 0.8, "cancers_above_low": 0.9, "normals_flagged": 0.2}, new) == reason


def test_any_finished_run_can_be_activated_and_runs_without_a_marker_are_active(tmp_path):
    torch.save({}, tmp_path / "model.pt")
    history = RunHistory(tmp_path / "runs", tmp_path / "model.pt")
    newest = history.create_run()
    assert history.list_names() == ["initial"]
    older, oldest = (newest.with_name(f"{year}0101T000000Z-{newest.name[-8:]}") for year in (2021, 2020))
    for run in (newest, older, oldest):  # the last two are as release 0.4.0 wrote them
        run.mkdir(exist_ok=True)
        (run / "training.json").touch()
    assert history.get_active_name() == older.name
    for name in (oldest.name, newest.name, "initial", older.name, newest.name):
        history.activate(name)
        assert history.get_active_name() == name
    shutil.rmtree(newest)
    assert history.get_active_name() == older.name
    with raises_user_error(f"has no weights '../runs'; expected {older.name} or"):
        history.activate("../runs")


def test_run_names_increase_within_one_second_and_after_the_clock_is_set_back(tmp_path):
    torch.save({}, tmp_path / "model.pt")
    history = RunHistory(tmp_path / "runs", tmp_path / "model.pt")
    runs = [history.create_run() for _ in range(5)]
    assert runs == sorted(set(runs))
    digest = runs[0].name[-8:]
    runs[0].with_name(f"29991231T235959Z-{digest}").mkdir()
    assert history.create_run().name == f"30000101T000000Z-{digest}"


def test_the_next_sample_does_not_wait_for_scores(phantoms, trained_run, tmp_path):
    store = ScanStore(DirectoryArchive(phantoms / "images"), tmp_path)
    model, scorer = ServedModel(None, str(trained_run), tmp_path), BackgroundScorer(store, max_scored_count=5)
    strategy = LeastCertainStrategy({model.name: model}, scorer)
    with scorer.pause():
        assert strategy({}, store) == {"id": "phantom_000.dcm", "doubt": None, "rated": 0, "unlabelled": 20}
    wait_until(lambda: "scoring" not in [thread.name for thread in threading.enumerate()])
    predictor = Predictor(checkpoint=trained_run)
    expected = {image_id: predictor(store.fetch_scan(image_id)).uncertainty for image_id in store.list_images()[:5]}
    sample = strategy({}, store)
    scorer.stop()
    assert (sample["id"], sample["rated"]) == (max(expected, key=expected.get), 5)
    assert sample["doubt"] == pytest.approx(max(expected.values()))


def test_weights_are_not_read_until_a_request_needs_them(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/model.pt").write_bytes(b"damaged")
    model = ServedModel(str(copy_bundle("skunet_segmentation", tmp_path, tmp_path / "run")), None, tmp_path)
    assert InferenceTask(model).info()["config"]["weights"] == ["active", "initial"]
    assert FineTuneTask(model).stats() == {}
    with raises_user_error("is damaged"):
        model.load_predictor(model.get_active_weights_path())
