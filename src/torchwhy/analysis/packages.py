"""The installed packages that differ between two runs, and the part of the gap that each one's code has."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from ..model import Run
from ..model.package import Package, PackageChange
from ..model.run import summed
from ..probe.schema import Family, Observation, Setting
from .breakdown import Side, is_in_step
from .inside import Inside
from .ledger import Slice


def listed(run: Run) -> Mapping[str, Package]:
    """Empty where the recording has no list of what was installed."""
    return run.observations.get(Observation.PACKAGES) or {}


def imported(run: Run) -> dict[str, Package]:
    """By module, those that were imported and say what their version is."""
    names = (name for name in run.settings if name.startswith(Family.VERSION) and name != Setting.PYTHON_VERSION)
    versions = {name.removeprefix(Family.VERSION): str(run.settings[name]) for name in names}
    return {module: Package(version, (module,)) for module, version in versions.items()}


def changes(base: Side, new: Side, counts: Callable[[Slice], bool] = is_in_step) -> list[PackageChange]:
    """The largest gap first. `counts` says which of the time to compare."""
    before, after = listed(base.run), listed(new.run)
    names = before.keys() | after.keys()
    if not (before and after):
        before, after = imported(base.run), imported(new.run)
        names = before.keys() & after.keys()
    versions = {name: [side[name].version if name in side else None for side in (before, after)] for name in names}
    modules = {name: {one for side in (before, after) if name in side for one in side[name].modules} for name in names}
    changed = sorted(name for name, (old, current) in versions.items() if old != current)
    # Time in a folder that several packages share, such as `google`, could be any one's.
    sharers = Counter(module for own in modules.values() for module in own)
    owners = {module: name for name in changed for module in modules[name] if sharers[module] == 1}
    gaps = _gaps(base, new, owners, counts) if owners and not (base.run.imported or new.run.imported) else {}
    found = [PackageChange(name, versions[name][0], versions[name][1], gaps.get(name)) for name in changed]
    return sorted(found, key=lambda one: -abs(one.gap_s or 0.0))


def _gaps(base: Side, new: Side, owners: Mapping[str, str], counts: Callable[[Slice], bool]) -> dict[str, float]:
    # One map for both sides, or a line could be a package's in one run and nobody's in the other.
    by_speed = sorted((base, new), key=lambda side: side.steady.step_s)
    native = {line: module for side in by_speed for line, module in _native_calls(side)}
    spent = summed(
        (_owner(piece, side, owners, native), sign * piece.seconds / side.steady.steps)
        for sign, side in ((-1, base), (1, new))
        for piece in filter(counts, side.slices)
    )
    return {name: spent.get(name, 0.0) for name in owners.values()}


def _native_calls(side: Side) -> Iterator[tuple[str, str]]:
    """A function written in C leaves no frame. An inspected line shows whose it was."""
    for work in Inside(side.run).users_lines():
        if sum(one.seconds for one in work.operators) > work.seconds / 2:
            yield side.code.line_key(work.frame), "torch"
        elif work.callees and work.callees[0].seconds > work.seconds / 2:
            yield side.code.line_key(work.frame), work.callees[0].name.partition(".")[0]


def _owner(piece: Slice, side: Side, owners: Mapping[str, str], native: Mapping[str, str]) -> str | None:
    """The innermost changed package, below the user's own line. It has the unchanged packages that it calls."""
    is_torchs = piece.is_in_backward or piece.span.on_device
    if is_torchs and ("torch" in owners or not piece.made_by):
        return owners.get("torch")
    stack = piece.forward_stack
    if stack and stack[-1].user and (module := native.get(side.code.line_key(stack[-1]), "")) in owners:
        return owners[module]
    for frame in reversed(stack):
        if frame.package in owners:
            return owners[frame.package]
        if frame.user:
            break
    return None
