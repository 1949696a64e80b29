import numpy as np
import pytest

from sonolesion.scans import labeled_frames
from sonolesion.scans.masks import MaskFile
from sonolesion.scans.regions import Box, Region
from sonolesion.scans.views import LoadTissued
from tests.helpers import make_box_mask, make_dicom, make_texture, save_dicom, save_image


def test_selected_label_is_cropped_and_flipped_with_the_image(tmp_path):
    image, mask = make_texture(), make_box_mask()
    label_path = save_image(tmp_path / "mask.png", mask + make_box_mask(box=(80, 60, 100, 90)) * np.uint8(2))
    region = Region(Box(0, 0, 128, 96), skin_at_bottom=True)
    item = {"image": save_image(tmp_path / "a.png", image), "label": (MaskFile(label_path, ("1",)),), "region": region}
    result = LoadTissued()(item)
    assert result["image"][0] == pytest.approx(image[::-1] / 255)
    assert np.array_equal(result["label"][0], mask[::-1])
    assert np.array_equal(result["truth"][0], mask)


def test_cine_is_opened_once_for_ascending_frames(tmp_path):
    frames = np.stack([make_texture(seed) for seed in range(6)])
    masks = np.stack([np.roll(make_box_mask(), shift, 1) for shift in range(6)]).astype(np.uint8)
    image_path, mask_path = save_dicom(tmp_path / "a.dcm", make_dicom(frames)), tmp_path / "mask.dcm"
    save_dicom(mask_path, make_dicom(masks))
    scans = []
    for index in (0, 1, 4, 2):
        scan, frame, mask = labeled_frames.read_labeled_frame(image_path, [mask_path], index)
        assert np.array_equal(frame, frames[index])
        assert np.array_equal(mask, masks[index])
        scans.append(scan)
    assert [scan is scans[0] for scan in scans] == [True, True, True, False]
