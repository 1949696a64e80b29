"""The public data sets, as they are downloaded. Each reader returns None for a directory with another layout."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from ...errors import BadFileError
from ...scans.masks import ALL_LABELS, MaskFile
from ..cases import DIAGNOSES, Case, LabeledDataset
from ..tables import Columns, NoHeaderError, Row, format_list, read_table
from .directory import DatasetDirectory, normalize_name

_BREAST_NORMAL_NAMES = ("case045.png", "case061.png", "case209.png", "case213.png")  # published without a mask

_MasksByImage = dict[str, tuple[MaskFile, ...]]


def find_busi(directory: DatasetDirectory) -> LabeledDataset | None:
    """Al-Dhabyani et al. 2020, with the comment list of Pawłowska et al. 2023 where that is present."""
    stem = r"(?:benign|malignant|normal) \(\d+\)"
    masks = _group_masks(directory.find_files(rf"{stem}_mask(_\d+)?\.png"), r"_mask(_\d+)?")
    if not masks:
        return None
    dataset = LabeledDataset("busi", "BUSI", published=True)
    marked = {}
    if table := directory.find_table(r"dataset_comment_list\.csv"):
        for row in read_table(table, {"names": ["Filename"]}, {"marks": ["Annotation"]}):
            names = [f"{name}.png" for name in re.findall(stem, " ".join(normalize_name(row["names"]).split()))]
            dataset.listed_duplicates.append(names)
            if len(names) == 1:  # for a group of duplicates, the list does not identify the annotated image
                marked[names[0]] = bool(re.search("measurement|doppler", normalize_name(row["marks"])))
    for name, image in directory.find_files(rf"{stem}\.png").items():
        dataset.cases.append(Case(name, image, masks.pop(name, ()), name.split()[0], marked=marked.get(name)))
    return _report_unpaired_files(dataset, masks)


def find_breast(directory: DatasetDirectory) -> LabeledDataset | None:
    """BrEaST, Pawłowska et al. 2024. One image per patient; its workbook gives the pixel size in centimeters."""
    masks = _group_masks(directory.find_files(r"case\d+_(tumor|other\d+)\.png"), r"_(tumor|other\d+)")
    if not masks:
        return None
    dataset = LabeledDataset("breast", "BrEaST", published=True)
    images = directory.find_files(r"case\d+\.png")
    columns = {"image": ["Image_filename"], "diagnosis": ["Classification"], "pixel size": ["Pixel_size"]}
    rows = _read_rows_by_image(
        dataset, directory.find_table(r"breast-lesions.*\.(xlsx|csv)"), columns, images, str.lower
    )
    for name, image in images.items():
        row = rows.get(name)
        spacing_cm = row.parse_positive_number("pixel size") if row else None
        spacing = (spacing_cm * 10, spacing_cm * 10) if spacing_cm else None
        case_masks = masks.pop(name, ())
        diagnosis = _parse_diagnosis(row) or ("normal" if name in _BREAST_NORMAL_NAMES and not case_masks else None)
        dataset.cases.append(Case(name, image, case_masks, diagnosis, spacing_mm=spacing, row=row))
    return _report_unpaired_files(dataset, masks)


def find_bus_uclm(directory: DatasetDirectory) -> LabeledDataset | None:
    """BUS-UCLM, Vallez et al. 2025. The first four letters of a name are the patient."""
    pattern = r"[a-z]{4}_\d{3}\.png"
    table = directory.find_table(r"info\.csv")
    images = directory.find_files(pattern, parent_pattern="images") if table else {}
    if not images:
        return None
    dataset = LabeledDataset("bus_uclm", "BUS-UCLM", published=True)
    masks = _group_masks(directory.find_files(pattern, parent_pattern="masks"))
    columns = {"image": ["Image"], "diagnosis": ["Label"], "doppler": ["Doppler"], "marks": ["Marks"]}
    try:
        rows = _read_rows_by_image(dataset, table, columns, images, str)
    except NoHeaderError:  # an unrelated info.csv
        return None
    defective_names = [name for name in images if name.startswith("hesn_")]
    dataset.excluded_images = [images[name] for name in defective_names]
    if defective_names:
        dataset.notes.append(f"left out {len(defective_names)} HESN images, whose published masks have another size")
    for name, image in images.items():
        case_masks = masks.pop(name, ())
        if name not in defective_names:
            row = rows.get(name)
            marked = any(row[column].lower().startswith("y") for column in ("doppler", "marks")) if row else None
            dataset.cases.append(
                Case(name, image, case_masks, _parse_diagnosis(row), patient=name[:4], marked=marked, row=row)
            )
    return _report_unpaired_files(dataset, masks)


def find_bus_bra(directory: DatasetDirectory) -> LabeledDataset | None:
    """BUS-BRA, Gómez-Flores et al. 2024. A patient may have a left and a right image."""
    images = directory.find_files(r"bus_\d+-[lrs]\.png")
    if not images:
        return None
    dataset = LabeledDataset("bus_bra", "BUS-BRA", published=True)
    masks = _group_masks(directory.find_files(r"mask_\d+-[lrs]\.png"), "^mask_", "bus_")
    columns = {"image": ["ID"], "diagnosis": ["Pathology"], "patient": ["Case"]}
    rows = _read_rows_by_image(
        dataset, directory.find_table(r"bus_data\.csv"), columns, images, lambda cell: f"{cell}.png"
    )
    for name, image in images.items():
        row = rows.get(name)
        patient = (row and row.parse_identifier("patient")) or name[4:-6].lstrip("0")
        dataset.cases.append(Case(name, image, masks.pop(name, ()), _parse_diagnosis(row), patient=patient, row=row))
    return _report_unpaired_files(dataset, masks)


def find_udiat(directory: DatasetDirectory) -> LabeledDataset | None:
    """UDIAT's Dataset B, Yap et al. 2018. Its workbook may hold an image's name as a plain number."""
    images = directory.find_files(r"\d{6}\.png", parent_pattern="original")
    masks = _group_masks(directory.find_files(r"\d{6}\.png", parent_pattern="gt"))
    if not images or not masks:
        return None
    dataset = LabeledDataset("udiat", "UDIAT", published=True)
    columns = {"image": ["Image"], "diagnosis": ["Type"]}
    table = directory.find_table(r"datasetb\.(xlsx|csv)")
    rows = _read_rows_by_image(dataset, table, columns, images, _get_udiat_image_name)
    for name, image in images.items():
        row = rows.get(name)
        dataset.cases.append(Case(name, image, masks.pop(name, ()), _parse_diagnosis(row), row=row))
    return _report_unpaired_files(dataset, masks)


def _get_udiat_image_name(cell: str) -> str:
    """Return the file name for a number in any spreadsheet format, or for a file name."""
    return re.sub(r"\.0{1,2}$|\D", "", normalize_name(cell)).zfill(6) + ".png"


PUBLISHED_READERS = (find_busi, find_breast, find_bus_uclm, find_bus_bra, find_udiat)


def _group_masks(masks: dict[str, Path], pattern: str = "^", replacement: str = "") -> _MasksByImage:
    """Group ``masks`` by image name, which is the mask's name with ``pattern`` replaced. All colors mark lesions."""
    masks_by_image: _MasksByImage = defaultdict(tuple)
    for name, path in masks.items():
        masks_by_image[re.sub(pattern, replacement, name)] += (MaskFile(path, ALL_LABELS),)
    return dict(masks_by_image)


def _read_rows_by_image(
    dataset: LabeledDataset,
    table: Path | None,
    columns: Columns,
    images: dict[str, Path],
    get_image_name: Callable[[str], str],
) -> dict[str, Row]:
    """Return the rows of ``table`` by image name, and add a note to ``dataset`` about the ``images`` that it lacks."""
    rows = {get_image_name(normalize_name(row["image"])): row for row in read_table(table, columns)} if table else {}
    if unlisted_names := sorted(images.keys() - rows.keys()):
        reason = f"are not in {table.name} ({format_list(unlisted_names)})" if table else "came without their table"
        dataset.notes.append(f"{len(unlisted_names)} images {reason}, so their diagnosis is not known")
    return rows


def _parse_diagnosis(row: Row | None) -> str | None:
    return row.parse_choice("diagnosis", DIAGNOSES) if row else None


def _report_unpaired_files(dataset: LabeledDataset, unpaired_masks: _MasksByImage) -> LabeledDataset:
    """Report ``unpaired_masks``, and report and remove the cases that have neither a mask nor a diagnosis."""
    for masks in unpaired_masks.values():
        dataset.problems += [BadFileError(mask.path, "is a mask with no image") for mask in masks]
    unlabeled_cases = [case for case in dataset.cases if not (case.masks or case.diagnosis)]
    dataset.problems += [BadFileError(case.image, "has no mask") for case in unlabeled_cases]
    dataset.cases = [case for case in dataset.cases if case.masks or case.diagnosis]
    return dataset
