"""Train, ship and score the papers' weights: ``python benchmarks/paper_weights.py DATA [BUNDLE...]``.

``DATA`` contains ``busi/``, ``bus_uclm/``, ``breast/`` and ``BUSBRA/``. An interrupted run resumes. The results are
written to ``benchmarks/paper_weights/``.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from ship import ship_run

REPOSITORY = Path(__file__).parents[1]
RESULTS_DIRECTORY = Path(__file__).with_suffix("")


class Stage(NamedTuple):
    """One ``sonolesion train`` command. Each stage but the first continues the previous one, with normal images.

    Attributes:
        datasets: directories in ``DATA``, separated by spaces.
        settings: the command's ``NAME=VALUE`` arguments, separated by spaces.
    """

    datasets: str
    settings: str


_NORMAL_RATE = "max_false_positive_rate=0.08"
_ALL_DATASETS = "busi bus_uclm BUSBRA"
RECIPES = {
    "skunet_segmentation": [
        Stage("busi", "image_size=128 max_epochs=90 lr_schedule=cosine patience=null strong_augmentation=true"),
        Stage(_ALL_DATASETS, "max_epochs=8 val_interval=2"),
    ],
    "multiscale_resunet_segmentation": [
        Stage(_ALL_DATASETS, "image_size=96 max_epochs=24 val_interval=3 strong_augmentation=true"),
        Stage(_ALL_DATASETS, "max_epochs=10 val_interval=2"),
    ],
    "bgmnet_segmentation": [
        Stage(
            _ALL_DATASETS,
            "image_size=128 max_epochs=7 strong_augmentation=true width=64 learning_rate=0.0003 lr_schedule=cosine",
        ),
        Stage(_ALL_DATASETS, "max_epochs=2 val_interval=1 learning_rate=0.00015"),
    ],
    "r2attunet_segmentation": [
        Stage(_ALL_DATASETS, "image_size=96 max_epochs=20 val_interval=2 strong_augmentation=true"),
        Stage(_ALL_DATASETS, f"image_size=128 max_epochs=3 val_interval=1 {_NORMAL_RATE}"),
        Stage(_ALL_DATASETS, f"image_size=224 max_epochs=1 val_interval=1 {_NORMAL_RATE}"),
    ],
    "se_unet_segmentation": [
        Stage(
            _ALL_DATASETS,
            "image_size=128 max_epochs=7 strong_augmentation=true normalise=true learning_rate=0.001",
        ),
        Stage("busi bus_uclm", f"max_epochs=6 val_interval=1 learning_rate=0.0005 {_NORMAL_RATE}"),
        Stage("busi bus_uclm", f"image_size=224 max_epochs=1 val_interval=1 learning_rate=0.0005 {_NORMAL_RATE}"),
    ],
    "sbe_fcos_detection": [
        Stage(
            "busi bus_uclm",
            "image_size=128 max_epochs=24 val_interval=3 strong_augmentation=true encoder=resnet18.tv_in1k width=128 "
            "learning_rate=0.0003 segmenter_dataset_dir=BUSBRA segmenter_epochs=3",
        ),
        Stage("busi bus_uclm", "max_epochs=5 val_interval=1"),
        Stage("busi bus_uclm", "image_size=224 max_epochs=2 val_interval=1"),
    ],
}


def run_command(data_directory: Path, datasets: str, *arguments: str | Path) -> None:
    data_options = [f"--data={name}" for name in datasets.split()]
    subprocess.run([sys.executable, "-m", "sonolesion", *arguments, *data_options], cwd=data_directory, check=True)


def train_stages(bundle: str, data_directory: Path) -> list[Path]:
    """Run the unfinished stages of ``bundle``, and return the run directories of all."""
    runs: list[Path] = []
    for number, stage in enumerate(RECIPES[bundle], 1):
        run = REPOSITORY / "runs" / bundle / f"stage{number}"
        if not (run / "training.json").exists():
            options = [f"--checkpoint={runs[-1]}", f"--overlay={REPOSITORY}/configs/normal_stage.yaml"] if runs else []
            arguments = ["train", bundle, *stage.settings.split(), *options, f"--output={run}"]
            run_command(data_directory, stage.datasets, *arguments)
        runs.append(run)
    return runs


def summarize_run(run: Path) -> dict[str, Any]:
    """Return a row of ``stages.csv``. The durations include the training of a detector's segmenter."""
    training, settings = (json.loads((run / f"{name}.json").read_bytes()) for name in ("training", "settings"))
    parts = [json.loads(path.read_bytes()) for path in run.rglob("training.json")]
    return {
        "image_size": settings["settings"]["image_size"],
        "epochs": len(training["history"]),
        "best_epoch": training["best"]["epoch"],
        "validation": training["best"]["validation"],
        "minutes": sum(part["minutes"] for part in parts),
        "processor_minutes": sum(part["processor_minutes"] for part in parts),
        "device_name": training["device_name"],
    }


def score_weights(weights_directory: Path, data_directory: Path, output_directory: Path, results_path: Path) -> None:
    arguments = "evaluate", f"--checkpoint={weights_directory}", f"--output={output_directory}"
    run_command(data_directory, "busi breast", *arguments)
    shutil.copy(output_directory / "per_image.csv", results_path)


def build_weights(bundle: str, data_directory: Path) -> None:
    """Ship the stage with normal images that validates best, and score it and the first stage."""
    runs, results_directory = train_stages(bundle, data_directory), RESULTS_DIRECTORY / bundle
    stages = pd.DataFrame(
        stage._asdict() | summarize_run(run) for stage, run in zip(RECIPES[bundle], runs, strict=True)
    )
    best_index = int(stages["validation"][1:].idxmax())
    ship_run(runs[best_index])
    results_directory.mkdir(parents=True, exist_ok=True)
    stages["is_shipped"] = stages.index == best_index
    stages.to_csv(results_directory / "stages.csv", index=False, float_format="%.4f")
    for name, weights_directory in {"shipped": REPOSITORY / "bundles" / bundle / "models", "stage1": runs[0]}.items():
        output_directory = runs[0].with_name(f"{name}_scores")
        score_weights(weights_directory, data_directory, output_directory, results_directory / f"{name}.csv")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("bundles", nargs="*", choices=list(RECIPES), help="default: all")
    arguments = parser.parse_args()
    for bundle in arguments.bundles or RECIPES:
        build_weights(bundle, arguments.data.resolve())


if __name__ == "__main__":
    main()
