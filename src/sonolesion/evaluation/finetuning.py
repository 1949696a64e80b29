"""The scores of a fine-tuned run and of its starting weights, on the same held-out patients."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from ..bundle.checkpoint import Checkpoint
from ..bundle.config import get_config_path
from ..bundle.workflow import run_workflow
from ..datasets.splits import TEST
from ..engines.distributed import get_rank
from ..files import read_json
from ..training.run_directory import FORMAT_VERSION
from ..writers.spreadsheet import write_csv
from .comparison import MethodResult, compute_paired_difference
from .intervals import Estimate
from .scores import read_scores
from .summary import METRIC_TITLES, summarize_scores

logger = logging.getLogger(__name__)

_STAGES = ("before", "after")


def score_finetuning(bundle_root: Path, run_directory: Path) -> None:
    """Evaluate both weights into ``evaluation/`` of the finished run, and write and log their comparison."""
    settings = read_json(run_directory / "settings.json", version=FORMAT_VERSION)["settings"]
    weights = [Checkpoint(bundle_root=bundle_root, checkpoint=path) for path in (settings["checkpoint"], run_directory)]
    if not any(entry.role == TEST for entry in weights[1].split.images):
        logger.info("No image is held out, so there are no scores before and after.")
        return
    output_directory = run_directory / "evaluation"
    for stage, scored_weights, other_weights in zip(_STAGES, weights, weights[::-1], strict=True):
        logger.info("Scoring the weights from %s fine-tuning.", stage)
        run_workflow(
            [get_config_path(bundle_root, "evaluate")],
            bundle_root=bundle_root,
            output_dir=output_directory / stage,
            checkpoint=scored_weights.path,
            split_file=other_weights.path.with_name("split.json"),
            mask_labels=settings["mask_labels"],
            **{name: settings[name] for name in ("dataset_dir", "device", "skip_bad_files")},
        )
    if get_rank() == 0:
        before, after = (
            MethodResult(stage, read_scores(output_directory / stage / "per_image.csv").assign(fold=0), {})
            for stage in _STAGES
        )
        rows = [
            {"dataset": dataset, "metric": metric, "stage": stage, **asdict(estimate)}
            for dataset in after.scores["dataset"].unique()
            for metric, stage, estimate in _compare_stages(before, after, dataset)
        ]
        write_csv(output_directory / "before_after.csv", pd.DataFrame(rows))


def _compare_stages(before: MethodResult, after: MethodResult, dataset: str) -> Iterator[tuple[str, str, Estimate]]:
    """Log and yield the main metrics of both stages on ``dataset``, and the paired change of the first metric."""
    tables = [result.scores[result.scores["dataset"] == dataset] for result in (before, after)]
    estimates = dict(zip(_STAGES, (summarize_scores(table, METRIC_TITLES) for table in tables), strict=True))
    logger.info(
        "%s: before and after, on %d images of %d held-out patients",
        dataset,
        len(tables[1]),
        tables[1]["group"].nunique(),
    )
    for metric, title in METRIC_TITLES.items():
        known_estimates = {stage: estimates[stage][metric] for stage in _STAGES if metric in estimates[stage]}
        if known_estimates:
            logger.info(
                "  %s: %s", title, ", ".join(f"{stage} {value:.3f}" for stage, value in known_estimates.items())
            )
        yield from ((metric, stage, estimate) for stage, estimate in known_estimates.items())
    if difference := compute_paired_difference(after, before, dataset):
        metric, change = difference
        logger.info("  Change in %s, paired: %s", METRIC_TITLES.get(metric, metric), format(change, "+.3f"))
        if change.high is not None and change.high < 0:
            logger.warning("Fine-tuning made the model worse on %s: keep the starting weights.", dataset)
        yield metric, "change", change
