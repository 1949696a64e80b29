"""One row for each lesion, exam or patient, rated as ``findings.json`` rates its exams."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ..datasets.cases import Level, select_most_severe
from ..findings.exams import build_exams
from ..findings.exams.grouping import group_by, group_into_exams
from .results import FAILED, NOT_BREAST, RATED, ImageResult
from .subgroups import COLUMN_PREFIX, MIXED

KEY_IMAGE_COLUMN = "key_image"
"""The name of the image that represents a row: its image with the highest malignancy."""


def build_level_tables(results: Sequence[ImageResult], diagnosis_level: Level) -> dict[Level, pd.DataFrame]:
    """Return a table for ``diagnosis_level``, and for each larger unit that the data identifies.

    A diagnosis is never passed down to a smaller unit: most images of a patient with cancer may not show it.
    """
    results = [result for result in results if result.case.diagnosis]
    tables = {}
    if results and diagnosis_level is Level.IMAGE:
        tables[Level.IMAGE] = pd.DataFrame(result.to_row() | {KEY_IMAGE_COLUMN: result.case.name} for result in results)
    if any(result.case.frame is not None for result in results):  # the other frames of its cine have no result
        return tables
    for level in list(Level)[max(list(Level).index(diagnosis_level), 1) :]:
        keys = {id(result): _get_unit_key(result, level, diagnosis_level) for result in results}
        if any(keys.values()):
            units = list(group_by(results, lambda result: keys[id(result)] or result.case.name).values())  # noqa: B023
            if level is Level.LESION and diagnosis_level is Level.IMAGE:
                units = [lesion for unit in units for lesion in _split_by_exam(unit)]
            tables[level] = pd.DataFrame(
                _build_unit_row(f"{level} {number}", unit) for number, unit in enumerate(units, 1)
            )
    return tables


def _split_by_exam(results: list[ImageResult]) -> list[list[ImageResult]]:
    """Split the images with one lesion label by their headers' study and side: a label applies within an exam.

    A failed file joins the first exam that has its diagnosis.
    """
    results_by_image = {result.exam_image: result for result in results if result.exam_image}
    exams = group_into_exams(list(results_by_image)).values()
    units = [[results_by_image[image] for image in images] for images in exams]
    if len(units) < 2:
        return [results]
    for failure in (result for result in results if not result.exam_image):
        if unit := next((unit for unit in units if unit[0].case.diagnosis == failure.case.diagnosis), None):
            unit.append(failure)
        else:
            units.append([failure])
    return units


def _get_unit_key(result: ImageResult, level: Level, diagnosis_level: Level) -> Hashable:
    case, row = result.case, result.case.manifest_row
    if level is Level.LESION:
        return row.lesion and (case.exam or (result.patient, row.study, row.side), row.lesion)
    if level is diagnosis_level:
        return (case.exam,)
    return (result.patient,) if level is Level.PATIENT and result.patient else None


def _build_unit_row(name: str, results: Sequence[ImageResult]) -> dict[str, Any]:
    images = [result.exam_image for result in results if result.exam_image]
    exams = build_exams([replace(image, index=index) for index, image in enumerate(images)])
    breast_exams = [exam for exam in exams if exam["is_breast"] is not False]
    top_exam = max(breast_exams, key=lambda exam: exam["malignancy"] or 0, default=None)
    diagnosis = select_most_severe(result.case.diagnosis for result in results)
    diagnosed_results = [result for result in results if result.case.diagnosis == diagnosis]
    subgroups = {
        column: {result.scores[column] for result in results}
        for column in results[0].scores
        if column.startswith(COLUMN_PREFIX)
    }
    key_result = max(results, key=lambda result: (bool(result.thumbnail), result.scores["malignancy"] or 0))
    return {
        "dataset": results[0].dataset,
        "name": name,
        "group": results[0].group,
        "diagnosis": diagnosis,
        "status": RATED if top_exam else NOT_BREAST if exams else FAILED,
        "found_lesions": sum(len(exam["lesions"]) for exam in breast_exams),
        "malignancy": top_exam and top_exam["malignancy"],
        "risk_category": top_exam and top_exam["risk_category"] and str(top_exam["risk_category"]),
        **{
            column: max(filter(None, (result.scores[column] for result in diagnosed_results)), default=None)
            for column in ("size_mm", "size_px")
        },
        **{column: values.pop() if len(values) == 1 else MIXED for column, values in subgroups.items()},
        "table_rows": " ".join(map(str, sorted({result.case.row.number for result in results if result.case.row}))),
        "image_count": len(results),
        KEY_IMAGE_COLUMN: key_result.case.name,
    }
