"""Behavior that is specific to the papers' bundles."""

import json

import pandas as pd
import pytest
import torch

from sonolesion.bundle import InferenceSettings
from sonolesion.bundle.pipeline import load_pipeline
from sonolesion.bundles import get_bundle_path
from sonolesion.datasets.phantoms import write_phantoms
from sonolesion.datasets.splits import Split
from sonolesion.networks import SBEFCOS
from sonolesion.networks.base import decode_settings, encode_settings
from sonolesion.scans.masks import read_mask
from sonolesion.scans.readers import read_scan
from sonolesion.scans.views import View
from sonolesion.transforms import CLAHE, AnisotropicDiffusion, SmoothResize
from sonolesion.transforms.base import to_float_tensor
from tests.helpers import (
    DETECTOR,
    REPOSITORY,
    copy_bundle,
    make_box_mask,
    make_texture,
    raises_user_error,
    run_bundle,
    save_image,
)

NORMAL_STAGE = REPOSITORY / "configs/normal_stage.yaml"
SHARED_SETTINGS = {"amp": False, "image_size": 32, "batch_size": 4, "max_epochs": 1}
ENCODER_SETTINGS = {"encoder": "resnet10t", "pretrained": False, "image_size": 64}
SMALL_MODELS = {
    "skunet_segmentation": {"widths": [4, 8]},
    "multiscale_resunet_segmentation": {"widths": [4, 8]},
    "r2attunet_segmentation": {"widths": [4, 8]},
    "se_unet_segmentation": {"widths": [4, 8], "kernels": [3, 5]},
    "bgmnet_segmentation": {**ENCODER_SETTINGS, "width": 8},
    DETECTOR: {**ENCODER_SETTINGS, "width": 64, "head_depth": 1, "segmenter_widths": [4, 8]},
}


def train_small_model(bundle, **settings):
    run_bundle("training", bundle, **SHARED_SETTINGS | SMALL_MODELS[bundle] | settings)


def load_bundle_pipeline(bundle, checkpoint):
    settings = InferenceSettings.load(bundle_root=get_bundle_path(bundle), checkpoint=checkpoint, device="cpu")
    return load_pipeline(settings)


def build_untrained_pipeline(bundle, directory):
    """Return a pipeline with the bundle's default settings and a placeholder network, without loading weights."""
    settings = InferenceSettings.load(bundle_root=copy_bundle(bundle, directory), device="cpu")
    return load_pipeline(settings, network_def=SBEFCOS(encoder="resnet10t", width=64), network="@network_def")


def preprocess_texture(pipeline):
    return to_float_tensor(
        pipeline.preprocessing({"image": make_texture(), "view": View.from_shape((96, 128))})["image"]
    )


def write_texture_dataset(directory, lesion_count, normal_count):
    """Write a manifest data set with one image per patient."""
    rows = []
    for index in range(lesion_count + normal_count):
        mask = make_box_mask() & (index < lesion_count)
        save_image(directory / f"images/{index}.png", make_texture(index) // (1 + mask.view("uint8")))
        save_image(directory / f"masks/{index}.png", mask)
        diagnosis = ["benign", "malignant"][index % 2] if mask.any() else "normal"
        rows.append({"image": f"images/{index}.png", "mask": f"masks/{index}.png", "diagnosis": diagnosis})
    pd.DataFrame(rows).to_csv(directory / "manifest.csv", index=False)
    return directory


@pytest.fixture(scope="module")
def mixed_dataset(tmp_path_factory):
    return write_texture_dataset(tmp_path_factory.mktemp("mixed"), lesion_count=8, normal_count=12)


@pytest.mark.parametrize("bundle", SMALL_MODELS)
def test_the_normal_stage_calibrates_a_threshold_that_inference_applies(bundle, mixed_dataset, tmp_path):
    train_small_model(bundle, dataset_dir=mixed_dataset, output_dir=tmp_path / "initial")
    state = torch.load(tmp_path / "initial/model.pt")
    for name in state.keys() & {"head.bias", "head.1.bias", "detector.head.classification_head.cls_logits.bias"}:
        state[name] += 5  # so that every image has a candidate
    torch.save(state, tmp_path / "initial/model.pt")
    paths = {"dataset_dir": mixed_dataset, "checkpoint": tmp_path / "initial", "output_dir": tmp_path / "final"}
    run_bundle("training", bundle, [NORMAL_STAGE], amp=False, batch_size=4, max_epochs=1, **paths)

    pipeline = load_bundle_pipeline(bundle, tmp_path / "final")
    names = [entry.name for entry in Split.load(tmp_path / "final/split.json").images if entry.role == "validation"]
    image_paths = [mixed_dataset / "images" / name.rpartition("/")[2] for name in names]
    normal_paths = [path for path in image_paths if int(path.stem) >= 8]
    assert normal_paths
    for path in normal_paths:
        item = pipeline.preprocessing({"image": path})
        with torch.no_grad():
            item["pred"] = pipeline.inferer(to_float_tensor(item["image"])[None], pipeline.network.eval())[0]
        result = pipeline.postprocessing(item)
        assert result["rejected"]
        assert not result["lesions"]


def test_the_normal_stage_requires_normal_images(trained_run, tmp_path):
    dataset = write_texture_dataset(tmp_path / "data", lesion_count=8, normal_count=0)
    with raises_user_error("requires normal images"):
        run_bundle(
            "training",
            overlays=[NORMAL_STAGE],
            dataset_dir=dataset,
            output_dir=tmp_path / "run",
            checkpoint=trained_run,
        )


@pytest.mark.parametrize(
    ("bundle", "name", "legacy_value"),
    [
        ("multiscale_resunet_segmentation", "shortcut", "add"),
        ("r2attunet_segmentation", "enhancement", "none"),
        (DETECTOR, "sbe_image", "filtered"),
    ],
)
def test_a_checkpoint_without_a_setting_uses_its_legacy_value(bundle, name, legacy_value, mixed_dataset, tmp_path):
    train_small_model(bundle, dataset_dir=mixed_dataset, output_dir=tmp_path, **{name: legacy_value})
    state = torch.load(tmp_path / "model.pt")
    stored_settings = decode_settings(state["settings"])
    del stored_settings[name]
    torch.save(state | {"settings": encode_settings(stored_settings)}, tmp_path / "legacy.pt")
    expected, legacy = (load_bundle_pipeline(bundle, tmp_path / file_name) for file_name in ("model.pt", "legacy.pt"))
    assert getattr(legacy.settings, name) == legacy_value
    assert torch.equal(preprocess_texture(legacy), preprocess_texture(expected))
    assert preprocess_texture(legacy).shape[0] == 1


@pytest.mark.parametrize(("bundle", "channel_count"), [("r2attunet_segmentation", 1), (DETECTOR, 2)])
def test_the_segmenter_input_is_filtered_and_the_sbe_input_is_not(bundle, channel_count, tmp_path):
    pipeline = build_untrained_pipeline(bundle, tmp_path)
    original = SmoothResize(size=224)(make_texture()[None] / 255).as_tensor()
    expected = torch.cat([AnisotropicDiffusion()(CLAHE()(original)).as_tensor(), original])
    torch.testing.assert_close(preprocess_texture(pipeline), expected[:channel_count])


def test_skunet_resizes_masks_by_nearest_neighbor(phantoms, tmp_path):
    image_path, mask_path = phantoms / "images/phantom_000.dcm", phantoms / "masks/phantom_000.png"
    pipeline = build_untrained_pipeline("skunet_segmentation", tmp_path)
    item = pipeline.preprocessing({"image": image_path, "label": [mask_path]})
    mask = read_mask([mask_path], read_scan(image_path), 0)[item["view"].region.box.slices]
    assert mask.any()
    assert torch.equal(
        torch.from_numpy(item["label"]), SmoothResize(size=pipeline.settings.image_size, mode="nearest")(mask[None])
    )


def test_ablation_arms_differ_only_in_enhancement(mixed_dataset, tmp_path):
    segmenter_dataset = write_phantoms(tmp_path / "segmenter_data", count=12, seed=1)

    def record_training(enhancement):
        """Return the detector's initial weights, its training batches, and the split of its data set."""
        initial_weights, images, boxes = {}, [], []

        def record_step(module, inputs):
            if isinstance(module, SBEFCOS) and module.training:
                if not initial_weights:
                    initial_weights.update({key: value.clone() for key, value in module.detector.state_dict().items()})
                images.append(inputs[0])
                boxes.append(inputs[1])

        with torch.nn.modules.module.register_module_forward_pre_hook(record_step):
            train_small_model(
                DETECTOR,
                dataset_dir=mixed_dataset,
                segmenter_dataset_dir=segmenter_dataset,
                output_dir=tmp_path / enhancement,
                enhancement=enhancement,
                strong_augmentation=True,
                max_epochs=2,
                batch_size=2,
            )
        entries = json.loads((tmp_path / enhancement / "split.json").read_text())["images"]
        split = [entry for entry in entries if entry["dataset"] == entries[0]["dataset"]]
        return {"weights": initial_weights, "images": torch.stack(images), "boxes": torch.stack(boxes), "split": split}

    baseline, clahe, sbe = map(record_training, ["none", "clahe", "sbe"])
    assert len(sbe["boxes"]) >= 4
    for arm in (baseline, clahe):
        assert arm["split"] == sbe["split"]
        assert torch.equal(arm["boxes"], sbe["boxes"])
        torch.testing.assert_close(arm["weights"], sbe["weights"], rtol=0, atol=0)
    torch.testing.assert_close(sbe["images"], torch.cat([clahe["images"], baseline["images"]], dim=2))
