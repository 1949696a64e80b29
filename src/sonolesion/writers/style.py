"""The colors and text labels that overlays and the report share."""

from ..findings.lesions import Lesion
from ..findings.risk import RiskCategory

type Color = tuple[int, int, int]

RISK_COLORS: dict[RiskCategory | None, Color] = {
    RiskCategory.LOW: (40, 220, 90),
    RiskCategory.INTERMEDIATE: (255, 214, 0),
    RiskCategory.SUSPICIOUS: (255, 145, 20),
    RiskCategory.HIGH: (255, 70, 70),
    None: (205, 150, 255),
}
"""RGB by risk category. Green is reserved for ``low``; a finding without a category is violet."""


def format_rating(lesion: Lesion) -> str | None:
    """Return the text that accompanies the lesion's color: its risk category, or else a detector's class."""
    return lesion.risk_category or (lesion.diagnosis if lesion.mask is None else None)


def format_lesion_label(lesion: Lesion) -> str:
    """Return the lesion's id and rating, such as ``2 suspicious``. The id 0 of an untracked lesion is omitted."""
    return " ".join(str(part) for part in (lesion.id, format_rating(lesion)) if part)
