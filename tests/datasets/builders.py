"""Builders of small data sets for the tests of this package."""

import io

import cv2
import numpy as np
from PIL import Image

from sonolesion.datasets.index import index_dataset
from sonolesion.datasets.layouts import find_dataset
from tests.helpers import make_box_mask, make_texture, save_image


def make_images(count, shape=(150, 200)):
    return {str(seed): make_texture(seed, shape) for seed in range(count)}


def write_paired_dataset(root, images):
    for name, image in images.items():
        save_image(root / f"images/{name}.png", image)
        save_image(root / f"masks/{name}.png", make_box_mask(image.shape))
    return root


def index_images(root, images):
    return index_dataset(find_dataset(write_paired_dataset(root, images)))


def write_masks(root, *names):
    """Write a box mask under each of ``names``. It also serves as an image where the pixels do not matter."""
    for name in names:
        save_image(root / name, make_box_mask())


def summarize_cases(dataset):
    return {
        case.image.name: ([mask.path.name for mask in case.masks], case.diagnosis, case.patient)
        for case in dataset.cases
    }


def list_problems(dataset):
    return [(problem.path.name, problem.cause) for problem in dataset.problems]


def add_annotation(image):
    origin, scale = (10, image.shape[0] - 20), image.shape[1] / 400
    return cv2.putText(image.copy(), "LEFT 2:00 +1.06cm", origin, cv2.FONT_HERSHEY_SIMPLEX, scale, 255, 2)


def compress_as_jpeg(image, quality=50):
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "JPEG", quality=quality)
    return np.array(Image.open(stream))
