"""``evaluation.html``: one self-contained page with the scores, the plots and the worst cases."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
import pandas as pd

from ..datasets.tables import format_list
from ..errors import BadFileError
from ..files import write_atomically
from ..findings.model_info import ModelInfo
from .curves import has_curves, plot_calibration, plot_roc
from .dataset_scores import SUBGROUP_METRICS, DatasetScores
from .diagnosis_metrics import FINDING_POINT, compute_positive_flags, compute_ranking_scores, get_malignant_flags
from .levels import KEY_IMAGE_COLUMN
from .results import FAILED, NOT_BREAST
from .subgroups import SIZE_COLUMN

_CASE_COUNT = 10


class _Card(NamedTuple):
    image_url: str
    name: str
    caption: str
    error: str


def write_page(path: Path, datasets: Sequence[DatasetScores], model: ModelInfo, errors: Sequence[BadFileError]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["format_list"] = format_list
    page = environment.get_template("page.html").stream(
        model=model,
        datasets=[(dataset, _render_plots(dataset), _select_worst_cases(dataset)) for dataset in datasets],
        errors=errors,
        mask_metrics=SUBGROUP_METRICS,
        size_column=SIZE_COLUMN,
    )
    with write_atomically(path) as temporary_path:
        page.dump(str(temporary_path), errors="backslashreplace")


def _encode_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _render_plots(dataset: DatasetScores) -> dict[str, str]:
    urls = {}
    for title, plot in {"ROC curve": plot_roc, "Calibration": plot_calibration}.items() if has_curves(dataset) else ():
        plot([dataset]).savefig(stream := io.BytesIO(), format="svg", metadata={"Date": None})
        urls[title] = _encode_data_url(stream.getvalue(), "image/svg+xml")
    return urls


def _select_worst_cases(dataset: DatasetScores) -> dict[str, list[_Card]]:
    """Return the cards of each gallery, worst first. Failed files have no image, and are listed apart."""
    thumbnails = {result.case.name: result.thumbnail for result in dataset.results}

    def build_card(name: str, caption: str, error: str = "") -> _Card:
        return _Card(_encode_data_url(thumbnails[name], "image/jpeg"), name, caption, error)

    galleries = {}
    if level_scores := dataset.levels.get(dataset.level):
        table, point = level_scores.table, dataset.operating_points[0]
        is_malignant, is_positive = get_malignant_flags(table), compute_positive_flags(table, point)
        ranks = is_positive.astype(float) if point == FINDING_POINT else compute_ranking_scores(table)
        table = table.assign(
            rank=np.where(is_malignant, ranks, -ranks),
            error=np.select(
                [is_malignant & ~is_positive, ~is_malignant & is_positive], ["False negative", "False positive"], ""
            ),
        )
        for title, selection in {
            "Lowest-rated cancers": is_malignant,
            "Highest-rated non-cancers": ~is_malignant,
        }.items():
            rows = table[selection & (table["status"] != FAILED)].nsmallest(_CASE_COUNT, "rank")
            galleries[title] = [
                build_card(row[KEY_IMAGE_COLUMN], _format_rating(row), row["error"]) for _, row in rows.iterrows()
            ]
    if "dice" in dataset.images:
        rows = dataset.images.dropna(subset="dice").nsmallest(_CASE_COUNT, "dice")
        galleries["Lowest Dice"] = [build_card(row.name, f"Dice {row.dice:.2f}") for row in rows.itertuples()]
    return {title: cards for title, cards in galleries.items() if cards}


def _format_rating(row: pd.Series) -> str:
    if row["status"] == NOT_BREAST:
        return f"{row['diagnosis']}; taken for another organ"
    parts = [
        *([f"rated {row['risk_category']}"] if pd.notna(row["risk_category"]) else []),
        *([f"malignancy {row['malignancy']:.1%}"] if pd.notna(row["malignancy"]) else []),
        *([] if row["found_lesions"] else ["no finding"]),
    ]
    return f"{row['diagnosis']}; {', '.join(parts) or 'has a finding'}"
