"""Read the ``settings`` buffer of a network without importing PyTorch."""

import json
from typing import Any


def decode_settings(buffer: Any) -> dict[str, Any]:
    """Deserialize a tensor that :func:`~.base.encode_settings` returned, or an array of its values."""
    return dict(json.loads(bytes(map(int, buffer.tolist()))))
