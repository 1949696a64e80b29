"""The table in ``docs/labelling.md``, from ``label_server.csv``."""

import pandas as pd

from sonolesion.evaluation.markdown import format_table

from . import RESULTS_DIRECTORY


def format_label_server_table() -> str:
    measurements = pd.read_csv(RESULTS_DIRECTORY / "label_server.csv")
    rows = [[row.job, f"{row.small:,.0f}", f"{row.large:,.0f}"] for row in measurements.itertuples()]
    return format_table(["Request", "Small, ms", "Large, ms"], rows)


TABLES = {"label_server": format_label_server_table}
