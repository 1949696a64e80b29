"""Two gloo processes under torchrun."""

import json
import sys

import pandas as pd
import pytest
from monai.bundle import ConfigParser

from sonolesion.bundles import list_bundle_names
from tests.helpers import (
    DETECTOR,
    REPOSITORY,
    SETTINGS,
    build_bundle_command,
    get_config_path,
    read_findings,
    run_bundle,
    run_process,
)

pytestmark = pytest.mark.integration


def run_torchrun(arguments):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    result = run_process([*launcher, *arguments[1:]])
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


@pytest.mark.parametrize("bundle", list_bundle_names())
def test_every_bundle_trains(bundle, phantoms, tmp_path):
    settings = {**SETTINGS[bundle], "max_epochs": 2, "max_minutes": 9, "batch_size": 2, "num_workers": 0}
    files = [get_config_path("training", bundle), str(REPOSITORY / "configs/multi_gpu.yaml")]
    stdout = run_torchrun(
        build_bundle_command(
            "training", bundle, config_file=files, dataset_dir=phantoms, output_dir=tmp_path, **settings
        )
    )
    summary = json.loads((tmp_path / "training.json").read_text())
    assert len(summary["history"]) == 2
    assert stdout.count(f"as {tmp_path / 'model.pt'}") == len(list((tmp_path / "tensorboard").iterdir())) == 1

    # One process gives the saved weights the validation score that the two gathered.
    values = {**settings, "dataset_dir": str(phantoms), "checkpoint": str(tmp_path / "model.pt")}
    if bundle == DETECTOR:  # its validation images depend on the split that set aside the segmenter's
        values["split_file"] = str(tmp_path / "split.json")
    validator = ConfigParser(ConfigParser.load_config_files(files[0]) | values).get_parsed_content("validate#evaluator")
    validator.run()
    assert validator.state.metrics[summary["metric"]] == pytest.approx(summary["best"]["validation"], abs=1e-4)


def test_inference_gives_one_findings_file_like_one_process(trained_run, phantoms, tmp_path):
    paths = {"dataset_dir": phantoms, "checkpoint": trained_run}
    run_bundle("inference", output_dir=tmp_path / "single", **paths)
    stdout = run_torchrun(build_bundle_command("inference", output_dir=tmp_path / "distributed", **paths))
    assert stdout.count("20 scans read") == 1
    expected_statuses, actual_statuses = (
        [(name, entry["status"]) for name, entry in read_findings(tmp_path / directory).items()]
        for directory in ("single", "distributed")
    )
    assert actual_statuses == expected_statuses
    assert [name for name, status in actual_statuses if status == "ok"] == [f"phantom_{i:03}.dcm" for i in range(20)]
    pd.testing.assert_frame_equal(
        *(pd.read_csv(tmp_path / name / "findings.csv") for name in ("single", "distributed")), rtol=1e-3
    )


def test_a_process_may_have_an_empty_shard(trained_run, phantoms, tmp_path):
    scan = phantoms / "images/phantom_000.dcm"
    run_torchrun([None, "-m", "sonolesion", "predict", scan, "--output", tmp_path, "--checkpoint", trained_run])
    assert read_findings(tmp_path)[scan.name]["lesions"]


def test_evaluation_scores_like_one_process(trained_run, phantoms, tmp_path):
    paths = {"dataset_dir": phantoms, "checkpoint": trained_run}
    run_bundle("evaluation", output_dir=tmp_path / "single", **paths)
    run_torchrun(build_bundle_command("evaluation", output_dir=tmp_path / "distributed", **paths))
    tables = (
        pd.read_csv(tmp_path / name / "per_image.csv").drop(columns="detections") for name in ("single", "distributed")
    )
    pd.testing.assert_frame_equal(*tables, rtol=1e-3)
