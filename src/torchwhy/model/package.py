from dataclasses import dataclass
from typing import NamedTuple


class Package(NamedTuple):
    """As it was installed."""

    version: str
    modules: tuple[str, ...]
    """The top-level ones."""


@dataclass(frozen=True)
class PackageChange:
    name: str
    base: str | None
    new: str | None
    """None where it is not installed."""
    gap_s: float | None
    """How much longer NEW spends in its code. None where that cannot be known."""
