"""The calibration that a file's header declares, and the checks that decide whether it is used."""

import math
from dataclasses import dataclass, replace

from pydicom import Dataset, uid

from .regions import Box, Region, Spacing, compute_bounding_box, describe_implausible_spacing

MAX_OVERSHOOT = 4
"""Pixels by which a region may exceed the image. Scanners often overshoot by 1; more means cropping or resizing."""

_SPATIAL_FORMAT_2D = 1
_DATA_TYPE_TISSUE, _DATA_TYPE_COLOR_FLOW = 1, 2
_UNIT_CENTIMETER = 3
_CORNER_KEYWORDS = ("RegionLocationMinX0", "RegionLocationMinY0", "RegionLocationMaxX1", "RegionLocationMaxY1")
_PLACEHOLDER_SPACINGS_MM = (1, *(25.4 / dpi for dpi in (72, 96, 120, 144, 150, 300, 600)))
_OVERSHOOT_NOTE = "the header's regions extend outside the image, so it was cropped or resized after calibration"


@dataclass(frozen=True)
class Calibration:
    """The geometry that a header declares.

    Attributes:
        regions: the declared tissue regions, in header order.
        spacing_mm: the spacing of the entire image, for formats without regions.
        note: why a declared spacing was discarded.
        skin_at_bottom: the orientation of regions that are detected from the pixels.
        needs_verification: whether ``regions`` are valid only if they match the tissue detected from the pixels.
    """

    regions: tuple[Region, ...] = ()
    spacing_mm: Spacing | None = None
    note: str | None = None
    skin_at_bottom: bool = False
    needs_verification: bool = False

    def verify_regions(self, tissue_box: Box) -> Calibration:
        """Return this calibration if its regions match the detected ``tissue_box``, and otherwise one without them."""
        edge_pairs = zip(compute_bounding_box(self.regions), tissue_box, strict=True)
        if all(abs(declared - detected) <= MAX_OVERSHOOT for declared, detected in edge_pairs):
            return self
        return Calibration(note=_OVERSHOOT_NOTE, skin_at_bottom=self.skin_at_bottom)


def build_uniform_calibration(spacing_mm: Spacing, image_box: Box) -> Calibration:
    """Return the calibration of an image with one spacing, unless that is implausible or a converter's default."""
    x, y = spacing_mm
    if x == y and any(math.isclose(x, placeholder, rel_tol=1e-5) for placeholder in _PLACEHOLDER_SPACINGS_MM):
        return Calibration(note=f"a pixel spacing of {x:.4g} mm is a converter's default or a print resolution")
    note = describe_implausible_spacing(spacing_mm, image_box)
    return Calibration(spacing_mm=None if note else spacing_mm, note=note)


def get_functional_group(header: Dataset, keyword: str, frame_index: int) -> Dataset | None:
    """Return the item of the functional group ``keyword`` for a frame: the per-frame one, or else the shared one."""
    per_frame_groups = header.get("PerFrameFunctionalGroupsSequence") or []
    candidates = [per_frame_groups[frame_index]] if frame_index < len(per_frame_groups) else []
    candidates += header.get("SharedFunctionalGroupsSequence") or []
    return next((groups.get(keyword)[0] for groups in candidates if groups.get(keyword)), None)


def read_dicom_calibration(header: Dataset) -> Calibration:
    """Read the US Region Calibration module (PS3.3 C.8.5.5), or the pixel measures of an Enhanced US Volume."""
    image_box = Box(0, 0, header.Columns, header.Rows)
    items = [
        item
        for item in header.get("SequenceOfUltrasoundRegions") or []
        if all(item.get(keyword) is not None for keyword in _CORNER_KEYWORDS)
    ]
    regions = [
        _read_region(item)
        for item in items
        if item.get("RegionSpatialFormat") == _SPATIAL_FORMAT_2D
        and item.get("RegionDataType") in (_DATA_TYPE_TISSUE, _DATA_TYPE_COLOR_FLOW)
        and _read_box(item).area
    ]
    if not regions:
        return _read_pixel_measures(header, image_box)
    skin_at_bottom = all(region.skin_at_bottom for region in regions)
    if any(_exceeds_image(region.box, image_box) for region in regions):
        return Calibration(note=_OVERSHOOT_NOTE, skin_at_bottom=skin_at_bottom)

    # A trace outside the image may mean that the image was shrunk, unless the tissue ends exactly at its edges.
    declared_box = compute_bounding_box(regions)
    has_margin = max(image_box.x1 - declared_box.x1, image_box.y1 - declared_box.y1) > MAX_OVERSHOOT
    needs_verification = has_margin and any(_exceeds_image(_read_box(item), image_box) for item in items)

    note, valid_regions = None, []
    for region in regions:
        box = region.box.intersection(image_box)
        reason = describe_implausible_spacing(region.spacing_mm, box) if region.spacing_mm else None
        note = note or reason
        if box.area:
            valid_regions.append(replace(region, box=box, spacing_mm=None if reason else region.spacing_mm))
    return Calibration(
        _remove_nested_regions(valid_regions),
        note=note,
        skin_at_bottom=skin_at_bottom,
        needs_verification=needs_verification and bool(valid_regions),
    )


def _read_pixel_measures(header: Dataset, image_box: Box) -> Calibration:
    """Only an Enhanced US Volume defines its pixel measures; elsewhere converters fill them with defaults."""
    frame_indices = range(len(header.get("PerFrameFunctionalGroupsSequence") or []) or 1)
    measures = [get_functional_group(header, "PixelMeasuresSequence", index) or header for index in frame_indices]
    spacings = {
        tuple(item.PixelSpacing) for item in measures if "PixelSpacing" in item and item["PixelSpacing"].VM == 2
    }
    if not spacings:
        return Calibration()
    if header.get("SOPClassUID") != uid.EnhancedUSVolumeStorage:
        return Calibration(note="PixelSpacing without an ultrasound region may be a converter's default")
    if len(spacings) > 1:
        return Calibration(note="PixelSpacing differs between frames")
    y, x = spacings.pop()
    return build_uniform_calibration((float(x), float(y)), image_box)


def _read_box(item: Dataset) -> Box:
    x0, y0, x1, y1 = (int(item.get(keyword)) for keyword in _CORNER_KEYWORDS)
    return Box(x0, y0, x1 + 1, y1 + 1)  # DICOM's maximum corner is inclusive


def _read_region(item: Dataset) -> Region:
    x, y = (float(item.get(keyword) or 0) * 10 for keyword in ("PhysicalDeltaX", "PhysicalDeltaY"))
    is_metric = item.get("PhysicalUnitsXDirection") == item.get("PhysicalUnitsYDirection") == _UNIT_CENTIMETER
    return Region(
        _read_box(item),
        (abs(x), abs(y)) if is_metric and x and y else None,
        is_color_flow=item.RegionDataType == _DATA_TYPE_COLOR_FLOW,
        skin_at_bottom=y < 0,
    )


def _exceeds_image(box: Box, image_box: Box) -> bool:
    return max(-box.x0, -box.y0, box.x1 - image_box.x1, box.y1 - image_box.y1) > MAX_OVERSHOOT


def _remove_nested_regions(regions: list[Region]) -> tuple[Region, ...]:
    """Remove each region that is mostly within one of higher priority: tissue, then calibrated, then larger.

    A tissue inset with a different spacing, such as a zoom window, is kept.
    """
    kept_regions: list[Region] = []
    for region in sorted(
        regions, key=lambda region: (region.is_color_flow, region.spacing_mm is None, -region.box.area)
    ):
        parents = [other for other in kept_regions if 2 * region.box.intersection(other.box).area > region.box.area]
        if not any(region.is_color_flow or not _has_distinct_spacing(region, parent) for parent in parents):
            kept_regions.append(region)
    return tuple(sorted(kept_regions, key=regions.index))


def _has_distinct_spacing(inset: Region, parent: Region) -> bool:
    spacing_pairs = zip(inset.spacing_mm or (), parent.spacing_mm or (0, 0), strict=False)
    return not all(math.isclose(*pair, rel_tol=0.01) for pair in spacing_pairs)
