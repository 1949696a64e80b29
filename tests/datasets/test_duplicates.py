import cv2
import numpy as np
import pytest

from sonolesion.datasets.duplicates import ComparisonImage, find_duplicates
from sonolesion.datasets.index import index_dataset
from sonolesion.datasets.layouts import find_dataset
from sonolesion.datasets.neighbors import MAX_EXACT_COUNT, find_nearest_neighbors
from sonolesion.datasets.signatures import compute_signature, decode_signature, match_signatures
from sonolesion.datasets.validation import count_listed_duplicates
from sonolesion.scans.regions import Box
from tests.datasets.builders import add_annotation, compress_as_jpeg, index_images, make_images
from tests.helpers import make_texture

IMAGES = [make_texture(seed, (300, 400)) for seed in range(12)]


def compute_frame_signature(image):
    return compute_signature(image, Box(0, 0, *image.shape[::-1]))


@pytest.mark.parametrize(
    "transform",
    [
        np.copy,
        add_annotation,
        compress_as_jpeg,
        lambda image: image[30:, :330],
        lambda image: cv2.resize(image, (200, 150)),
        lambda image: image // 2,
    ],
    ids=["identical", "annotated", "jpeg", "cropped", "resized", "darker"],
)
def test_modified_duplicate_is_found(transform):
    assert find_duplicates([ComparisonImage(image) for image in [*IMAGES, transform(IMAGES[3])]]) == [(3, 12)]


def test_shared_text_and_blank_images_are_not_duplicates():
    images = [*map(add_annotation, IMAGES[:6]), np.zeros((1, 900), np.uint8), np.full((50, 50), 9, np.uint8)]
    assert find_duplicates([ComparisonImage(image) for image in images]) == []
    signatures = [compute_frame_signature(image) for image in images]
    assert match_signatures(signatures, signatures) == [(index, index) for index in range(6)]


@pytest.mark.parametrize(
    "transform",
    [
        lambda image: compress_as_jpeg(image, 20),
        lambda image: cv2.resize(image, (128, 128), interpolation=cv2.INTER_AREA),
        np.fliplr,
        np.flipud,
        lambda image: compress_as_jpeg(cv2.resize(image[::-1, ::-1], (512, 300)) // 2),
    ],
    ids=["jpeg", "resized", "mirrored", "flipped", "combined"],
)
def test_signature_matches_only_the_original(transform):
    references = [compute_frame_signature(image) for image in IMAGES]
    queries = [compute_frame_signature(transform(image)) for image in IMAGES]
    assert match_signatures(queries, references) == [(index, index) for index in range(12)]


def test_image_cannot_be_reconstructed_from_its_signature():
    bits = np.unpackbits(decode_signature(compute_frame_signature(IMAGES[0])))
    coefficients = np.zeros((64, 64), np.float32)
    coefficients[4:20, 4:20] = bits.reshape(16, 16) * 2.0 - 1
    reconstruction = cv2.resize(cv2.idct(coefficients), (400, 300))
    assert np.corrcoef(reconstruction.ravel(), IMAGES[0].ravel())[0, 1] ** 2 < 0.25


def test_mirrored_duplicate_joins_the_group_of_its_original(tmp_path):
    images = make_images(3)
    index = index_images(tmp_path, images | {"mirrored": np.fliplr(images["1"])})
    assert [sample.group for sample in index.samples] == [0, 1, 2, 1]


def test_approximate_search_finds_near_duplicates():
    generator = np.random.default_rng(0)
    references = generator.normal(size=(2 * MAX_EXACT_COUNT, 64)).astype(np.float32)
    queries = references[:500] + generator.normal(0, 0.2, (500, 64)).astype(np.float32)
    references, queries = (array / np.linalg.norm(array, axis=1, keepdims=True) for array in (references, queries))
    similarities, indices = find_nearest_neighbors(queries, references, 8)
    assert np.mean(indices[:, 0] == np.arange(500)) >= 0.99
    assert similarities == pytest.approx(np.einsum("qd,qkd->qk", queries, references[indices]), abs=1e-4)


def test_approximate_search_accepts_identical_vectors():
    vectors = np.tile(np.eye(1, 8, dtype=np.float32), (MAX_EXACT_COUNT + 1, 1))
    assert find_nearest_neighbors(vectors[:3], vectors, 8)[0] == pytest.approx(1)


@pytest.mark.integration
def test_duplicates_listed_for_busi_are_detected(real_data):
    index = index_dataset(find_dataset(real_data / "busi"))
    listed_count, detected_count = count_listed_duplicates(index)
    assert detected_count / listed_count >= 0.9
    assert detected_count / len(index.duplicates) >= 0.95
    groups = {sample.case.name: sample.group for sample in index.samples}
    assert all(len({groups[name] for name in names}) == 1 for names in index.dataset.listed_duplicates)
