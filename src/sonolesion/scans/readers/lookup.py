"""Lookup tables from the stored values of a single-sample DICOM image to display values."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut, apply_windowing
from pydicom.uid import UID, ExplicitVRBigEndian, ExplicitVRLittleEndian

from ..calibration import get_functional_group
from ..grayscale import DisplayRange, GrayscaleImage, convert_to_luma, infer_display_range, scale_to_uint8

_IMAGE_PIXEL_GROUP = 0x0028
_DISPLAY_GROUPS = ("PixelValueTransformationSequence", "FrameVOILUTSequence")
_FULL_WINDOW_FRACTION = 0.99  # a window that covers this fraction of the stored values only restates BitsStored


def get_display_attributes(header: Dataset, frame_index: int) -> Dataset:
    """Return the non-empty attributes that determine the display of one frame, its functional groups included."""
    groups = (get_functional_group(header, keyword, frame_index) or Dataset() for keyword in _DISPLAY_GROUPS)
    elements = [*header.group_dataset(_IMAGE_PIXEL_GROUP), *(element for group in groups for element in group)]
    attributes = Dataset({element.tag: element for element in elements if not element.is_empty})
    attributes.PresentationLUTShape = header.get("PresentationLUTShape")
    attributes.file_meta = FileMetaDataset()
    attributes.file_meta.TransferSyntaxUID = (
        ExplicitVRLittleEndian if header.original_encoding[1] else ExplicitVRBigEndian
    )
    return attributes


def build_lookup_table(attributes: Dataset, get_sample_range: Callable[[], DisplayRange]) -> GrayscaleImage:
    """Return the display value of each stored value. Negative stored values index the table from its end.

    Args:
        attributes: the result of :func:`get_display_attributes`.
        get_sample_range: returns the range of stored values to display if there is no palette or window.
    """
    value_count = 2**attributes.BitsStored
    stored_values = np.arange(value_count)
    if attributes.get("PixelRepresentation"):
        stored_values[value_count // 2 :] -= value_count
    if attributes.PhotometricInterpretation == "PALETTE COLOR":
        return _apply_palette(stored_values, attributes)
    table = _apply_window(stored_values, attributes, get_sample_range)
    is_inverted = attributes.PhotometricInterpretation == "MONOCHROME1" or attributes.PresentationLUTShape == "INVERSE"
    return 255 - table if is_inverted else table


def _apply_palette(stored_values: NDArray[Any], attributes: Dataset) -> GrayscaleImage:
    if "RedPaletteColorLookupTableData" in attributes:
        rgb = np.dstack([_apply_channel_table(stored_values, attributes, name) for name in ("Red", "Green", "Blue")])
    else:
        elements = tuple(
            (element.tag, element.VR, tuple(element.value) if element.VM > 1 else element.value)
            for element in attributes
            if "PaletteColor" in element.keyword
        )
        syntax = attributes.file_meta.TransferSyntaxUID
        rgb = _apply_segmented_palette(elements, syntax, stored_values.astype(np.int32).tobytes())
    # Some scanners store 8-bit entries in the low byte of 16-bit words (PS3.3 C.7.6.3.1.5).
    return convert_to_luma(scale_to_uint8(rgb, *infer_display_range([rgb])))[0]


@lru_cache(maxsize=16)
def _apply_segmented_palette(elements: tuple[tuple[Any, ...], ...], syntax: UID, stored_values: bytes) -> NDArray[Any]:
    """Cached, because expansion dominates the read time and a scanner writes the same palette to every file."""
    palette = Dataset()
    palette.file_meta = FileMetaDataset()
    palette.file_meta.TransferSyntaxUID = syntax
    for tag, vr, value in elements:
        palette.add_new(tag, vr, list(value) if isinstance(value, tuple) else value)
    return apply_color_lut(np.frombuffer(stored_values, np.int32)[None], palette)[..., :3]


def _apply_channel_table(stored_values: NDArray[Any], attributes: Dataset, channel_name: str) -> NDArray[Any]:
    """pydicom reads these tables as little-endian in any file, and wraps indices above 255 in 8-bit tables."""
    entry_count, first_value, _ = attributes[f"{channel_name}PaletteColorLookupTableDescriptor"].value
    entry_count = entry_count or 65536
    data = attributes[f"{channel_name}PaletteColorLookupTableData"].value
    dtype = "<u2" if attributes.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
    table: NDArray[Any] = np.frombuffer(data, dtype).astype("<u2")
    if len(table) < entry_count:  # two entries per word
        table = table.view(np.uint8)
    return table[np.clip(stored_values - first_value, 0, entry_count - 1)]


def _apply_window(
    stored_values: NDArray[Any], attributes: Dataset, get_sample_range: Callable[[], DisplayRange]
) -> GrayscaleImage:
    values = apply_modality_lut(stored_values, attributes)
    if attributes.get("VOILUTSequence"):
        bit_depth = attributes.VOILUTSequence[0].LUTDescriptor[2]
        return scale_to_uint8(apply_voi_lut(np.rint(values).astype(np.int64), attributes), 0, 2**bit_depth - 1)
    if attributes.get("WindowCenter") is not None and attributes.get("WindowWidth"):
        black, white = apply_windowing(np.array([-np.inf, np.inf]), attributes)
        windowed = apply_windowing(values, attributes)
        is_full_window = np.mean((black < windowed) & (windowed < white)) >= _FULL_WINDOW_FRACTION
        if not is_full_window or np.ptp(get_sample_range()) == len(stored_values) - 1:
            return scale_to_uint8(windowed, black, white)
    low, high = get_sample_range()
    displayed_values = values[(low <= stored_values) & (stored_values <= high)]
    return scale_to_uint8(values, float(displayed_values.min()), float(displayed_values.max()))
