"""The identity of the model that produced a result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelInfo:
    """The ``model`` object of ``findings.json``.

    Attributes:
        bundle: the bundle's name.
        version: the version in the bundle's ``metadata.json``.
        weights_sha256: the digest of ``model.pt``.
    """

    bundle: str
    version: str
    weights_sha256: str

    def __str__(self) -> str:
        return f"{self.bundle} {self.version}, weights SHA-256 {self.weights_sha256}"
