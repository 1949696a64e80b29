import numpy as np
import pytest

from sonolesion import SonolesionError
from sonolesion.findings.prompts import Prompts
from sonolesion.scans.regions import Box, Region

SHAPE = (100, 200)


def test_prompts_take_arrays_fractions_and_corners_in_any_order():
    prompts = Prompts.parse(SHAPE, np.array([[150.7, 20.2]]), [(3, 4)], (250, 50, 120, -5))
    assert prompts == Prompts(((150, 20),), ((3, 4),), Box(120, 0, 200, 50))
    assert not Prompts.parse(SHAPE, [], None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"positive_points": [(20, 150)]}, r"positive_points has \(20, 150\), outside the image of 200 columns"),
        ({"positive_points": (20, 50)}, r"positive_points has 20, expected \(x, y\)"),
        ({"negative_points": [(1, float("nan"))]}, "negative_points has"),
        ({"positive_points": [(1, 2)], "negative_points": [(1, 2)]}, "is in both"),
        ({"box": (1, 2, 3)}, r"expected \(x0, y0, x1, y1\)"),
        ({"box": (300, 0, 400, 50)}, "has no pixel"),
    ],
)
def test_a_bad_prompt_is_refused_by_name(arguments, message):
    with pytest.raises(SonolesionError, match=message):
        Prompts.parse(SHAPE, **arguments)


def test_each_prompt_goes_to_the_nearest_region_which_grows_to_contain_it():
    regions = [Region(Box(10, 10, 90, 90)), Region(Box(110, 10, 190, 90), (0.1, 0.1))]
    assigned = Prompts(((20, 20), (195, 50)), ((120, 20),)).assign_to_regions(regions)
    assert assigned == [
        (regions[0], Prompts(((20, 20),))),
        (Region(Box(110, 10, 196, 90), (0.1, 0.1)), Prompts(((195, 50),), ((120, 20),))),
    ]
