"""Export of the server's labels as a dataset."""

import json
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ...datasets.layouts.patients import find_patient_directories
from ...files import write_atomically
from ...scans.readers import read_scan
from ...writers.spreadsheet import escape_formula
from .filenames import get_suffix

type DatalistItem = dict[str, Any]


def assign_patients(items: list[DatalistItem], image_ids: Sequence[str]) -> list[DatalistItem]:
    """Return ``items`` with a serial number as ``patient``, so that no patient id is exported.

    An item's patient is the first of: the submitted id, the DICOM id, its patient directory and its image id. If
    exactly one id was submitted for the scans of a DICOM id or a directory, it applies to all of those scans.

    Args:
        image_ids: every scan in the archive. Patient directories are inferred from these.
    """
    directories = find_patient_directories([tuple(image_id.split("/")) for image_id in image_ids])
    inferred_ids = [
        read_scan(item["image"]).patient or directories.get(tuple(item["id"].split("/")), item["id"]) for item in items
    ]
    submitted_ids = defaultdict(set)
    for item, inferred_id in zip(items, inferred_ids, strict=True):
        if "patient" in item:
            submitted_ids[inferred_id].add(str(item["patient"]))
    aliases = {inferred_id: min(ids) for inferred_id, ids in submitted_ids.items() if len(ids) == 1}
    patient_ids = [
        str(item.get("patient", aliases.get(inferred_id, inferred_id)))
        for item, inferred_id in zip(items, inferred_ids, strict=True)
    ]
    numbers = {patient_id: number for number, patient_id in enumerate(dict.fromkeys(patient_ids), 1)}
    return [item | {"patient": numbers[patient_id]} for item, patient_id in zip(items, patient_ids, strict=True)]


def write_dataset(path: Path, items: list[DatalistItem]) -> None:
    """Write a zip archive of the scans and masks of ``items``, with ``manifest.csv`` and ``ids.json``."""
    rows = []
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for index, item in enumerate(items):
            image_name = f"images/{index}{get_suffix(item['image'])}"
            mask_name = f"masks/{index}{get_suffix(item['label'])}"
            archive.write(item["image"], image_name)
            archive.write(item["label"], mask_name)
            diagnosis = escape_formula(item.get("diagnosis"))
            rows.append([image_name, mask_name, item["mask_labels"], item["patient"], diagnosis])
        manifest = pd.DataFrame(rows, columns=["image", "mask", "mask_labels", "patient", "diagnosis"])
        archive.writestr("manifest.csv", manifest.to_csv(index=False))
        archive.writestr("ids.json", json.dumps([item["id"] for item in items], indent=1))
