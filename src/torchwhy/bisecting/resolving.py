"""Decide which version of each package a side has, and install those that are not at hand."""

from packaging.requirements import Requirement

from ..errors import TorchwhyError
from .asked_for import TOOLS
from .distributions import Distribution, Environment
from .index import Index
from .points import Unusable
from .wanted import Wanted, pinned


class Resolver:
    """`base` is the environment of the command's Python."""

    def __init__(self, base: Environment, good: Wanted, bad: Wanted) -> None:
        self._base, self._sides = base, (good, bad)
        self.notes: list[str] = []
        # One object for each version, so that two environments with the same packages are equal.
        self._known = {(one.name, one.identity): one for one in base.values()}
        for one in (*good.installed.values(), *bad.installed.values()):
            first = self.known(one)
            if first.root != one.root and first.build != one.build:
                one.identity += f" (build {one.build})"
                self.known(one)

    def known(self, one: Distribution) -> Distribution:
        return self._known.setdefault((one.name, one.identity), one)

    def to_install(self, wanted: Wanted) -> list[Requirement]:
        return [one for one in wanted.requirements.values() if self._at_hand(one, wanted) is None]

    def _at_hand(self, requirement: Requirement, wanted: Wanted) -> Distribution | None:
        places = (wanted.installed, self._base, *(side.installed for side in self._sides))
        found = (place[requirement.name] for place in places if requirement.name in place)
        return next((self.known(one) for one in found if one.satisfies(requirement)), None)

    def without_installs(self, wanted: Wanted) -> dict[str, Distribution]:
        """A complete list lacks what only the other side names. All else that it does not name is the base's."""
        named = {name for side in self._sides for name in side.requirements if name not in TOOLS}
        absent = {name for name in named if wanted.is_complete and not wanted.names(name)}
        absent |= {one.name for one in self.to_install(wanted)}
        found = {name: self._at_hand(one, wanted) for name, one in wanted.requirements.items()}
        return {name: one for name, one in {**self._base, **found}.items() if one and name not in absent}

    def environment(self, label: str, wanted: Wanted, index: Index) -> Environment:
        environment, missing = self.without_installs(wanted), self.to_install(wanted)
        if missing and not wanted.is_complete:
            try:
                pins = index.resolve(list(map(str, missing)), environment, constraints=wanted.constraints)
                missing = [one for one in missing if one.url] + [one for one in pins if not one.url]
            except Unusable as error:  # Pins that contradict each other may still run.
                if not all(one.url or pinned(one) for one in missing):
                    raise TorchwhyError(f"The requirements of {label} cannot be met: {error}") from None
        for requirement in missing:
            try:
                environment[requirement.name] = self._at_hand(requirement, wanted) or self.known(
                    index.install(requirement)
                )
            except Unusable as error:
                if not all(side.requirements.get(requirement.name) == requirement for side in self._sides):
                    raise TorchwhyError(f"In {label}, {error}") from None
                self._do_without(requirement.name, environment)
        return environment

    def _do_without(self, name: str, environment: dict[str, Distribution]) -> None:
        """It is the same on both sides, so it is no suspect. It may be for another platform, or a system's package."""
        if name in self._base:
            environment[name] = self._base[name]
        instead = "your own version" if name in self._base else "none"
        note = f"The version of {name} that both sides name does not install, so they ran with {instead}."
        self.notes += [note] * (note not in self.notes)
