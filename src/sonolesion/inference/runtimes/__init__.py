"""The runtimes that execute a network: PyTorch, and OpenVINO on a CPU."""
