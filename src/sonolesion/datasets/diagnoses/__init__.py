"""A table of diagnoses without masks, and its join to the scans."""
