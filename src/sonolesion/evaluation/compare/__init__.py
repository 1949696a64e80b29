"""``sonolesion compare``: train and score methods on the same folds, and write a report."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ...datasets.layouts import Paths, resolve_paths
from ...errors import SonolesionError
from ...files import resolve_output_directory
from ..comparison import MethodResult
from ..report import write_report
from ..scores import read_scores
from .cost import measure_cost
from .directory import ComparisonDirectory
from .methods import Method, parse_methods

logger = logging.getLogger(__name__)


def compare_methods(
    names: Sequence[str],
    *,
    data: Paths,
    output: str | Path,
    external: Paths = (),
    folds: Sequence[int] = (0,),
    shared: Sequence[str] = (),
    seed: int = 0,
    report_only: bool = False,
) -> Path:
    """Run each method and fold that has no scores yet, write the report, and return its path.

    Args:
        names: the methods, in the syntax of :class:`Method`.
        external: datasets that are scored in full and never trained on.
        shared: overlays and settings for every method.
        report_only: train nothing, and report the methods that are complete.

    Raises:
        SonolesionError: a method failed. The other methods are run and reported first.
    """
    methods, folds = parse_methods(names, shared), sorted(set(folds))
    directory = ComparisonDirectory(
        resolve_output_directory(output),
        data=resolve_paths(data, "data"),
        external=resolve_paths(external) if external else [],
        seed=seed,
        mask_labels=methods[0].evaluation.get("mask_labels"),
        skip_bad_files=all(method.evaluation.get("skip_bad_files") for method in methods),
    )
    pending_runs = [(method, fold) for fold in folds for method in methods if not directory.is_scored(method, fold)]
    failed_names = []
    for number, (method, fold) in enumerate([] if report_only else pending_runs, 1):
        logger.info("== %s, fold %d (%d of %d)", method.name, fold, number, len(pending_runs))
        try:
            directory.run_method(method, fold)
        except SonolesionError as error:
            logger.error("%s", error)
            failed_names.append(method.name)
    scored_methods = [method for method in methods if all(directory.is_scored(method, fold) for fold in folds)]
    if not scored_methods:
        raise SonolesionError(f"no method has scores in {directory.path} for folds {folds}, so there is no report")
    results = [_load_result(directory, method, folds) for method in scored_methods]
    report_path = write_report(directory.path, results, trained_on=directory.training_dataset_names, folds=folds)
    logger.info("The comparison is in %s", report_path.absolute())
    if failed_names:
        raise SonolesionError(f"these methods failed and are not reported: {', '.join(dict.fromkeys(failed_names))}")
    return report_path


def _load_result(directory: ComparisonDirectory, method: Method, folds: Sequence[int]) -> MethodResult:
    records = pd.DataFrame([directory.read_record(method, fold) for fold in folds])
    tables = [
        read_scores(directory.get_scores_path(method, fold) / "per_image.csv").assign(fold=fold) for fold in folds
    ]
    model_settings = records["model"][0]
    training_costs = records[["epochs", "minutes", "processor_minutes"]].mean().to_dict()
    costs = {"image_size": model_settings["image_size"], **training_costs, **measure_cost(method, model_settings)}
    return MethodResult(method.name, pd.concat(tables, ignore_index=True), costs)
