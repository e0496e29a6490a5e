"""What the user asks of `run`, `ablate` or `preprocess`, on the command line or through a deployment."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

Kind = Literal["pano", "kitti"]
Texts = list[str] | str | None
"""`prefect deployment run -p sources=walk.mp4` passes a bare string."""

_DATA_OPTIONS = ("intrinsics", "camera_height", "projection", "mask")
"""Settings that have options of their own."""


@dataclass(frozen=True)
class Request:
    sources: list[str]
    """With none, the demo footage is rendered."""
    out: str
    preset: str | None = None
    overrides: list[str] = field(default_factory=list)
    test: list[str] = field(default_factory=list)
    singles: str | None = None
    method: str | None = None
    model: str | None = None
    study: str = "methods"
    kind: Kind | None = None
    """Of the demo footage."""
    workers: int | None = None
    gpu: bool = False
    cpu: bool = False
    overwrite: bool = False

    @classmethod
    def of(cls, **parameters: Any) -> Self:
        """From the flat parameters of a command or a deployment."""
        lists: dict[str, Any] = {name: listed(parameters.pop(name, None)) for name in ("sources", "test", "overrides")}
        given = {name: parameters.pop(name, None) for name in _DATA_OPTIONS}
        lists["overrides"] += [f"data.{name}={value}" for name, value in given.items() if value is not None]
        return cls(**lists, **parameters)


def listed(value: Texts) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])
