"""What to do about a finding, as data. `frameworks` fits it to the trainer in use, and `experiment` tries it."""

from dataclasses import dataclass
from string import Template
from typing import Any, Literal

from .location import Location


@dataclass(frozen=True)
class Option:
    """One value of a setting that `prove` can change from outside."""

    name: str
    value: Any

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


@dataclass(frozen=True, kw_only=True)
class _Fix:
    location: Location | None = None
    """Where to make it. A rule leaves this out, and the line of its claim is taken."""
    trials: tuple[Option, ...] = ()
    """Ways for `prove` to make it, or to stand in for it, from outside."""
    edits: tuple[Option, ...] = ()
    """Ways for `fix` to make it in the source, where `prove` has none."""


@dataclass(frozen=True)
class Advice(_Fix):
    """Something to look into or decide, where no single change is known to help."""

    words: str


@dataclass(frozen=True)
class EditSource(_Fix):
    """A change to the user's code, at the finding's line."""

    words: str


@dataclass(frozen=True)
class SetOption(_Fix):
    """A change to a setting, which each trainer has its own way to make."""

    name: str
    value: Any
    template: str
    """How a plain loop makes it, with `$name` and `$value` to be filled in. A trainer may put its own in place."""
    is_set_elsewhere: bool = False
    """Whether the finding's line is the slow code, and not where the option is set."""

    @classmethod
    def provable(cls, name: str, value: Any, template: str, is_set_elsewhere: bool = False) -> "SetOption":
        """One that `prove` has a setting for, by the same name."""
        return cls(name, value, template, is_set_elsewhere, trials=(Option(name, value),))

    @property
    def words(self) -> str:
        return Template(self.template).safe_substitute(name=self.name, value=self.value)


Fix = Advice | EditSource | SetOption


@dataclass(frozen=True)
class LessOften:
    """The value of an option that schedules saving or validation: how to do it less often than it was seen."""

    times: int
    steps_apart: float
    follows: Literal["step", "epoch", "validation"]
    """What it is done after now."""
