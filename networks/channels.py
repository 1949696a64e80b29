"""The constants of :class:`LesionViT` that postprocessing needs without importing PyTorch."""

LESION, MALIGNANCY, PRESENCE, OTHER_ORGAN = range(4)
"""The output channels."""

UNFITTED_MALIGNANCY = [1.0, 0.0]
