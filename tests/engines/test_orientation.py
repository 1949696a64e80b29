"""Postprocessing inverts the vertical flip that preprocessing applies when the skin is at the bottom."""

import numpy as np
import pytest
import torch

from sonolesion import Predictor
from sonolesion.engines import BoxTargetsd, FindBoxesd, FindLesionsd
from sonolesion.scans.readers import read_scan
from sonolesion.scans.regions import Box, Region
from sonolesion.scans.views import LoadTissued, View
from tests.helpers import make_box_mask, make_dicom, make_region, save_dicom

BOX = (30, 20, 60, 50)


@pytest.mark.parametrize("skin_at_bottom", [False, True])
def test_masks_and_boxes_return_to_their_source_position(skin_at_bottom):
    mask, view = make_box_mask(box=BOX), View(0, Region(Box(10, 5, 110, 85), skin_at_bottom=skin_at_bottom), (96, 128))
    prediction = LoadTissued()({"image": mask * np.uint8(255), "view": view})["image"]
    assert np.array_equal(FindLesionsd()({"pred": prediction, "view": view})["pred"][0], mask)
    row = BoxTargetsd()({"label": prediction, "diagnosis": "benign"})["label"][:1]
    (lesion,) = FindBoxesd()({"pred": torch.column_stack([row, torch.ones(1)]), "view": view})["lesions"]
    assert lesion.box == BOX


def test_an_inverted_dicom_gives_the_flipped_mask_and_the_same_depth(trained_run, phantoms, tmp_path):
    pixels = next(read_scan(phantoms / "images/phantom_000.dcm").frames([0]))
    predictor = Predictor("skunet_segmentation", checkpoint=trained_run)

    def predict_lesion(image, delta_y):
        region = make_region((0, 0, *pixels.shape[::-1]), (0.01, delta_y))
        dataset = make_dicom(np.ascontiguousarray(image), SequenceOfUltrasoundRegions=[region])
        return predictor(save_dicom(tmp_path / f"{delta_y}.dcm", dataset)).lesions[0]

    upright, inverted = predict_lesion(pixels, 0.01), predict_lesion(pixels[::-1], -0.01)
    assert np.array_equal(inverted.mask[::-1], upright.mask)
    assert inverted.box.y1 == len(pixels) - upright.box.y0
    assert inverted.depth_mm == pytest.approx(upright.depth_mm)
