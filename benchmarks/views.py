"""Rate the lesions of BUS-BRA that have two views, and write ``views.csv``.

    python benchmarks/views.py BUSBRA

The files ``-l`` and ``-r`` of a case are the halves of one split screen: two views of one biopsied lesion. Only the
validation and test images of the default model's split are rated.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd

from sonolesion import Predictor
from sonolesion.bundles import DEFAULT_BUNDLE, get_bundle_path
from sonolesion.datasets.exam_manifest import ManifestRow
from sonolesion.datasets.splits import Split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="BUSBRA")
    root = parser.parse_args().data
    split = Split.load(get_bundle_path(DEFAULT_BUNDLE) / "models/split.json")
    roles = {entry.name.removesuffix(".png"): entry.role for entry in split.images if entry.dataset == "bus_bra"}
    table = pd.read_csv(root / "bus_data.csv")
    table = table.assign(role=table["ID"].map(roles)).query("role in ('validation', 'test') and Side != 'single'")
    manifest = {root / f"Images/{row.ID}.png": ManifestRow(str(row.Case), lesion="1") for row in table.itertuples()}
    with tempfile.TemporaryDirectory() as directory:
        Predictor().predict(list(manifest), directory, formats="", manifest=manifest)
        findings = json.loads((Path(directory) / "findings.json").read_text())
    rows = []
    for exam in findings["exams"]:
        case = table.iloc[exam["images"][0]]
        first_view, second_view = (findings["images"][index]["malignancy"] for index in exam["images"])
        rows.append(
            {
                "case": case["Case"],
                "role": case["role"],
                "diagnosis": case["Pathology"],
                "first_view": first_view,
                "second_view": second_view,
                "exam": exam["malignancy"],
                "is_joined": any(lesion["view_count"] == 2 for lesion in exam["lesions"]),
            }
        )
    pd.DataFrame(rows).to_csv(Path(__file__).with_suffix(".csv"), index=False, lineterminator="\n")


if __name__ == "__main__":
    main()
