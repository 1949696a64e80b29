"""The data that the report's scripts read: a record for each input file, and one for each exam."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from ...findings.risk import RiskCategory
from ...findings.schema import ExamJson, ExamLesionJson, RatedLesionJson, ViewJson
from ...scans.regions import Box
from ..entries import Entry
from .previews import Preview

type Record = dict[str, Any]

_RANKS: dict[str | None, int] = {None: -1} | {category: rank for rank, category in enumerate(RiskCategory)}
_LESION_KEYS = (
    *("id", "confidence", "malignancy", "risk_category", "descriptors", "frame_count", "joined_by"),
    *("area_mm2", "depth_mm"),
)


def build_file_record(entry: Entry, preview: Preview | None) -> Record:
    """Return the record of one input. Its polygons have the ids of the exam's lesions, or None for a flicker."""
    if preview is None:
        return {"source": entry["source"], "status": entry["status"], "cause": entry["error"]}
    exam_lesion_ids = {lesion["id"]: lesion["exam_lesion"] for lesion in entry["lesions"]}
    return {
        **preview,
        "images": list(preview["images"]),
        "polygons": [[(exam_lesion_ids[key], points) for key, points in frame] for frame in preview["polygons"]],
        "source": entry["source"],
        "status": "not_breast" if entry["is_breast"] is False else "ok",
        "cause": entry["malignancy_withheld"],
        "exam": entry["exam"],
        "malignancy": entry["malignancy"],
        "risk_category": entry["risk_category"],
        "notes": _list_notes(entry),
    }


def build_exam_records(exams: Sequence[ExamJson], entries: Sequence[Entry]) -> list[Record]:
    """Return the records of ``exams``, and the lesions of each, by descending risk. Unrated exams are last."""

    def get_priority(exam: ExamJson) -> tuple[float, ...]:
        confidence = max((lesion["confidence"] for lesion in exam["lesions"]), default=0)
        return _RANKS[exam["risk_category"]], exam["is_breast"] is not False, exam["malignancy"] or 0, confidence

    return [_build_exam_record(exam, entries) for exam in sorted(exams, key=get_priority, reverse=True)]


def _get_lesion_priority(lesion: RatedLesionJson) -> tuple[float, ...]:
    return _RANKS[lesion["risk_category"]], lesion["malignancy"] or 0, lesion["confidence"]


def _build_exam_record(exam: ExamJson, entries: Sequence[Entry]) -> Record:
    """``views`` has the file indices of each still, cine or sweep. ``key_view`` is the ``[file index, frame]`` to open.

    ``has_unlisted_risk`` means that the exam is rated above ``low``, and above all its lesions, by a candidate that
    is below the confidence threshold. ``key`` identifies the exam in a later report, where its id may differ.
    """
    lesions = sorted(exam["lesions"], key=_get_lesion_priority, reverse=True)
    sweep_indices = {index for sweep in exam["sweeps"] for index in sweep}
    views = sorted([*exam["sweeps"], *([index] for index in exam["images"] if index not in sweep_indices)], key=min)
    listed_rank = max([_RANKS[RiskCategory.LOW], *(_RANKS[lesion["risk_category"]] for lesion in lesions)])
    has_unlisted_risk = _RANKS[exam["risk_category"]] > listed_rank
    if lesions and not has_unlisted_risk:
        key_view: Sequence[int | None] = _get_position(lesions[0]["key_view"])
    else:
        key_view = max(exam["images"], key=lambda index: entries[index]["malignancy"] or 0), None
    values: Record = {**exam}
    return {
        **{key: values[key] for key in ("id", "patient", "side", "is_breast", "malignancy", "risk_category")},
        "key": hashlib.sha256(json.dumps(exam["sources"]).encode()).hexdigest()[:16],
        "has_unlisted_risk": has_unlisted_risk,
        "views": views,
        "key_view": key_view,
        "lesions": [_build_lesion_record(lesion, entries) for lesion in lesions],
    }


def _build_lesion_record(lesion: ExamLesionJson, entries: Sequence[Entry]) -> Record:
    values: Record = {**lesion}
    size, unit = _select_size(lesion, entries[lesion["key_view"]["image"]])
    return {
        **{key: values[key] for key in _LESION_KEYS},
        "size": size,
        "unit": unit,
        "key_view": _get_position(lesion["key_view"]),
        "views": list(map(_get_position, lesion["views"])),
    }


def _get_position(view: ViewJson) -> tuple[int, int]:
    return view["image"], view["frame"]


def _select_size(lesion: ExamLesionJson, entry: Entry) -> tuple[list[float | None], str]:
    """Return the two diameters in millimeters, or else in pixels, or else the sides of a detector's box."""
    if lesion["longest_diameter_mm"] is not None:
        return [lesion["longest_diameter_mm"], lesion["perpendicular_diameter_mm"]], "mm"
    if lesion["longest_diameter_px"] is not None:
        return [lesion["longest_diameter_px"], lesion["perpendicular_diameter_px"]], "px"
    key = lesion["key_view"]["lesion"], lesion["key_view"]["frame"]
    box = next(Box(*item["box"]) for item in entry["lesions"] if (item["id"], item["frame"]) == key)
    return [max(box.width, box.height), min(box.width, box.height)], "px (box)"


def _list_notes(entry: Entry) -> list[str]:
    notes = list(entry["notes"])
    if entry["malignancy_withheld"]:
        notes.append(f"not rated: {entry['malignancy_withheld']}")
    if entry["lesions"] and not all(region["spacing_mm"] for region in entry["regions"]):
        notes.append(f"no millimeters: {entry['calibration_note'] or 'the file has no calibration'}")
    if entry["dropped_lesion_count"]:
        notes.append(f"findings dropped because too few frames show them: {entry['dropped_lesion_count']}")
    return notes
