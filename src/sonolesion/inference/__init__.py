"""The inference pipeline, ``Predictor`` and the result cache."""
