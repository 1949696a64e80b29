import logging

import numpy as np
from scipy.ndimage import gaussian_filter

from sonolesion.datasets.index import index_dataset
from sonolesion.datasets.layouts import find_dataset
from sonolesion.datasets.validation import check_datasets
from tests.datasets.builders import make_images, write_paired_dataset
from tests.helpers import make_box_mask, make_dicom, make_texture, raises_user_error, save_dicom, save_image


def test_index_names_each_bad_file_and_keeps_the_others(tmp_path):
    mask = make_box_mask()
    for name, pixels in {"box": mask, "blank": mask & False, "small": mask[:50]}.items():
        save_image(tmp_path / f"{name}.png", pixels)
    rows = {
        "lesion": ("box", "benign"),
        "normal": ("blank", "normal"),
        "truncated": ("box", ""),
        "wrong_size": ("small", ""),
        "no_mask": ("missing", ""),
        "empty_benign": ("blank", "benign"),
        "masked_normal": ("box", "normal"),
    }
    for seed, name in enumerate(rows):
        save_image(tmp_path / f"{name}.png", make_texture(seed))
    (tmp_path / "truncated.png").write_bytes((tmp_path / "truncated.png").read_bytes()[:900])
    lines = [f"{name}.png,{mask_name}.png,{diagnosis}" for name, (mask_name, diagnosis) in rows.items()]
    (tmp_path / "list.csv").write_text("\n".join(["image,mask,class", *lines]))
    for _ in range(2):  # the second pass reads the cache
        index = index_dataset(find_dataset(tmp_path))
        assert {s.case.name: s.has_lesion for s in index.samples} == {"lesion.png": True, "normal.png": False}
        stems = {problem.path.stem for problem in index.problems}
        assert stems == {"truncated", "small", "missing", "empty_benign", "masked_normal"}


def test_cine_gives_its_annotated_frames_or_all_frames_if_it_is_normal(tmp_path):
    for number, annotations in enumerate([[True, False, True], [False, False]]):
        frames = [make_texture(10 * number + index) for index in range(len(annotations))]
        masks = [make_box_mask() * np.uint8(is_annotated) for is_annotated in annotations]
        save_dicom(tmp_path / f"images/{number}.dcm", make_dicom(np.stack(frames)))
        save_dicom(tmp_path / f"masks/{number}.dcm", make_dicom(np.stack(masks)))
    index = index_dataset(find_dataset(tmp_path))
    samples = [(sample.group, sample.case.frame, sample.has_lesion) for sample in index.samples]
    assert (samples, index.unannotated_frame_count) == ([(0, 0, True), (0, 2, True), (1, 0, False), (1, 1, False)], 1)


def test_check_requires_a_selection_among_several_labels(tmp_path, caplog):
    write_paired_dataset(tmp_path, make_images(6, (96, 128)))
    gland = make_box_mask(box=(80, 60, 110, 90)) * np.uint8(2)
    for number in range(6):
        save_image(tmp_path / f"masks/{number}.png", gland + make_box_mask() * (number > 0))
    with raises_user_error("has the labels 1 and 2"):
        check_datasets(tmp_path)
    with raises_user_error(f"mask_labels is 3, but the masks of {tmp_path.name} have 1, 2"):
        check_datasets(tmp_path, mask_labels=3)
    with caplog.at_level(logging.INFO, "sonolesion"):
        check_datasets(tmp_path, mask_labels=1)
    assert "6 usable images: 5 lesion, 1 normal" in caplog.text


def test_labels_in_different_files_require_a_selection(tmp_path):
    write_paired_dataset(tmp_path, make_images(3, (96, 128)))
    save_image(tmp_path / "masks/0.png", make_box_mask().astype(np.uint8))
    assert len(index_dataset(find_dataset(tmp_path)).samples) == 3  # 1 and 255 both encode a binary mask
    save_image(tmp_path / "masks/1.png", make_box_mask() * np.uint8(2))
    with raises_user_error("has the labels 1, 2 and 255"):
        index_dataset(find_dataset(tmp_path))


def test_a_selection_that_matches_no_soft_mask_is_rejected(tmp_path):
    write_paired_dataset(tmp_path, make_images(1, (96, 128)))
    save_image(tmp_path / "masks/0.png", gaussian_filter(make_box_mask() * np.uint8(255), 1))
    with raises_user_error(f"mask_labels is 2, but the masks of {tmp_path.name} have 255"):
        index_dataset(find_dataset(tmp_path, mask_labels=2))
