import json
import shutil
from collections import Counter, defaultdict
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonolesion import read_scan
from sonolesion.bundles import get_bundle_path
from sonolesion.datasets.cases import Case, LabeledDataset
from sonolesion.datasets.index import DatasetIndex, Sample, index_dataset
from sonolesion.datasets.layouts import find_dataset
from sonolesion.datasets.splits import FORMAT_VERSION, Split, add_signatures, create_split
from tests.datasets.builders import add_annotation, compress_as_jpeg, index_images, make_images
from tests.helpers import REPOSITORY, make_box_mask, make_dicom, make_texture, raises_user_error, save_dicom, save_image

VERSION_1_PATH = REPOSITORY / "tests/fixtures/format_v1/split/split.json"


def make_synthetic_index(groups, diagnoses):
    samples = [
        Sample("set", Case(str(index), Path(), diagnosis=diagnosis), str(index), diagnosis != "normal", (), group=group)
        for index, (group, diagnosis) in enumerate(zip(groups, diagnoses, strict=True))
    ]
    return DatasetIndex(LabeledDataset("set", "synthetic"), samples, [], [])


def get_stems(split, role):
    return [Path(entry.name).stem for entry in split.images if entry.role == role]


@given(
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["benign", "malignant", "normal"])), max_size=80),
    st.integers(0, 9),
)
def test_groups_have_one_role_and_each_image_is_tested_once(extra_samples, seed):
    index = make_synthetic_index(*zip(*[(group, "benign") for group in range(5)], *extra_samples, strict=True))
    test_counts = Counter()
    for fold in range(5):
        roles_by_group = defaultdict(set)
        for entry in create_split([index], fold=fold, seed=seed).images:
            roles_by_group[entry.group].add(entry.role)
            test_counts[entry.name] += entry.role == "test"
        assert all(len(roles) == 1 for roles in roles_by_group.values())
        assert set().union(*roles_by_group.values()) == {"train", "validation", "test"}
    assert set(test_counts.values()) == {1}


@given(st.integers(10, 60), st.integers(0, 30), st.integers(0, 3), st.booleans())
def test_fine_tuning_on_an_extended_data_set_keeps_every_role(count, added_count, seed, is_resized):
    first = create_split([make_synthetic_index(range(count), ["benign"] * count)])
    extended = make_synthetic_index(range(count + added_count), ["benign"] * (count + added_count))
    if is_resized:  # the images of a public data set are also identified by name
        extended.dataset.published = True
        for sample in extended.samples:
            sample.digest += " at another size"
    second = create_split([extended], seed=seed, inherited=first.images)
    assert [entry.role for entry in second.images[:count]] == [entry.role for entry in first.images]
    assert second.select_held_out([extended]) == second.select([extended], "test")
    assert not create_split([extended], hold_out=False, inherited=first.images).select([extended], "test")


def test_repeated_fine_tuning_does_not_grow_the_inherited_entries():
    index = make_synthetic_index(range(20), ["benign"] * 20)
    split = create_split([index])
    for _ in range(3):
        split = create_split([index], inherited=split.withheld)
        assert len(split.inherited) == 16


def test_splits_are_stratified_and_seeded():
    index = make_synthetic_index(range(200), ["benign"] * 100 + ["malignant"] * 50 + ["normal"] * 50)
    split = create_split([index])
    strata = Counter(sample.stratum for sample in split.select([index], "test"))
    assert strata == {"benign": 20, "malignant": 10, "normal": 10}
    assert len(split.select([index], "validation")) == 20
    assert split == create_split([index])
    assert split.images != create_split([index], seed=1).images


def test_dicom_patients_are_grouped_and_not_saved(tmp_path):
    for number in range(10):
        scan = make_dicom(make_texture(number), PatientID=f"SECRET{number // 2}")
        save_dicom(tmp_path / f"images/{number}.dcm", scan)
        save_image(tmp_path / f"masks/{number}.png", make_box_mask())
    split = create_split([index_dataset(find_dataset(tmp_path))])
    assert [entry.group for entry in split.images] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    split.save(tmp_path / "split.json")
    assert "SECRET" not in (tmp_path / "split.json").read_text()
    assert asdict(Split.load(tmp_path / "split.json")) == asdict(split)


def test_second_data_set_changes_no_fold_and_leaks_no_test_image(tmp_path):
    images = make_images(10)
    first = index_images(tmp_path / "first", images)
    duplicates = {f"{9 - int(name)}": compress_as_jpeg(image) for name, image in images.items()}
    single, combined = create_split([first]), create_split([index_images(tmp_path / "second", duplicates), first])
    assert [entry.fold for entry in combined.images[10:]] == [entry.fold for entry in single.images]
    for duplicate, original in zip(combined.images[:10], combined.images[:9:-1], strict=True):
        assert duplicate.role == original.role or "left out" in (duplicate.role, original.role)
    assert Counter(entry.role for entry in combined.images)["test"] == 4
    assert any(entry.role == "left out" for entry in combined.images)


def test_held_out_images_are_identified_by_their_pixels(tmp_path):
    images = make_images(10)
    split = create_split([index_images(tmp_path / "a/data", images)])
    training_name = get_stems(split, "train")[0]
    renamed = {f"renamed{name}": image for name, image in images.items()}
    renamed |= {training_name: make_texture(99), "duplicate": add_annotation(images[training_name])}
    held_out = split.select_held_out([index_images(tmp_path / "b/data", renamed)])
    expected = {training_name, *(f"renamed{name}" for name in get_stems(split, "test"))}
    assert {sample.case.image.stem for sample in held_out} == expected


@pytest.mark.parametrize(
    "transform",
    [compress_as_jpeg, np.fliplr, lambda image: cv2.resize(image, (256, 256))],
    ids=["jpeg", "mirrored", "resized"],
)
def test_duplicates_of_training_images_are_not_scored_when_the_originals_are_absent(tmp_path, transform):
    images = make_images(10)
    create_split([index_images(tmp_path / "original", images)]).save(tmp_path / "split.json")
    shutil.rmtree(tmp_path / "original")
    split = Split.load(tmp_path / "split.json")
    duplicates = [index_images(tmp_path / "export", {name: transform(image) for name, image in images.items()})]
    assert [sample.case.image.stem for sample in split.select_held_out(duplicates)] == get_stems(split, "test")
    assert len(split.find_training_duplicates(duplicates)) == 8
    fine_tuned = create_split(duplicates, seed=1, inherited=split.images)
    assert [entry.role for entry in fine_tuned.images] == [entry.role for entry in split.images]


def test_ungrouped_split_scores_duplicates_of_training_images(tmp_path):
    images = {
        f"{name}_{shift}": np.roll(image, shift, 1) for name, image in make_images(6).items() for shift in range(3)
    }
    indexes = [index_images(tmp_path, images)]
    for grouped in (True, False):
        split = create_split(indexes, grouped=grouped)
        held_out = split.select_held_out(indexes)
        assert held_out == split.select(indexes, "test")
        training_groups = {sample.group for sample in split.select(indexes, "train")}
        assert training_groups.isdisjoint(sample.group for sample in held_out) == grouped


def test_cropped_duplicates_in_another_data_set_are_not_scored(tmp_path):
    images = make_images(10, (300, 400))
    first = index_images(tmp_path / "first", images)
    crops = index_images(tmp_path / "crops", {name: image[30:, :330] for name, image in images.items()})
    split = create_split([first])
    assert [sample.case.image.stem for sample in split.select_held_out([first, crops])] == get_stems(split, "test") * 2


def index_dicom_export(root, side, seed):
    for patient in range(10):
        scan = make_dicom(make_texture(seed + patient), PatientID=f"P{patient * (3 if seed else 1) % 10}")
        save_dicom(root / f"images/{side}{patient}/a.dcm", scan)
        save_image(root / f"masks/{side}{patient}/a.png", make_box_mask())
    return index_dataset(find_dataset(root))


def test_dicom_patient_has_one_role_across_data_sets_and_directories(tmp_path):
    indexes = index_dicom_export(tmp_path / "left", "L", 0), index_dicom_export(tmp_path / "right", "R", 50)
    split = create_split(indexes)
    test_patients, training_patients = ({s.patient for s in split.select(indexes, role)} for role in ("test", "train"))
    assert len(test_patients) > 2
    assert not test_patients & training_patients
    assert len({sample.group for sample in index_dicom_export(tmp_path / "left", "R", 50).samples}) == 10


@pytest.mark.parametrize("pattern", ["patient_{patient}/{image}", "{patient}/{image}", "train/x{patient}/{image}/a"])
def test_three_patient_directories_are_never_divided(tmp_path, pattern):
    images = {pattern.format(patient=seed % 3, image=seed): make_texture(seed) for seed in range(6)}
    index = index_images(tmp_path, images)
    with raises_user_error("it has 3. Its subdirectories were read as patients"):
        create_split([index])
    entries = create_split([index], hold_out=False).images
    assert [entry.group for entry in entries] == [0, 0, 1, 1, 2, 2]
    assert [entry.role for entry in entries[::2]] == [entry.role for entry in entries[1::2]]


def test_too_few_patients_and_invalid_folds_are_rejected():
    with raises_user_error("5 folds need 5 patients"):
        create_split([make_synthetic_index([0, 1] * 9, ["benign"] * 18)])
    with raises_user_error("fold is 5"):
        create_split([make_synthetic_index(range(9), ["benign"] * 9)], fold=5)


def test_format_version_1_opens_and_gains_signatures(phantoms, tmp_path):
    split, indexes = Split.load(VERSION_1_PATH), [index_dataset(find_dataset(phantoms))]
    stored = json.loads(VERSION_1_PATH.read_text())
    assert [asdict(entry) for entry in split.images] == [entry | {"signature": ""} for entry in stored["images"]]
    assert split.images == create_split(indexes).images
    assert split.select_held_out(indexes) == split.select(indexes, "test")

    upgraded = add_signatures(split, indexes)
    assert (upgraded.images, len(split.inherited), len(upgraded.inherited)) == (split.images, 6, 3)
    frames = {sample.case.image.stem: read_scan(sample.case.image).pixels[0] for sample in indexes[0].samples}
    mirrored = [index_images(tmp_path, {name: compress_as_jpeg(np.fliplr(frame)) for name, frame in frames.items()})]
    assert [sample.case.image.stem for sample in upgraded.select_held_out(mirrored)] == get_stems(split, "test")


def test_newer_format_and_malformed_signature_are_rejected(tmp_path):
    content, path = json.loads(VERSION_1_PATH.read_text()), tmp_path / "split.json"
    path.write_text(json.dumps(content | {"format_version": FORMAT_VERSION + 1}))
    with raises_user_error(f"format version {FORMAT_VERSION + 1}"):
        Split.load(path)
    content["images"][0]["signature"] = "abcd"
    path.write_text(json.dumps(content))
    with raises_user_error("phantom_000.dcm has a malformed signature"):
        Split.load(path)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["busi", "breast", "bus_uclm"])
def test_public_data_sets_keep_the_folds_of_the_shipped_weights(real_data, name):
    shipped = Split.load(get_bundle_path("breast_lesion_segmentation") / "models/split.json")
    expected = [(entry.name, entry.group, entry.fold) for entry in shipped.images if entry.dataset == name]
    entries = create_split([index_dataset(find_dataset(real_data / name))]).images
    assert [(entry.name, entry.group, entry.fold) for entry in entries] == expected
