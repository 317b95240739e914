"""A comparison's report."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from ...model import Change, Comparison, Finding, Run
from ...model.comparison import Scaling
from ...model.units import counted, duration, percent, setting, training
from ...probe.schema import Work
from ..blocks import Block, Grid, Line, Page, Section, Table, Verdict, Warnings
from . import gap, origins
from .cards import card
from .detail import Detail
from .scales import RatioScale

_SETTINGS_ON_A_SCREEN = 6
_WORTH_SAYING = 1.15


def page(comparison: Comparison, detail: Detail) -> Page:
    base, new, sample = comparison.base, comparison.new, comparison.per_sample
    base_facts = _facts(comparison, base, comparison.base_step_s, sample.base_s if sample else None)
    new_facts = _facts(comparison, new, comparison.new_step_s, sample.new_s if sample else None)
    blocks = [Verdict(list(_verdict(comparison))), *explanation(comparison, detail)]
    return Page(_title(comparison), blocks, sides=[("BASE", base_facts), ("NEW", new_facts)])


def explanation(comparison: Comparison, detail: Detail) -> list[Block]:
    base, new = comparison.base, comparison.new
    sources = (new.code, base.code) if comparison.slower == "new" else (base.code, new.code)
    cards = [card(one, number, _price(one), *sources) for number, one in enumerate(comparison.findings, start=1)]
    answer: list[Block] = [*cards, _unexplained(comparison)]
    warnings, waterfall = Warnings(comparison.warnings), gap.waterfall(comparison, detail)
    sections = [
        gap.apart(comparison),
        gap.shared_rows(comparison, detail) if base.imported else gap.operators(comparison, detail),
        origins.packages(comparison, detail),
        origins.command_and_commit(comparison, detail),
        _changes("Settings that changed", origins.other_settings(comparison), comparison, detail),
    ]
    if detail.page:
        work = _changes("How the work differs", comparison.work, comparison, detail)
        return [*answer, warnings, work, waterfall, _pairs(comparison), *sections]
    return [*answer, waterfall, *sections, warnings]


def _title(comparison: Comparison) -> str:
    runs = comparison.base, comparison.new
    names = [run.name for run in runs]
    if names[0] == names[1] and not comparison.pair_ratios:
        names = [PurePath(run.source).name or run.name for run in runs]
    return " → ".join(dict.fromkeys(names))


def _facts(comparison: Comparison, run: Run, step_s: float, sample_s: float | None) -> str:
    parts = [run.name, counted(run.steps or 0, "step"), f"{duration(step_s)} a step"]
    if comparison.unit == "run":
        parts = [run.name, f"{duration(step_s)} in all"]
    if sample_s and not comparison.comparable:
        parts.append(f"{sample_s * 1000:.3g} ms a sample" if sample_s < 1 else f"{duration(sample_s)} a sample")
    if run.ranks:
        parts.append(counted(run.work[Work.WORLD_SIZE], "rank"))
    if Work.DEVICE in run.work:
        parts.append(str(run.work[Work.DEVICE]))
    return " · ".join(parts)


def _verdict(comparison: Comparison) -> Iterator[list[str]]:
    if comparison.scaling:
        yield _scaling(comparison.scaling)
    elif not comparison.comparable:
        yield ["The two runs do different work, so their times do not compare directly."]
    yield _ratio(comparison)
    if (sample := comparison.per_sample) and sample.base_s and sample.new_s and not comparison.comparable:
        yield [f"A sample takes {sample.new_s / sample.base_s:.2f}× as long."]
    overall = comparison.overall_ratio
    if overall and not 1 / _WORTH_SAYING < overall / comparison.ratio < _WORTH_SAYING:
        yield [f"With validation and the work between epochs, training takes {overall:.2f}× as long."]
    # Two single runs are seldom seeded alike, and then there is nothing to say.
    if comparison.pair_ratios or (comparison.training != "unknown" and comparison.comparable):
        yield [training(comparison.training, comparison.training_reason)]
    if any(finding.share for finding in comparison.findings) and comparison.slower == "base" and comparison.comparable:
        yield ["What made BASE slower:"]


def _scaling(scaling: Scaling) -> list[str]:
    efficiency = (
        f"Scaling efficiency is {percent(scaling.efficiency)}: {scaling.many_ranks:,} ranks get through "
        f"{scaling.speedup:.2f}× as many samples a second as {scaling.few_ranks:,}."
    )
    if scaling.waiting is None:
        return [efficiency]
    return [efficiency, f"They spend {percent(scaling.waiting)} of a step waiting for each other."]


def _ratio(comparison: Comparison) -> list[str]:
    takes, by = f"{comparison.unit} takes {comparison.ratio:.2f}× as long", duration(abs(comparison.gap_s))
    claim = {
        "slower": f"NEW is slower: a {takes}, {by} more",
        "faster": f"NEW is faster: a {takes}, {by} less",
        "same": f"The two are the same to within 5%: NEW's {takes}",
        "inconclusive": f"Inconclusive: NEW's {takes}",
    }[comparison.verdict]
    if comparison.interval:
        low, high = comparison.interval
        return [f"{claim} (95% interval {low:.2f} to {high:.2f}, from {len(comparison.pair_ratios)} pairs)."]
    if comparison.verdict == "inconclusive":
        return [f"{claim}, which is within the noise of single runs (about {percent((comparison.noise or 1) - 1)})."]
    return [f"{claim}.", "That is from one run of each."]


def _price(finding: Finding) -> str:
    if finding.share is None:
        return ""
    return f"{'up to ' if finding.grade == 'suspected' else ''}{percent(finding.share)} of the gap"


def _unexplained(comparison: Comparison) -> str:
    if comparison.unexplained_s is None or not comparison.gap_s:
        return ""
    share = comparison.unexplained_s / abs(comparison.gap_s)
    tail = "" if comparison.comparable else ", which the different work may account for"
    time = f"{duration(comparison.unexplained_s)} a {comparison.unit}"
    return f"Unexplained: {time}, {percent(share)} of the gap{tail}."


def _pairs(comparison: Comparison) -> Section:
    ratios = comparison.pair_ratios
    if not ratios or comparison.interval is None:
        return Section("")
    scale = RatioScale([*ratios, *comparison.interval])
    lines = [Line(f"pair {n}", [f"{ratio:.2f}×"], scale.draw(ratio)) for n, ratio in enumerate(ratios, start=1)]
    drawn = scale.draw(comparison.ratio, comparison.interval)
    lines.append(Line("median and interval", [f"{comparison.ratio:.2f}×"], drawn, bold=True))
    note = "NEW's step over BASE's, in each pair of runs. Above 1×, NEW is slower."
    return Section("The pairs", [Table(["Runs", "ratio"], lines, ticks=scale.ticks())], note)


def _changes(title: str, changes: Sequence[Change], comparison: Comparison, detail: Detail) -> Section:
    shown = changes[: detail.most("settings", _SETTINGS_ON_A_SCREEN)]
    lines = [Line(one.name, _values(one, comparison, detail), literal=True, bold=one.blamed) for one in shown]
    hidden = len(changes) - len(shown)
    table = Table(["", "BASE", "NEW"], lines, Grid([34]), detail.more(hidden, f"{hidden} more", "--all"), figures=False)
    note = "A finding names those in bold." if detail.page and any(change.blamed for change in changes) else ""
    return Section(title, [table], note)


def _values(change: Change, comparison: Comparison, detail: Detail) -> list[str]:
    base, new = setting(change.base), setting(change.new)
    in_base, in_new = change.name in comparison.base.assumed, change.name in comparison.new.assumed
    if detail.page:
        return [f"{base} (assumed)" if in_base else base, f"{new} (assumed)" if in_new else new]
    return [f"{base} -> {new}{', assumed' if in_base or in_new else ''}{'   (see above)' if change.blamed else ''}"]
