import json
import unicodedata

import nrrd
import pytest

from sonolesion.datasets.layouts import find_dataset, find_datasets
from tests.datasets.builders import list_problems, summarize_cases, write_masks
from tests.helpers import make_box_mask, make_dicom, make_texture, raises_user_error, save_dicom

NFC_NAME, NFD_NAME = (unicodedata.normalize(form, "lesión") for form in ("NFC", "NFD"))


@pytest.fixture
def root(tmp_path):
    write_masks(tmp_path / "data", *(f"{kind}/{name}.png" for kind in ("images", "masks") for name in "abc"))
    return tmp_path / "data"


def test_images_are_paired_with_masks(tmp_path):
    write_masks(tmp_path, "Images/a.png", "masks/a.png", "masks/a_mask_2.png", "Images/a_1.JPG", "masks/A_1_mask.png")
    write_masks(tmp_path, "masks/1.2.840.5.png", "masks/b.dcm.mask.png", "Images/unlabeled.png", "masks/orphan.png")
    write_masks(tmp_path, "Images/normal/n.png", "Images/slicer.png", f"Images/{NFD_NAME}.png", f"masks/{NFC_NAME}.png")
    nrrd.write(str(tmp_path / "masks/slicer.seg.nrrd"), make_box_mask().T.astype("uint8"))
    for name in ("1.2.840.5", "b.dcm"):
        save_dicom(tmp_path / "Images" / name, make_dicom(make_texture()))
    (tmp_path / "Images/notes.txt").write_text("not an image")
    (tmp_path / "batches.csv").write_text("image,label\na.png,first\n")
    (tmp_path / "notes.csv").write_text("Größe;Alter\n", encoding="cp1252")
    dataset = find_dataset(tmp_path)
    assert summarize_cases(dataset) == {
        "a.png": (["a.png", "a_mask_2.png"], None, None),
        "a_1.JPG": (["A_1_mask.png"], None, None),
        "1.2.840.5": (["1.2.840.5.png"], None, None),
        "b.dcm": (["b.dcm.mask.png"], None, None),
        "n.png": ([], "normal", None),
        "slicer.png": (["slicer.seg.nrrd"], None, None),
        f"{NFD_NAME}.png": ([f"{NFC_NAME}.png"], None, None),
    }
    assert {name for name, _ in list_problems(dataset)} == {"unlabeled.png", "orphan.png"}


@pytest.mark.parametrize(
    "pattern",
    [
        "{kind}/x{n}/{side}.png",
        "{kind}/x{n}/{side}/a.png",
        "export/x{n}/{kind}/{side}.png",
        "train/{kind}/benign/x{n}/{side}.png",
        "{kind}/site_{side}/x{n}/a.png",
        "{kind}/x{n}/study{n}{side}/a.png",
    ],
)
@pytest.mark.parametrize("patient_count", [2, 3, 5])
def test_subdirectories_are_patients(tmp_path, pattern, patient_count):
    patients_and_sides = [(n, side) for n in range(patient_count) for side in "LR"]
    for kind in ("images", "masks"):
        write_masks(tmp_path, *(pattern.format(kind=kind, n=n, side=side) for n, side in patients_and_sides))
    patients = sorted(case.patient_directory for case in find_dataset(tmp_path).cases)
    assert patients == [f"x{n}" for n, _ in patients_and_sides]


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["train", "test"], [None, None]),
        (["ge/p1", "ge/p2", "philips/p3"], ["p1", "p2", "p3"]),
        (["x"], ["x"]),
        (["img"], [None]),
        (["Benign cases", "malignant_images", "cyst", "patient_data_v2", "patients_2024"], [None] * 5),
        (["hospitalA/ab", "hospitalB/cd"], ["ab", "cd"]),
        (["patient_scans_2024/p1", "patient_scans_2024/patient_S2"], ["p1", "patient_s2"]),
        (["TR", "TS", "VL"], ["tr", "ts", "vl"]),
    ],
)
def test_patient_level_is_chosen_by_name(tmp_path, directories, expected):
    write_masks(tmp_path, *(f"{kind}/{directory}/a.png" for kind in ("images", "masks") for directory in directories))
    assert [case.patient_directory for case in find_dataset(tmp_path).cases] == expected


def write_nnunet_dataset(root, labels):
    write_masks(root, "imagesTr/a_001_0000.png", "labelsTr/a_001.png", "imagesTs/a_002_0000.png")
    (root / "dataset.json").write_text(json.dumps({"channel_names": {"0": "US"}, "labels": labels}))


def test_nnunet_layout_uses_test_images_only_with_their_labels(tmp_path):
    write_nnunet_dataset(tmp_path, {"background": 0, "lesion": 1})
    dataset = find_dataset(tmp_path)
    assert (summarize_cases(dataset), dataset.problems) == ({"a_001_0000.png": (["a_001.png"], None, None)}, [])
    assert dataset.notes == ["1 images in imagesTs are skipped: there is no labelsTs"]
    write_masks(tmp_path, "labelsTs/a_002.png", "imagesTr/a_001_0001.png")
    (tmp_path / "cases.csv").write_text("image,diagnosis\na_001,benign\na_002,malignant\n")
    dataset = find_dataset(tmp_path)
    assert [(case.diagnosis, case.patient_directory) for case in dataset.cases] == [
        ("benign", None),
        ("malignant", None),
    ]
    assert [cause[:34] for _, cause in list_problems(dataset)] == ["is an additional nnU-Net channel, "]


@pytest.mark.parametrize(
    "labels", [{"background": 0, "gland": 1, "Tumor": 2}, {"0": "air", "1": "gland", "2": "Tumor"}]
)
def test_nnunet_labels_are_selected_by_name(tmp_path, labels):
    write_nnunet_dataset(tmp_path, labels)
    with raises_user_error("dataset.json: has the labels 1 (gland) and 2 (Tumor)"):
        find_dataset(tmp_path)
    assert find_dataset(tmp_path, mask_labels="tumor").cases[0].masks[0].labels == ("2",)


def test_numbered_mask_directories_are_labels(tmp_path):
    write_masks(tmp_path, "images/0.png", "images/1.png", "masks/0/0.png", "masks/0/1.png")
    assert [len(case.masks) for case in find_dataset(tmp_path).cases] == [1, 1]
    write_masks(tmp_path, "masks/1/0.png", "masks/1/1.png")
    with raises_user_error("masks: has the labels 0 and 1"):
        find_dataset(tmp_path)
    for selection, expected in [(0, ["0"]), (1, ["1"]), ("all", ["0", "1"])]:
        case = find_dataset(tmp_path, mask_labels=selection).cases[0]
        assert [mask.path.parent.name for mask in case.masks] == expected
    with raises_user_error("mask_labels is 7, but"):
        find_dataset(tmp_path, mask_labels=7)


def test_numbered_patient_directories_are_not_labels(tmp_path):
    write_masks(tmp_path, *(f"{kind}/{number}/a.png" for kind in ("images", "masks") for number in range(2)))
    assert [(case.patient_directory, len(case.masks)) for case in find_dataset(tmp_path).cases] == [("0", 1), ("1", 1)]


@pytest.mark.parametrize("heading", ["Class", "label"])
def test_details_table_gives_patients_and_diagnoses(root, heading):
    (root / "masks/b.png").unlink()
    (root / "cases.csv").write_text(
        f"File;Patient;{heading}\na;7.0;benign\nb.png;007;normal\nD:\\us\\images\\c.png;8;\n"
    )
    expected = {"a.png": (["a.png"], "benign", "7"), "b.png": ([], "normal", "7"), "c.png": (["c.png"], None, "8")}
    assert summarize_cases(find_dataset(root)) == expected


def test_details_table_names_the_rows_and_images_that_do_not_match(root):
    table = root / "cases.csv"
    table.write_text("image,patient\na,1\nimg_b,1\nimg_c,2\n")
    with raises_user_error("row 3 (img_b), row 4 (img_c), and no row matches images/b.png, images/c.png"):
        find_dataset(root)
    table.write_text("image,patient\na,1\nb,1\nc,2\nd,3\n")
    assert find_dataset(root).notes == ["cases.csv: no image matches row 5 (d)"]
    table.write_text("image,patient\na,1\nb,1\n")
    assert [(name, cause[:27]) for name, cause in list_problems(find_dataset(root))] == [
        ("c.png", "has no patient in cases.csv")
    ]
    table.write_text("image,patient\na,1\nb,1\nc,2\na,2\n")
    with raises_user_error("row 5: a is listed again with another patient"):
        find_dataset(root)


@pytest.mark.parametrize("heading", ["Name", "ID", "Bild"])
def test_details_table_is_matched_by_content_under_any_heading(root, heading):
    (root / "cases.csv").write_text(f"{heading},patient\na.png,1\nb.png,1\nc.png,2\n")
    assert [case.patient for case in find_dataset(root).cases] == ["1", "1", "2"]


@pytest.mark.parametrize(
    "files",
    [
        {"config.json": "{broken"},
        {"manifest.json": '{"version": 1}'},
        {"lines.json": '{"image": "images/a.png", "label": "benign"}\n' * 2},
        {"transforms.json": '// a comment\n{"keys": ["image", "label"]}'},
        {"classes.json": '[{"image": "images/a.png", "label": "benign"}]'},
        {"other.json": '{"training": [{"image": "x.png", "label": "y.png"}]}'},
        {"images/meta.json": "{}", "masks/findings.json": "{}"},
        {"labels/.finished/a": "", "labels/a.png.mask.png": ""},
        {"out/.finished/a": "", "out/images/a.png.mask.png": ""},
        {"images/out/findings.json": "{}", "images/out/findings.csv": "", "images/out/a.overlay.png": ""},
        {"images/run/settings.json": "{}", "images/run/split.json": "{}", "images/run/curves.png": ""},
        {"masks/scores/summary.json": "{}", "masks/scores/per_image.csv": "", "masks/scores/overlays.png": ""},
        {"images/workspace/labels.sqlite": "", "images/workspace/submitted/1.mask.png": ""},
        {"summary.json": "{}", "per_image.csv": "name,diagnosis\nimages/a.png,benign\n"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_unrelated_files_and_output_directories_change_nothing(root, files):
    expected = find_dataset(root)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    assert find_dataset(root) == expected


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("alias", "images"),
        ("labels", "masks"),
        ("parent", ".."),
        ("images/cycle", "."),
        ("images/shortcut", "../masks"),
        ("backup", "../other"),
        ("images/latest.png", "a.png"),
        ("masks/latest.png", "a.png"),
        ("images/dangling.png", "missing.png"),
        ("dangling.csv", "missing.csv"),
    ],
)
def test_symbolic_link_changes_nothing(root, link, target):
    write_masks(root.parent / "other", "images/x.png", "masks/x.png")
    expected = find_dataset(root).cases
    (root / link).symlink_to(target)
    dataset = find_dataset(root)
    assert (dataset.cases, dataset.problems) == (expected, [])


def test_data_set_made_of_links_is_read(root, tmp_path):
    (tmp_path / "linked/masks").mkdir(parents=True)
    (tmp_path / "linked/images").symlink_to(root / "images")
    for name in "abc":
        (tmp_path / f"linked/masks/{name}.png").symlink_to(root / "masks/a.png")
    assert summarize_cases(find_dataset(tmp_path / "linked")) == summarize_cases(find_dataset(root))


def test_paths_without_a_data_set_are_rejected(tmp_path):
    for paths, cause in [
        (None, "--dataset_dir"),
        (tmp_path / "x", "does not exist"),
        (tmp_path, "no labeled data set"),
    ]:
        with raises_user_error(cause):
            find_datasets(paths)


def test_damaged_datalist_is_an_error_and_a_partial_one_names_the_omitted_images(root):
    datalist = '{"training": [{"image": "images/a.png", "label": "masks/a.png", "patient": 1}]}'
    (root / "fold0.json").write_text(datalist[:-2])
    with raises_user_error("fold0.json: is not a MONAI datalist"):
        find_dataset(root)
    (root / "fold0.json").write_text(datalist)
    assert find_dataset(root).notes == [
        "2 images are skipped, because fold0.json does not list images/b.png, images/c.png"
    ]


def test_patients_of_numbered_images_are_not_ignored(tmp_path):
    write_masks(tmp_path, *(f"{kind}/{number}.png" for kind in ("images", "masks") for number in (1, 2, 3)))
    (tmp_path / "cases.csv").write_text("id,patient\n1,7\n2,7\n3,8\n")
    with raises_user_error("rename the column 'id' to 'image'"):
        find_dataset(tmp_path)
    (tmp_path / "cases.csv").write_text("patient,age\n1,40\n2,50\n")
    assert len(find_dataset(tmp_path).cases) == 3


def test_predictions_in_the_only_mask_directory_are_labels(tmp_path):
    outputs = ["p1/a.png.mask.png", "p1/a.png.overlay.png", f"report_files/ab/{'0' * 18}.0.jpg"]
    write_masks(tmp_path, "images/p1/a.png", *(f"masks/{name}" for name in outputs))
    (tmp_path / "masks/.finished").mkdir()
    dataset = find_dataset(tmp_path)
    assert (summarize_cases(dataset), dataset.problems) == ({"a.png": (["a.png.mask.png"], None, None)}, [])
