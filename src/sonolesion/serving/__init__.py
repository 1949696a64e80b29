"""Integration with other tools: MONAI Label, the model zoo, ONNX and TorchScript."""
