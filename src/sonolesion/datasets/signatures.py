"""Compact image signatures that recognize recompressed, resized and mirrored duplicates without the original.

A signature is the Base64 text of up to two 256-bit perceptual hashes: of the tissue, and of the whole frame. A hash
keeps only the signs of 16 by 16 mid-frequency DCT coefficients. It has no magnitudes, no low frequencies, which carry
the anatomy, and no high frequencies, which carry text, so the image cannot be reconstructed from it.
"""

import base64
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ..scans.grayscale import GrayscaleImage
from ..scans.regions import Box

MAX_HAMMING_DISTANCE = 48
"""Hashes of unrelated images differ in about 128 of their 256 bits."""

_IMAGE_SIZE = 64
_FREQUENCIES = slice(4, 20)
_HASH_BYTES = 32
_SATURATION = 0.1  # band-pass amplitude above which pixels weigh equally, so that bright text does not dominate
_MIN_TEXTURED_FRACTION = 0.25
_TABLE_COUNT = 64
_KEY_BITS = 16
_MAX_BUCKET_SIZE = 16

HashArray = NDArray[np.uint8]


def compute_signature(frame: GrayscaleImage, tissue_box: Box) -> str:
    """Return the signature of ``frame``. It is empty for a featureless image, which matches nothing."""
    images = [frame[tissue_box.slices]] + ([frame] if tissue_box.area < frame.size else [])
    return base64.b64encode(b"".join(map(_compute_hash, images))).decode()


def decode_signature(signature: str) -> HashArray:
    """Return the hashes in ``signature``, one per row. Raises ValueError if it is malformed."""
    return np.frombuffer(base64.b64decode(signature, validate=True), np.uint8).reshape(-1, _HASH_BYTES)


def match_signatures(queries: Sequence[str], references: Sequence[str]) -> list[tuple[int, int]]:
    """Return the sorted index pairs ``(i, j)`` for which ``queries[i]``, mirrored or not, matches ``references[j]``.

    Bit-sampling locality-sensitive hashing keeps the cost per query bounded. A query with very many matches has
    only a subset of them returned.
    """
    if not any(queries) or not any(references):
        return []
    (query_hashes, query_indices), (reference_hashes, reference_indices) = map(_stack_hashes, (queries, references))
    mirror_masks = _build_mirror_masks()
    query_hashes = (query_hashes[:, None] ^ mirror_masks).reshape(-1, _HASH_BYTES)
    query_indices = query_indices.repeat(len(mirror_masks))
    query_words, reference_words = query_hashes.view(np.uint64), reference_hashes.view(np.uint64)
    query_bits, reference_bits = (np.unpackbits(hashes.T.copy(), axis=0) for hashes in (query_hashes, reference_hashes))
    generator = np.random.default_rng(0)
    pairs: set[tuple[int, int]] = set()
    for _ in range(_TABLE_COUNT):
        key_bits = generator.permutation(len(query_bits))[:_KEY_BITS]
        query_keys, reference_keys = _pack_keys(query_bits[key_bits]), _pack_keys(reference_bits[key_bits])
        order = np.argsort(reference_keys, kind="stable")
        bucket_sizes = np.bincount(reference_keys, minlength=2**_KEY_BITS)
        starts, sizes = (np.cumsum(bucket_sizes) - bucket_sizes)[query_keys], bucket_sizes[query_keys]
        query_rows = np.arange(len(query_keys))
        for offset in range(_MAX_BUCKET_SIZE):
            query_rows = query_rows[sizes[query_rows] > offset]
            reference_rows = order[starts[query_rows] + offset]
            distances = np.bitwise_count(query_words[query_rows] ^ reference_words[reference_rows]).sum(axis=1)
            is_match = distances <= MAX_HAMMING_DISTANCE
            matches = query_indices[query_rows[is_match]].tolist(), reference_indices[reference_rows[is_match]].tolist()
            pairs.update(zip(*matches, strict=True))
    return sorted(pairs)


def apply_band_pass(image: GrayscaleImage, fine_sigma: float, coarse_sigma: float) -> NDArray[np.float32]:
    """Return the difference of Gaussians of ``sqrt(image)``, which suppresses gain and depth attenuation."""
    compressed = np.sqrt(image.astype(np.float32))
    fine, coarse = (cv2.GaussianBlur(compressed, (0, 0), sigma) for sigma in (fine_sigma, coarse_sigma))
    return np.asarray(fine - coarse, np.float32)


def _compute_hash(image: GrayscaleImage) -> bytes:
    resized = cv2.resize(image, (_IMAGE_SIZE, _IMAGE_SIZE), interpolation=cv2.INTER_AREA)
    texture = np.tanh(apply_band_pass(np.asarray(resized), 0.8, 3) / _SATURATION)
    if np.mean(np.abs(texture) > 0.1) < _MIN_TEXTURED_FRACTION:
        return b""
    return np.packbits(cv2.dct(texture)[_FREQUENCIES, _FREQUENCIES] > 0).tobytes()


def _build_mirror_masks() -> HashArray:
    """Return XOR masks for no mirroring and for mirroring either or both axes, which negates odd frequencies."""
    rows, columns = np.mgrid[_FREQUENCIES, _FREQUENCIES] % 2
    return np.stack([np.packbits(bits) for bits in (np.zeros_like(rows), columns, rows, rows ^ columns)])


def _stack_hashes(signatures: Sequence[str]) -> tuple[HashArray, NDArray[np.intp]]:
    """Return all hashes in ``signatures``, and for each the index of its signature."""
    hashes = [decode_signature(signature) for signature in signatures]
    return np.concatenate(hashes), np.arange(len(hashes)).repeat([len(rows) for rows in hashes])


def _pack_keys(bits: HashArray) -> NDArray[np.uint16]:
    """Return an integer for each column of ``bits``."""
    return (bits << np.arange(_KEY_BITS, dtype=np.uint16)[:, None]).sum(axis=0, dtype=np.uint16)
