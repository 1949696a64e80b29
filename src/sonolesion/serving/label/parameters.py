"""The parameters that the 3D Slicer and OHIF plugins send with an inference request."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ...errors import SonolesionError
from .volumes import Volume

ACTIVE_WEIGHTS = "active"

_BlankAsNone = BeforeValidator(lambda value: None if value in ("", []) else value)  # an empty cell in the options
type _Points = Annotated[list[Annotated[list[float], Field(min_length=2, max_length=3)]], Field(max_length=1000)]


class FramePrompts(NamedTuple):
    """The frame that a request's clicks apply to, and the clicks as keyword arguments of a ``Predictor`` call."""

    frame_index: int
    arguments: dict[str, Any]


class InferenceParameters(BaseModel):
    """The parameters that affect a result. Coordinates are voxel indices of the viewer's grid.

    Attributes:
        foreground: ``[column, row, frame]`` of each click on a lesion. ``background`` has the clicks on other tissue.
        roi: Slicer's box: two columns, two rows and two frames, each pair inclusive and in either order.
        slice: the frame of Slicer's last click. With ``roi`` it is the view's offset in mm, which may be no frame.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    threshold: Annotated[float | None, Field(ge=0, le=1), _BlankAsNone] = None
    spacing_mm: Annotated[Any, _BlankAsNone] = None
    weights: str = ACTIVE_WEIGHTS
    result_extension: str | None = None
    result_compress: bool = True
    foreground: _Points | None = None
    background: _Points | None = None
    roi: Annotated[list[float] | None, Field(min_length=6, max_length=6), _BlankAsNone] = None
    slice: int | None = None

    def select_prompts(self, volume: Volume) -> FramePrompts | None:
        """Return the prompts of the frame that the user is correcting, in the scan's pixels. None without any."""
        background = self.background or []
        # While OHIF's selected segment is the background, it sends those clicks under both names.
        foreground = [point for point in self.foreground or [] if point not in background]
        roi = self.roi if self.roi and self.roi[0] != self.roi[1] and self.roi[2] != self.roi[3] else None
        if not (foreground or background or roi):
            return None
        frame_count = volume.shape[0]
        frame_index = 0 if frame_count == 1 else self._select_frame(background + foreground, roi, frame_count)

        def convert_points(points: list[list[float]]) -> list[list[float]]:
            indices = (point[:2] for point in points if frame_count == 1 or point[2:] in ([], [frame_index]))
            return [(volume.geometry.index_to_pixel @ [*np.floor(index), 0, 1])[:2].tolist() for index in indices]

        arguments: dict[str, Any] = {
            "positive_points": convert_points(foreground),
            "negative_points": convert_points(background),
        }
        if roi and (frame_count == 1 or min(roi[4:]) <= frame_index <= max(roi[4:])):
            corners = np.array(convert_points([roi[0:4:2], roi[1:4:2]]))
            arguments["box"] = [*corners.min(axis=0).tolist(), *(corners.max(axis=0) + 1).tolist()]
        return FramePrompts(frame_index, arguments)

    def _select_frame(self, points: list[list[float]], roi: list[float] | None, frame_count: int) -> int:
        """Select ``slice`` if a prompt is on it, else the middle frame of ``roi``, else the frame of the last click."""
        click_frames = [point[2] for point in points if len(point) == 3]
        if self.slice is not None and (
            not roi or self.slice in click_frames or min(roi[4:]) <= self.slice <= max(roi[4:])
        ):
            frame_index = self.slice
        elif roi:
            frame_index = round(sum(roi[4:]) / 2)
        elif click_frames:
            frame_index = int(click_frames[-1])
        else:
            raise SonolesionError(f"the scan has {frame_count} frames; expected slice, or [column, row, frame] points")
        if frame_index not in range(frame_count):
            raise SonolesionError(f"the prompts are on frame {frame_index}; expected 0 to {frame_count - 1}")
        return frame_index


def parse_inference_parameters(request: Mapping[str, Any]) -> InferenceParameters:
    """Validate the parameters in ``request``, and ignore its other keys."""
    try:
        return InferenceParameters.model_validate(request)
    except ValidationError as error:
        detail = error.errors()[0]
        raise SonolesionError(f"{detail['loc'][0]} has {detail['input']!r}: {detail['msg']}") from None
