"""Scans from objects in memory: arrays, tensors, Pillow images and pydicom data sets."""

import copy
import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydicom import Dataset, uid

from ...errors import SonolesionError, wrap_file_errors
from ..dicom_warnings import suppress_value_warnings
from ..scan import Scan
from . import read_scan
from .dicom import DicomScan
from .raster import extract_samples, get_frame_range
from .samples import SampleScan

type ScanSource = str | os.PathLike[str] | Scan | Image.Image | Dataset | NDArray[Any] | Any
"""The last alternative is a ``torch.Tensor``, which is not imported."""

_CHANNEL_COUNTS = (1, 3, 4)


class ArrayScan(SampleScan):
    """A scan whose samples are the ``(frames, rows, columns, channels)`` array ``samples``. It has no calibration."""

    def __init__(self, samples: NDArray[Any], name: str) -> None:
        super().__init__(Path(name), samples.shape[:3])
        self._samples = samples[..., :3]

    def _iter_samples(self, indices: Sequence[int]) -> Iterator[NDArray[Any]]:
        return (self._samples[index] for index in indices)


def convert_to_scan(source: ScanSource, *, include_secondary_captures: bool = False) -> Scan:
    """Return ``source`` as a scan, with the pixels that :func:`read_scan` gives for the same data in a file.

    An array or tensor is ``(rows, columns)`` or ``(frames, rows, columns)``, optionally followed by an axis of 1, 3
    (RGB) or 4 (RGBA) channels. ``source`` is not modified.

    Raises:
        SonolesionError: ``source`` has another type or shape, or cannot be read.
    """
    if isinstance(source, Scan):
        return source
    if isinstance(source, str | os.PathLike):
        return read_scan(source, include_secondary_captures=include_secondary_captures)
    if isinstance(source, Dataset):
        path = Path("<dataset>")
        return DicomScan(path, include_secondary_captures=include_secondary_captures, content=_encode(source, path))
    if isinstance(source, Image.Image):
        return ArrayScan(_read_image_frames(source), "<image>")
    if hasattr(source, "detach"):  # a tensor; NumPy has no bfloat16
        tensor = source.detach().cpu()
        source = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if not isinstance(source, np.ndarray):
        raise SonolesionError(
            f"scan has the type {type(source).__name__}, but must be a path, a NumPy array, a tensor, a Pillow image "
            "or a pydicom Dataset"
        )
    return ArrayScan(_reshape_samples(source), "<array>")


def _reshape_samples(array: NDArray[Any]) -> NDArray[Any]:
    """Return a copy as ``(frames, rows, columns, channels)``. No scan is as narrow as a channel axis."""
    if array.dtype.kind not in "uif":
        raise SonolesionError(f"scan has the data type {array.dtype}, but must hold integers or floats")
    has_channels = array.ndim > 2 and array.shape[-1] in _CHANNEL_COUNTS
    samples = np.array(array if has_channels else array[..., None])
    if samples.ndim not in (3, 4):
        raise SonolesionError(
            f"scan has the shape {array.shape}, but must be (rows, columns) or (frames, rows, columns), optionally "
            "with a last axis of 1, 3 or 4 channels"
        )
    return samples if samples.ndim == 4 else samples[None]


def _read_image_frames(image: Image.Image) -> NDArray[Any]:
    """Return every frame of ``image``, with its EXIF orientation applied."""
    with wrap_file_errors("<image>", "its pixels cannot be decoded"):
        current_index, frames = image.tell(), []
        for index in get_frame_range(image):
            image.seek(index)
            frames.append(extract_samples(ImageOps.exif_transpose(image)))
        image.seek(current_index)
        return np.stack(np.broadcast_arrays(*frames))  # the first frame of a GIF may be gray, and the others RGB


def _encode(dataset: Dataset, path: Path) -> bytes:
    """Return ``dataset`` as the content of a file. Without a transfer syntax, its pixel data is taken as native."""
    with wrap_file_errors(path, "cannot be encoded as DICOM"), suppress_value_warnings():
        dataset, buffer = copy.deepcopy(dataset), io.BytesIO()  # dcmwrite modifies its argument
        dataset.ensure_file_meta()
        dataset.file_meta.setdefault("TransferSyntaxUID", uid.ExplicitVRLittleEndian)
        dataset.preamble = bytes(128)
        try:
            pydicom.dcmwrite(buffer, dataset)
        except Exception as error:  # the message quotes the element's value
            raise ValueError(f"an element is invalid: {type(error).__name__}") from None
    return buffer.getvalue()
