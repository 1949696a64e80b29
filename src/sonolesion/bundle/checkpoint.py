"""Read and write ``model.pt``, a flat state dict that includes its model settings."""

import hashlib
import io
import json
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..bundles import DEFAULT_BUNDLE
from ..errors import BadFileError, SonolesionError, wrap_file_errors
from ..files import check_format_version, write_atomically
from ..findings.model_info import ModelInfo
from ..networks.model_settings import decode_settings
from .config import find_bundle, get_config_path, load_bundle_config
from .devices import select_device
from .fingerprint import compute_code_digest
from .model_cache import load_or_build

if TYPE_CHECKING:
    import torch

    from ..datasets.splits import Split
    from .migrations import StateDict


def save_tensors(content: Mapping[str, Any], path: Path) -> None:
    """Write ``content`` to ``path`` atomically."""
    import torch

    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(content, file)


def save_state_dict(state: Mapping[str, torch.Tensor], path: Path, *, half: bool = False) -> None:
    """Write a state dict of CPU tensors. ``half`` stores those with two or more dimensions as float16."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}
    if half:
        tensors |= {
            name: value.half() for name, value in tensors.items() if value.is_floating_point() and value.ndim > 1
        }
    save_tensors(tensors, path)


def _read_bytes(path: Path) -> bytes:
    if not path.exists():
        raise BadFileError(path, "does not exist")
    with wrap_file_errors(path, "cannot be read"):
        return path.read_bytes()


def load_tensors(path: Path, content: bytes | None = None) -> Any:
    """Load ``path``, or the ``content`` that was read from it, onto the CPU with ``weights_only``."""
    import torch

    file = io.BytesIO(_read_bytes(path) if content is None else content)
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # PyTorch's message recommends loading without weights_only
        raise BadFileError(path, "is damaged, or holds more than tensors and so is not safe to load") from error


class Checkpoint:
    """A ``model.pt``, read on first use. Only ``state`` needs PyTorch once the model cache holds its settings.

    Args:
        bundle_root: the directory of the bundle that loads the weights.
        checkpoint: a ``model.pt`` or its run directory. The default is the bundle's ``models/model.pt``.
    """

    def __init__(self, *, bundle_root: str | Path, checkpoint: str | Path | None = None) -> None:
        self.bundle_root = Path(bundle_root)
        path = Path(checkpoint).expanduser() if checkpoint else self.bundle_root / "models"
        self.path = path / "model.pt" if path.is_dir() or not checkpoint else path
        self.is_available = bool(checkpoint) or self.path.exists()

    @cached_property
    def _content(self) -> bytes:
        if not self.is_available:
            raise SonolesionError(
                f"{self.bundle_root.name} ships no weights. Train it with `python -m monai.bundle run training "
                f"--config_file {get_config_path(self.bundle_root, 'train')} --dataset_dir DATA --output_dir RUN`, "
                "then add --checkpoint RUN/model.pt"
            )
        return _read_bytes(self.path)

    @cached_property
    def state(self) -> StateDict:
        """The state dict, in the current format version."""
        from ..networks.base import FORMAT_VERSION
        from .migrations import migrate_state_dict

        state = load_tensors(self.path, self._content)
        if not isinstance(state, dict) or not {"format_version", "settings"} <= state.keys():
            raise BadFileError(self.path, "is not a model.pt written by sonolesion")
        check_format_version(self.path, int(state["format_version"]), FORMAT_VERSION)
        return migrate_state_dict(state)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the file when it was read. A training run may have replaced the file since."""
        return hashlib.sha256(self._content).hexdigest()

    @property
    def model_info(self) -> ModelInfo:
        return ModelInfo(
            self.bundle_root.name, load_bundle_config(self.bundle_root, "metadata")["version"], self.digest
        )

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The bundle name and model settings stored in the weights. Empty if the bundle ships no weights."""
        if not self.is_available:
            return {}
        key_inputs = ["settings", self.digest, compute_code_digest()]
        content = load_or_build(key_inputs, lambda: json.dumps(decode_settings(self.state["settings"])).encode())
        return dict(json.loads(content))

    @cached_property
    def split(self) -> Split:
        """The ``split.json`` in the same directory as the weights."""
        from ..datasets.splits import Split  # it imports scikit-learn

        path = self.path.with_name("split.json")
        if self.state and not path.exists():
            raise BadFileError(path, "is missing, so the images that the weights were trained on are unknown")
        return Split.load(path)

    def load[Network: torch.nn.Module](self, network: Network, device: str | torch.device = "cpu") -> Network:
        """Load the state dict into ``network`` strictly, and move it to ``device``."""
        state, expected_state = self.state, network.state_dict()
        mismatched_names = sorted(state.keys() ^ expected_state.keys()) or [
            name for name, tensor in expected_state.items() if getattr(state[name], "shape", None) != tensor.shape
        ]
        if mismatched_names:
            source_bundle = self.settings.get("bundle", "another network")
            raise BadFileError(
                self.path,
                f"was trained as {source_bundle} and does not fit {self.bundle_root.name} "
                f"with these settings: {len(mismatched_names)} tensors differ, including {mismatched_names[0]}",
            )
        network.load_state_dict(state)
        return network.to(select_device(device))


def select_bundle(bundle: str | os.PathLike[str] | None, checkpoint: str | Path | None) -> Path:
    """Return the directory of ``bundle``, or else of the one that ``checkpoint`` was trained as, or of the default."""
    if bundle is None and checkpoint:
        bundle = Checkpoint(bundle_root=DEFAULT_BUNDLE, checkpoint=checkpoint).settings.get("bundle")
    return find_bundle(bundle or DEFAULT_BUNDLE)
