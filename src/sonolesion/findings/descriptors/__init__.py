"""BI-RADS descriptors of a lesion. ``docs/descriptors.md`` gives the method and the agreement with radiologists."""
