"""The attention analysis in the SK-U-Net model card, from ``attention.csv``."""

import pandas as pd

from sonolesion.evaluation.markdown import format_table

from . import RESULTS_DIRECTORY


def format_attention_table() -> str:
    blocks = pd.read_csv(RESULTS_DIRECTORY / "attention.csv")
    rows = [
        [
            path.capitalize(),
            str(len(path_blocks)),
            *(
                f"{path_blocks[column].min():.2f} to {path_blocks[column].max():.2f}"
                for column in ("mean_attention", "spearman_with_area")
            ),
            str(path_blocks["n"].max()),
        ]
        for path, path_blocks in blocks.groupby(blocks["block"].str.partition(".")[0], sort=False)
    ]
    return format_table(["Path", "Blocks", "Mean attention", "Spearman correlation with lesion area", "Images"], rows)


TABLES = {"attention": format_attention_table}
