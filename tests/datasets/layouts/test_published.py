from collections import Counter

import pandas as pd
import pytest

from sonolesion import read_scan
from sonolesion.datasets.layouts import find_dataset
from sonolesion.scans.masks import read_mask
from tests.datasets.builders import list_problems, summarize_cases, write_masks
from tests.helpers import make_box_mask, raises_user_error, save_image


@pytest.mark.parametrize(
    ("name", "layout", "counts"),
    [
        ("busi", "BUSI", {"benign": 437, "malignant": 210, "normal": 133}),
        ("breast", "BrEaST", {"benign": 154, "malignant": 98, "normal": 4}),
        ("bus_uclm", "BUS-UCLM", {"benign": 135, "malignant": 74, "normal": 320}),
    ],
)
def test_public_data_set_has_its_published_counts(real_data, name, layout, counts):
    dataset = find_dataset(real_data / name)
    assert (dataset.layout, dataset.problems) == (layout, [])
    assert Counter(case.diagnosis for case in dataset.cases) == counts


def test_tables_are_found_beside_the_image_directory(real_data):
    busi = find_dataset(real_data / "busi/Dataset_BUSI_with_GT")
    assert sum(len(case.masks) > 1 for case in busi.cases) == 17
    assert len(busi.listed_duplicates) == 587
    case = find_dataset(real_data / "breast/BrEaST-Lesions_USG-images_and_masks").cases[0]
    assert case.spacing_mm == pytest.approx((0.078125, 0.078125), abs=1e-4)


def test_directory_with_several_public_data_sets_is_rejected(tmp_path):
    write_masks(tmp_path, "a/benign (1).png", "a/benign (1)_mask.png", "b/case001.png", "b/case001_tumor.png")
    with raises_user_error("several data sets (BUSI, BrEaST)"):
        find_dataset(tmp_path)


def test_busi_layout(tmp_path):
    root = tmp_path / "archive/Dataset_BUSI_with_GT"
    write_masks(root, "benign/benign (1).png", "benign/benign (1)_mask.png", "benign/benign (1)_mask_1.png")
    write_masks(root, "normal/normal (1).png", "normal/normal (1)_mask.png", "benign/benign (2)_mask.png")
    (tmp_path / "alias").symlink_to(root)
    dataset = find_dataset(tmp_path)
    assert summarize_cases(dataset) == {
        "benign (1).png": (["benign (1)_mask.png", "benign (1)_mask_1.png"], "benign", None),
        "normal (1).png": (["normal (1)_mask.png"], "normal", None),
    }
    assert list_problems(dataset) == [("benign (2)_mask.png", "is a mask with no image")]


def test_bus_uclm_merges_its_colors_whatever_labels_are_selected(tmp_path):
    write_masks(tmp_path, "images/ABCD_000.png")
    benign, malignant = make_box_mask(), make_box_mask(box=(80, 60, 110, 90))
    pixels = benign[..., None] * (0, 255, 0) + malignant[..., None] * (255, 0, 0)
    save_image(tmp_path / "masks/ABCD_000.png", pixels.astype("uint8"))
    (tmp_path / "INFO.csv").write_text("Image;Label;Doppler;Marks\nABCD_000.png;Malignant;No;Yes\n")
    for mask_labels in (None, 1):
        (case,) = find_dataset(tmp_path, mask_labels=mask_labels).cases
        assert (case.patient, case.diagnosis, case.marked) == ("abcd", "malignant", True)
        assert (read_mask(case.masks, read_scan(case.image)) == benign | malignant).all()


def test_bus_bra_layout(tmp_path):
    for name in ("0001-l", "0001-r", "0002-s"):
        write_masks(tmp_path / "BUSBRA", f"Images/bus_{name}.png", f"Masks/mask_{name}.png")
    rows = ["ID,Case,Pathology", "bus_0001-l,1,malignant", "bus_0001-r,1,malignant", "bus_0002-s,2,benign"]
    (tmp_path / "BUSBRA/bus_data.csv").write_text("\n".join(rows))
    assert summarize_cases(find_dataset(tmp_path)) == {
        "bus_0001-l.png": (["mask_0001-l.png"], "malignant", "1"),
        "bus_0001-r.png": (["mask_0001-r.png"], "malignant", "1"),
        "bus_0002-s.png": (["mask_0002-s.png"], "benign", "2"),
    }


@pytest.mark.parametrize("names", [[1, 2], ["000001", "000002"], ["000001.png", "000002.png"]])
def test_udiat_layout(tmp_path, names):
    write_masks(tmp_path, "original/000001.png", "GT/000001.png", "original/000002.png", "GT/000002.png")
    table = pd.DataFrame({"Image": names, "Type": ["Benign", "Malignant"], "Diagnosis": ["CYST", "IDC"]})
    table.to_excel(tmp_path / "DatasetB.xlsx", index=False)
    assert summarize_cases(find_dataset(tmp_path)) == {
        "000001.png": (["000001.png"], "benign", None),
        "000002.png": (["000002.png"], "malignant", None),
    }


def test_names_that_resemble_a_public_data_set_lose_no_image_and_no_patient(tmp_path):
    write_masks(tmp_path / "mixed", "images/benign (1).png", "masks/benign (1)_mask.png", "images/a.png", "masks/a.png")
    assert set(summarize_cases(find_dataset(tmp_path / "mixed"))) == {"benign (1).png", "a.png"}

    for table, name in {"patients.csv": "benign (1)", "info.csv": "case_001"}.items():
        root = tmp_path / table[0] / "data"
        write_masks(root, f"images/{name}.png", f"masks/{name}_mask.png")
        (root / table).write_text(f"image,patient\n{name}.png,7\n")
        assert [case.patient for case in find_dataset(root).cases] == ["7"]

    (root / "info.csv").write_text("Image;Label;Doppler;Marks\ncase_001.png;Benign;No;No\n")
    write_masks(root, "images/a.png", "masks/a.png", "masks/case_001.png")
    assert [(name, cause[:22]) for name, cause in list_problems(find_dataset(root))] == [
        ("a.png", "is no part of BUS-UCLM")
    ]

    write_masks(tmp_path / "cases", "case001.png", "case001_tumor.png", "case002.png")
    assert list_problems(find_dataset(tmp_path / "cases")) == [("case002.png", "has no mask")]
