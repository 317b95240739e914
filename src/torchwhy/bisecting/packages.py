"""Search the packages that differ between two environments, and then the releases of the one at fault."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, groupby
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_version
from packaging.version import Version

from ..analysis.packages import listed
from ..errors import TorchwhyError
from ..experiment.rerun import Variant
from ..model import Run
from ..model.bisection import Culprit
from ..model.package import PackageChange
from ..model.units import counted
from ..probe.masking import mask_text
from ..probe.schema import Setting
from . import groups, interpreter
from .asked_for import read_wanted
from .distributions import Environment, installed_in
from .environments import Environments
from .groups import Group
from .index import Index
from .points import Narrower, Point, Stretch, Suspect, Unusable
from .resolving import Resolver
from .sides import Given
from .wanted import pinned

# Of the gap, in a package's code.
_SUSPECTED = 0.25
_USUAL_TRIES_AMONG_RELEASES = 4


class Packages:
    def __init__(self, good: Given, bad: Given, variant: Variant) -> None:
        self._variant = variant
        self.notes: list[str] = []
        self._python = interpreter.ask(interpreter.python_of(variant.command))
        own = {side.name: interpreter.ask(side.python) for side in (good, bad) if side.python}
        if len(own) == 2 and own[good.name].release == own[bad.name].release != self._python.release:
            self._python = own[bad.name]
        self._base = installed_in(self._python.path)
        self._wanted = {
            label: read_wanted(side, self._python, self._base) for label, side in (("GOOD", good), ("BAD", bad))
        }
        self._resolver = Resolver(self._base, *self._wanted.values())
        for label, side in (("GOOD", good), ("BAD", bad)):
            had = own[side.name].version if side.python else side.run and side.run.settings.get(Setting.PYTHON_VERSION)
            self.notes += self._cautions(label, str(had or self._python.version))
        if not self._expected_changes():
            self.notes.append("No package differs between the two sides.")

    def _cautions(self, label: str, python: str) -> Iterator[str]:
        if python.rpartition(".")[0] != self._python.release:
            yield f"{label} has Python {python}, but both sides run on {self._python.version}. That change is not seen."
        wanted, other = sorted(self._wanted.values(), key=lambda one: one is not self._wanted[label])
        if wanted.left:
            yield f"These of {label} are not releases, so they are left as you have them: {', '.join(wanted.left)}."
        unnamed = [name for name in other.requirements if name in self._base and not wanted.names(name)]
        if unnamed and not wanted.is_complete:
            yield f"{label} does not name {', '.join(unnamed)}, and so runs with what you have installed."

    def plan(self) -> str:
        missing = (one for wanted in self._wanted.values() for one in self._resolver.to_install(wanted))
        by_name = groupby(sorted(missing, key=lambda one: one.name), lambda one: one.name)
        installs = "; ".join(f"{name} {' and '.join(dict.fromkeys(map(_version_of, same)))}" for name, same in by_name)
        first = f"{installs}; what these need that you lack; and " if installs else ""
        return (
            f"The two sides differ in {counted(len(self._expected_changes()), 'package')}. It will install, in a "
            f"temporary folder: {first}some releases of the package at fault, between its two versions."
        )

    def _expected_changes(self) -> set[str]:
        good, bad = self._wanted.values()
        at_hand = groups.changed(*map(self._resolver.without_installs, (good, bad)))
        missing = (one.name for wanted in (good, bad) for one in self._resolver.to_install(wanted))
        return {*at_hand, *(name for name in missing if good.requirements.get(name) != bad.requirements.get(name))}

    def expected_tries(self) -> int:
        return math.ceil(math.log2(max(1, len(self._expected_changes())))) + _USUAL_TRIES_AMONG_RELEASES

    def set_up(
        self, scratch: Path, store: Path, progress: Callable[[str], None]
    ) -> tuple[Point[Environment], Point[Environment]]:
        self._index = Index(self._python, store, self._wanted.values(), progress)
        good, bad = (self._resolver.environment(label, one, self._index) for label, one in self._wanted.items())
        self.notes += self._resolver.notes
        self._environments = Environments(scratch, self._python, self._base, [good, bad])
        self._good, self._bad = _point(good, "GOOD"), _point(bad, "BAD")
        return self._good, self._bad

    def variant(self, state: Environment, slot: int) -> Variant:
        return self._environments.variant(self._variant, state, slot)

    def check(self, state: Environment, run: Run) -> None:
        ran = listed(run)
        for name in groups.changed(self._good.state(), self._bad.state()):
            version = ran[name].version if name in ran else "absent"
            if name in state and canonicalize_version(version) != canonicalize_version(state[name].version):
                raise TorchwhyError(
                    f"The command ran with {name} {version}, and not {state[name].version}. It has to use the "
                    "`python` on its PATH, with no `uv run`, `conda run` or `activate`, and with no copy of that "
                    "package on PYTHONPATH."
                )

    def suspects(self, narrower: Narrower, gap: float) -> Iterator[Suspect]:
        good, bad = self._good.state(), self._bad.state()
        if changed := groups.changed(good, bad):
            self._shares = narrower.gaps_by_package() if len(changed) > 1 else {}
            moves = groups.in_order(good, bad, self._python, self._shares)
            whole = Stretch(0, len(moves), self._good, self._bad, gap)
            for stretch, group in self._among(whole, moves, narrower, may_regroup=True):
                yield from self._among_releases(stretch, group, narrower)

    def _among(
        self, whole: Stretch[Environment], moves: Sequence[Group], narrower: Narrower, may_regroup: bool
    ) -> Iterator[tuple[Stretch[Environment], Group]]:
        """Along a line on which one more group has BAD's versions at each point."""
        line = [*accumulate(moves[:-1], self._moved, initial=whole.good), whole.bad]
        suspected = [at for at, group in enumerate(moves, start=1) if self._shares.get(group[0], 0.0) >= _SUSPECTED]
        for stretch in narrower.narrow(line, whole.gap, [index for at in suspected for index in (at, at - 1)]):
            inside = moves[stretch.first : stretch.last]
            # Packages may need each other without saying so. Those that can move alone then go first.
            alone = [
                one for one in inside if may_regroup and inside[1:] and narrower.runs(self._moved(stretch.good, one))
            ]
            rest = tuple(name for one in inside if one not in alone for name in one)
            rest = tuple(sorted(rest, key=lambda name: -self._shares.get(name, 0.0)))
            if alone:
                yield from self._among(stretch, [*alone, *filter(None, [rest])], narrower, may_regroup=False)
            else:
                yield stretch, rest

    def _moved(self, point: Point[Environment], group: Group) -> Point[Environment]:
        bad = self._bad.state()
        kept = {name: one for name, one in point.state().items() if name not in group}
        others = len(groups.changed(self._good.state(), point.state()))
        name = ", ".join(_named(one, bad) for one in group) + (f" and {others} more of BAD's" if others else "")
        return _point({**kept, **{one: bad[one] for one in group if one in bad}}, name)

    def _among_releases(self, stretch: Stretch[Environment], group: Group, narrower: Narrower) -> Iterator[Suspect]:
        before, after = stretch.good.state(), stretch.bad.state()
        name = next((one for one in group if one in before and one in after), group[0])
        ends = [side.get(name) for side in (before, after)]
        releases: list[str] | None = None
        if ends[0] and ends[1] and ends[0].is_release and ends[1].is_release:
            releases = self._index.releases_between(name, ends[0].version, ends[1].version)
        good, bad = (replace(end, name=_named(name, end.state())) for end in (stretch.good, stretch.bad))
        line = [good, *(self._at_release(stretch, name, release, group) for release in releases or ()), bad]
        for found in narrower.narrow(line, stretch.gap):
            untested = None if releases is None else tuple(releases[found.first : found.last - 1])
            yield Suspect(found.good, found.bad, _culprit(name, found.good.state(), found.bad.state(), untested))

    def _at_release(self, stretch: Stretch[Environment], name: str, release: str, group: Group) -> Point[Environment]:
        """If it does not run with what it says that it needs, the rest of its group are tried at BAD's versions."""

        def point(
            end: Point[Environment], label: str, otherwise: Point[Environment] | None = None
        ) -> Point[Environment]:
            state = cache(partial(self._with_release, end.state(), Requirement(f"{name}=={release}"), group))
            return Point(f"{end.key} {name}=={release}", label, state, otherwise)

        mates = ", ".join(_named(one, self._bad.state()) for one in group if one != name)
        return point(
            stretch.good, f"{name} {release}", point(stretch.bad, f"{name} {release} with {mates}") if mates else None
        )

    def _with_release(self, around: Environment, release: Requirement, group: Group) -> Environment:
        """The others of its group move as far as it needs, and what it needs and nobody has is added."""
        good, bad = self._good.state(), self._bad.state()
        mates = [name for name in group if name != release.name and name in around and around[name].is_release]
        bounds = (sorted(Version(side[name].version) for side in (good, bad) if name in side) for name in mates)
        lines = [f"{name}>={ends[0].public},<={ends[-1].public}" for name, ends in zip(mates, bounds, strict=True)]
        leave = [name for name in around if name != release.name and name not in mates]
        try:
            pins = self._index.resolve(
                [str(release), *lines], leave, (f"{one}=={around[one].version}" for one in mates)
            )
        except Unusable:  # It may still run.
            pins = [release]
        environment = dict(around)
        for pin in pins:
            at_hand = (side[pin.name] for side in (around, good, bad) if pin.name in side)
            found = next((one for one in at_hand if one.satisfies(pin)), None)
            environment[pin.name] = found or self._resolver.known(self._index.install(pin))
        return environment


def _named(name: str, environment: Environment) -> str:
    return f"{name} {environment[name].identity}" if name in environment else f"the lack of {name}"


def _culprit(name: str, before: Environment, after: Environment, untested: tuple[str, ...] | None) -> Culprit:
    def change(one: str) -> PackageChange:
        base, new = (side[one].identity if one in side else None for side in (before, after))
        return PackageChange(one, base, new, None)

    names = [name, *(one for one in groups.changed(before, after) if one != name)]
    # One from a file or from git has no pin, and nor has another build of the same version.
    pinnable = (before[one] for one in names if one in before and before[one].is_release)
    pins = (
        f"{one.name}=={one.version}"
        for one in pinnable
        if one.name not in after or after[one.name].version != one.version
    )
    first, *others = map(change, names)
    return Culprit(name, first.base, first.new, untested, tuple(others), tuple(pins))


def _point(environment: Environment, name: str) -> Point[Environment]:
    versions = sorted((key, one.identity) for key, one in environment.items())
    return Point(hashlib.sha256(repr(versions).encode()).hexdigest()[:16], name, lambda: environment)


def _version_of(requirement: Requirement) -> str:
    return pinned(requirement) or mask_text(requirement.url or str(requirement.specifier) or "(newest)")
