from dataclasses import dataclass
from typing import NamedTuple


class Package(NamedTuple):
    """As it was installed."""

    version: str
    modules: tuple[str, ...]
    """The top-level ones."""
    is_release: bool = True
    """Whether it came from an index, and not from a folder, a file or git."""


@dataclass(frozen=True)
class PackageChange:
    name: str
    base: str | None
    new: str | None
    """None where it is not installed."""
    gap_s: float | None
    """How much longer NEW spends in its code. None where that cannot be known."""
