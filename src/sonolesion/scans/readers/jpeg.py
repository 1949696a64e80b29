"""Lossy JPEG frames of a DICOM file.

The stream's markers and the header can disagree on the color space. pydicom then converts twice or not at all, and
it applies ``PlanarConfiguration``, which is irrelevant for JPEG (PS3.5 8.2.1).
"""

import io
from contextlib import suppress
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset

from ..color import convert_ybr_to_rgb, detect_ybr, subsample_image
from .pixel_data import validate_frame_size


def decode_jpeg(stream: bytes, header: Dataset) -> tuple[NDArray[Any], bool]:
    """Return the samples of one frame, and whether they are declared as YCbCr."""
    if header.BitsStored > 8:  # Pillow decodes only 8-bit JPEG
        shape = (header.Rows, header.Columns, header.SamplesPerPixel)[: 3 if header.SamplesPerPixel > 1 else 2]
        with suppress(ValueError):  # the stream has 8 bits, or another size
            return imagecodecs.jpeg8_decode(stream, out=np.empty(shape, np.uint16)), False
    image: Any = Image.open(io.BytesIO(stream), formats=["JPEG"])
    validate_frame_size(image.size, header)
    has_ybr_marker = "jfif" in image.info or image.info.get("adobe_transform") == 1
    has_rgb_marker = "adobe" in image.info or bytes(component[0] for component in image.layer) == b"RGB"
    if image.mode != "RGB" or (has_rgb_marker and not has_ybr_marker):
        return np.asarray(image), False
    is_subsampled = len({component[1:3] for component in image.layer}) > 1
    image.draft("YCbCr", None)  # disables the decoder's color conversion
    samples = np.asarray(image)
    if header.PhotometricInterpretation == "RGB" and not has_ybr_marker and not is_subsampled:
        return samples, False
    if detect_ybr(convert_ybr_to_rgb(subsample_image(samples)), declared_ybr=False):  # converted to YCbCr twice
        return convert_ybr_to_rgb(samples), True
    return samples, True
