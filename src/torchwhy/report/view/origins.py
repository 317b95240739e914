"""How two runs differ in what was run: the packages, the command's arguments and the commit."""

import difflib
import shlex
from collections.abc import Iterator, Sequence

from ...model import Change, Comparison
from ...model.package import PackageChange
from ...probe.schema import Family, Setting
from ..blocks import Grid, Line, Section, Table
from .detail import Detail
from .gap import signed

_PACKAGES_ON_A_SCREEN = 6
_SHORT_COMMIT = 10
_GRID = Grid([34])


def packages(comparison: Comparison, detail: Detail) -> Section:
    shown = comparison.packages[: detail.most("settings", _PACKAGES_ON_A_SCREEN)]
    hidden = len(comparison.packages) - len(shown)
    lines = [Line(one.name, _cells(one, comparison, detail), literal=True) for one in shown]
    more = detail.more(hidden, f"{hidden} more", "--all")
    note = "The gap is that of the time in a package's code, and in the unchanged packages that it calls."
    table = Table(["", "BASE", "NEW", "gap"], lines, _GRID, more, figures=False)
    return Section("Packages that changed", [table], note if detail.page else "")


def _cells(package: PackageChange, comparison: Comparison, detail: Detail) -> list[str]:
    base, new = package.base or "absent", package.new or "absent"
    if detail.page:
        return [base, new, "unknown" if package.gap_s is None else signed(package.gap_s)]
    # Where the whole gap may be chance, so may its parts.
    is_shown = package.gap_s and (detail.tables or comparison.verdict in ("slower", "faster"))
    return [f"{base} -> {new}" + (f"   {signed(package.gap_s or 0.0)} in its code" if is_shown else "")]


def command_and_commit(comparison: Comparison, detail: Detail) -> Section:
    lines = [
        Line(name, [base, new] if detail.page else [f"{base} -> {new}"]) for name, base, new in _origins(comparison)
    ]
    return Section("What was run", [Table(["", "BASE", "NEW"], lines, _GRID, figures=False)])


def _origins(comparison: Comparison) -> Iterator[tuple[str, str, str]]:
    base, new = comparison.base, comparison.new
    if base.command and new.command and base.command[1:] != new.command[1:]:
        yield "arguments", *_differing(base.command[1:], new.command[1:])
    if base.commit and new.commit and base.commit != new.commit:
        yield "commit", base.commit[:_SHORT_COMMIT], new.commit[:_SHORT_COMMIT]


def _differing(base: Sequence[str], new: Sequence[str]) -> tuple[str, str]:
    """The words that only one side has. A value that differs comes with its flag."""
    before: list[str] = []
    after: list[str] = []
    for kind, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, base, new, False).get_opcodes():
        if kind != "equal":
            first = [*base[start:stop], *new[new_start:new_stop]][0]
            flag = [word for word in base[start - 1 : start] if word.startswith("-") and not first.startswith("--")]
            before += [*flag, *base[start:stop]]
            after += [*flag, *new[new_start:new_stop]]
    return shlex.join(before) or "none", shlex.join(after) or "none"


def other_settings(comparison: Comparison) -> list[Change]:
    """Without those that the two sections above have."""
    names = {Family.VERSION + one.name.replace("-", "_") for one in comparison.packages}
    return [one for one in comparison.settings if one.name not in (Setting.GIT_COMMIT, *names)]
