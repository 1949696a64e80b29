"""The terms of the BI-RADS ultrasound lexicon (5th edition) for a mass."""

from dataclasses import asdict, dataclass, fields
from enum import StrEnum


class Shape(StrEnum):
    OVAL = "oval"
    ROUND = "round"
    IRREGULAR = "irregular"


class Orientation(StrEnum):
    """Of the long axis, relative to the skin."""

    PARALLEL = "parallel"
    NOT_PARALLEL = "not_parallel"


class Margin(StrEnum):
    CIRCUMSCRIBED = "circumscribed"
    NOT_CIRCUMSCRIBED = "not_circumscribed"


class PosteriorFeatures(StrEnum):
    NONE = "none"
    ENHANCEMENT = "enhancement"
    SHADOWING = "shadowing"
    COMBINED = "combined"


@dataclass(frozen=True)
class Descriptors:
    """The description of one lesion. A descriptor that is not known is None."""

    shape: Shape | None = None
    orientation: Orientation | None = None
    margin: Margin | None = None
    posterior_features: PosteriorFeatures | None = None

    def to_json(self) -> dict[str, str | None]:
        return asdict(self)


DESCRIPTOR_NAMES = tuple(field.name for field in fields(Descriptors))
