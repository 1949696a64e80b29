"""A bundle's pipeline. Its inference config defines it, and training and evaluation load it from there."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .. import networks
from ..engines.chain import ItemTransform as ItemTransform
from ..errors import unwrap_monai_errors
from ..task import Task
from .checkpoint import Checkpoint
from .config import add_to_import_path, load_bundle_config
from .devices import is_cpu_selected
from .fingerprint import compute_code_digest, compute_fingerprint
from .lazy_network import LazyNetwork
from .plain_config import PlainConfig, UnsupportedSyntaxError
from .settings import PipelineSettings

if TYPE_CHECKING:
    from ..networks.base import LesionNetwork


class _NetworkField:
    """A required dataclass field that accepts a network or a :class:`LazyNetwork`, and returns the network."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> LesionNetwork:
        if instance is None:
            raise AttributeError(self.name)  # the field has no default
        value = vars(instance)[self.name]
        return value.load_module() if isinstance(value, LazyNetwork) else value

    def __set__(self, instance: Any, value: LesionNetwork | LazyNetwork) -> None:
        vars(instance)[self.name] = value


@dataclass(repr=False, eq=False, kw_only=True)
class Pipeline:
    """The components that convert one view of a scan into lesions.

    Attributes:
        network_def: the network as the config defines it. Reading it imports PyTorch.
        network: the network with its weights, on its device. Usually it is ``network_def`` itself.
        inferer: called with a batch and a network. It receives arrays if it has ``accepts_arrays``, and else tensors.
    """

    settings: PipelineSettings
    network_def: _NetworkField = _NetworkField()
    network: _NetworkField = _NetworkField()
    preprocessing: ItemTransform
    inferer: Any
    postprocessing: ItemTransform

    def __post_init__(self) -> None:
        self._component_fingerprint = compute_fingerprint(
            self.preprocessing, self.inferer, self.postprocessing, excluded=vars(self)["network"]
        )

    @cached_property
    def lazy_network(self) -> LazyNetwork:
        """``network``, for the callers that may not need PyTorch."""
        network = vars(self)["network"]
        return network if isinstance(network, LazyNetwork) else LazyNetwork(lambda: network)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the components' types and arguments, including any that an overlay replaced."""
        return compute_fingerprint(self.lazy_network.summary["digest"], self._component_fingerprint)

    @property
    def accepts_prompts(self) -> bool:
        return f"{networks.__name__}.lesion_vit.LesionViT" in self.lazy_network.summary["class_names"]

    @property
    def weights(self) -> Checkpoint:
        return self.settings.weights

    @property
    def task(self) -> Task:
        return self.settings.task


def load_network(*, network: LesionNetwork, settings: PipelineSettings) -> LesionNetwork:
    """Load the weights that ``settings`` select into ``network``, and move it to their device."""
    return settings.weights.load(network, settings.device)


def load_pipeline(settings: PipelineSettings, **components: Any) -> Pipeline:
    """Instantiate the pipeline of the bundle's inference config.

    Without ``components``, a plain config needs no MONAI, and with a warm model cache no PyTorch either.

    Args:
        components: replacements for top-level config ids. ``network="@network_def"`` loads no weights.
    """
    config = load_bundle_config(settings.bundle_root, "inference")
    values = {**settings.get_values(), "bundle_root": str(settings.bundle_root), "settings": settings}
    with add_to_import_path(settings.bundle_root), unwrap_monai_errors():
        with suppress(UnsupportedSyntaxError):
            if not components:
                return _load_plain_pipeline(config, values, settings)
        from monai.bundle import ConfigParser

        parser = ConfigParser(config)
        parser.update(values | components)
        pipeline: Pipeline = parser.get_parsed_content("pipeline")
    return pipeline


def _load_plain_pipeline(config: dict[str, Any], values: dict[str, Any], settings: PipelineSettings) -> Pipeline:
    network_config = PlainConfig(config, values)
    network_config.expand_id("pipeline")
    is_cpu_selected(settings.device)  # raises if the device is unavailable
    definition = repr(network_config.expand_id("network"))

    def create_loader(config_id: str) -> Callable[[], LesionNetwork]:
        def load_module() -> LesionNetwork:
            with unwrap_monai_errors():
                network_config.resolve_id("network")  # it loads the weights into network_def
                return network_config.resolve_id(config_id)

        return load_module

    network = LazyNetwork(
        create_loader("network"), ["network", definition, settings.weights.digest, compute_code_digest()]
    )
    network.summary  # noqa: B018 (it raises now if the weights do not fit)
    instances = {"network": network, "network_def": LazyNetwork(create_loader("network_def"))}
    pipeline: Pipeline = PlainConfig(config, values | instances).resolve_id("pipeline")
    return pipeline
