"""The tables of ``docs/descriptors.md``, from the out-of-fold terms in ``descriptors.csv``."""

import numpy as np
import pandas as pd

from sonolesion.evaluation.intervals import Bootstrap
from sonolesion.evaluation.markdown import format_table
from sonolesion.findings.descriptors.lexicon import DESCRIPTOR_NAMES

from . import RESULTS_DIRECTORY


def load_terms() -> pd.DataFrame:
    """BrEaST has no orientation labels, so the reference orientation is that of the true mask."""
    terms = pd.read_csv(RESULTS_DIRECTORY / "descriptors.csv")
    return terms.assign(
        true_orientation=terms["name"].map(terms.query("variant == 'true'").set_index("name").orientation)
    )


def _format_kappa(terms: pd.DataFrame, descriptor: str) -> str:
    """Return Cohen's kappa with its interval. scikit-learn's function is too slow for 1,000 resamples of each cell."""
    pairs = terms[[descriptor, f"true_{descriptor}"]].dropna()
    if pairs.empty:
        return "`null`"
    predicted, true = np.unique(pairs.to_numpy(str), return_inverse=True)[1].T

    def compute_kappa(rows: np.ndarray) -> float:
        chance = np.mean(np.bincount(true[rows], minlength=predicted.max() + 1)[predicted[rows]]) / len(rows)
        return (np.mean(predicted[rows] == true[rows]) - chance) / (1 - chance)

    return format(Bootstrap(pairs.index).compute_estimate(compute_kappa), ".2f")


def format_kappa_table() -> str:
    terms = load_terms()
    queries = {
        "True masks": "variant == 'true'",
        "**The default model's masks**": "variant == 'default'",
        "… images that did not train it": "variant == 'default' and not trained_network",
        "… malignancy odds divided by 4": "variant == 'lower_odds'",
        "… malignancy odds multiplied by 4": "variant == 'higher_odds'",
        "SK-U-Net's masks, no malignancy": "variant == 'other_bundle'",
    }
    rows = [
        [
            title,
            str(len(subset := terms.query(query))),
            *(
                "" if (title, name) == ("True masks", "orientation") else _format_kappa(subset, name)
                for name in DESCRIPTOR_NAMES
            ),
        ]
        for title, query in queries.items()
    ]
    return format_table(["Input", "n", *(name.replace("_", " ").capitalize() for name in DESCRIPTOR_NAMES)], rows)


def format_term_table() -> str:
    terms = load_terms().query("variant == 'default'")
    rows = [
        [f"`{name}`", f"`{term}`", *map(str, (len(group), (terms[name] == term).sum(), (group[name] == term).sum()))]
        for name in DESCRIPTOR_NAMES
        for term, group in terms.groupby(f"true_{name}")
    ]
    return format_table(["Descriptor", "Term", "In the reference", "Predicted", "In both"], rows)


TABLES = {"descriptor_kappas": format_kappa_table, "descriptor_terms": format_term_table}
