"""A comparison as text."""

from collections.abc import Callable, Iterator

from click import style

from ..model import Comparison, Finding, Part
from ..model.units import counted, duration, percent, setting
from . import layout, operators_text
from .hardware_text import scaling
from .layout import WIDTH, paragraph, printable

_SETTINGS_ON_A_SCREEN = 6
_ROWS_ON_A_SCREEN = 6
# Of the gap.
_SMALLEST_PART = 0.1
_NAME_WIDTH = WIDTH - 33
_WORTH_SAYING = 1.15


def render(comparison: Comparison, everything: bool = False, hint: str = "") -> str:
    lines = [style(line, bold=True) for label, facts in sides(comparison) for line in paragraph(facts, f"{label:<6}")]
    lines += ["", *(line for sentence in verdict(comparison) for line in paragraph(sentence)), ""]
    for number, finding in enumerate(comparison.findings, start=1):
        lines += layout.finding_lines(number, finding, price(finding))
    lines += [*paragraph(unexplained(comparison)), "", *_table(comparison, everything), ""]
    lines += [*_settings(comparison, everything), "", *layout.warning_lines(comparison.warnings), ""]
    return layout.page([*lines, style(printable(hint), dim=True) if hint else ""])


def sides(comparison: Comparison) -> Iterator[tuple[str, str]]:
    sample = comparison.per_sample if not comparison.comparable else None
    for label, run, step_s, sample_s in (
        ("BASE", comparison.base, comparison.base_step_s, sample and sample.base_s),
        ("NEW", comparison.new, comparison.new_step_s, sample and sample.new_s),
    ):
        parts = [run.name, counted(run.steps or 0, "step"), f"{duration(step_s)} a step"]
        if comparison.unit == "run":
            parts = [run.name, f"{duration(step_s)} in all"]
        parts += (
            [f"{sample_s * 1000:.3g} ms a sample" if sample_s < 1 else f"{duration(sample_s)} a sample"]
            if sample_s
            else []
        )
        parts += [counted(run.work["world_size"], "rank")] if run.ranks else []
        parts += [str(run.work["device"])] if "device" in run.work else []
        yield label, " · ".join(parts)


def verdict(comparison: Comparison) -> Iterator[str]:
    ratio, gap, unit = comparison.ratio, duration(abs(comparison.gap_s)), comparison.unit
    sentence = {
        "slower": f"NEW is slower: a {unit} takes {ratio:.2f}× as long, {gap} more",
        "faster": f"NEW is faster: a {unit} takes {ratio:.2f}× as long, {gap} less",
        "same": f"The two are the same to within 5%: NEW's {unit} takes {ratio:.2f}× as long",
        "inconclusive": f"Inconclusive: NEW's {unit} takes {ratio:.2f}× as long",
    }[comparison.verdict]
    if comparison.interval:
        low, high = comparison.interval
        sentence += f" (95% interval {low:.2f} to {high:.2f}, from {len(comparison.pair_ratios)} pairs)."
    elif comparison.verdict == "inconclusive":
        sentence += f", which is within the noise of single runs (about {percent((comparison.noise or 1) - 1)})."
    else:
        sentence += ". That is from one run of each."
    if comparison.scaling:
        yield scaling(comparison)
    elif not comparison.comparable:
        yield "The two runs do different work, so their times do not compare directly."
    yield sentence
    if (sample := comparison.per_sample) and sample.base_s and sample.new_s and not comparison.comparable:
        yield f"A sample takes {sample.new_s / sample.base_s:.2f}× as long."
    overall = comparison.overall_ratio
    if overall and not 1 / _WORTH_SAYING < overall / ratio < _WORTH_SAYING:
        yield f"With validation and the work between epochs, training takes {overall:.2f}× as long."
    if any(finding.share for finding in comparison.findings) and comparison.slower == "base" and comparison.comparable:
        yield "What made BASE slower:"


def price(finding: Finding) -> str:
    if finding.share is None:
        return ""
    return f"{'up to ' if finding.grade == 'suspected' else ''}{percent(finding.share)} of the gap"


def unexplained(comparison: Comparison) -> str:
    if comparison.unexplained_s is None or not comparison.gap_s:
        return ""
    share = comparison.unexplained_s / abs(comparison.gap_s)
    tail = "" if comparison.comparable else ", which the different work may account for"
    time = f"{duration(comparison.unexplained_s)} a {comparison.unit}"
    return f"Unexplained: {time}, {percent(share)} of the gap{tail}."


def signed(seconds: float, as_time: Callable[[float], str] = duration) -> str:
    size = as_time(abs(seconds))
    return size if size == as_time(0) else f"{'-' if seconds < 0 else '+'}{size}"


def _row(part: Part, depth: int = 0) -> str:
    name = layout.shorten(printable("  " * depth + layout.row_name(part)), _NAME_WIDTH)
    base, new = ("unknown" if time is None else duration(time) for time in (part.base_s, part.new_s))
    return f"{name:<{_NAME_WIDTH}}{base:>11}{new:>11}{'' if part.gap_s is None else signed(part.gap_s):>11}"


def _header(title: str) -> str:
    return style(f"{title:<{_NAME_WIDTH}}{'BASE':>11}{'NEW':>11}{'gap':>11}", bold=True)


def _size(part: Part) -> float:
    return abs(part.gap_s) if part.gap_s is not None else part.base_s or part.new_s or 0.0


def _inside(part: Part, least_s: float, depth: int) -> Iterator[tuple[Part, int]]:
    for inner in part.parts:
        if _size(inner) >= least_s and (inner.kind != "rest" or len(part.parts) > 1):
            yield inner, depth
            yield from _inside(inner, least_s, depth + 1)


def _least_s(comparison: Comparison, everything: bool) -> float:
    real = comparison.verdict in ("slower", "faster")
    return 0.0 if everything else _SMALLEST_PART * abs(comparison.gap_s) if real else float("inf")


def breakdown(comparison: Comparison, everything: bool) -> Iterator[tuple[Part, int]]:
    """Each phase and then its parts that matter, with their depths."""
    least_s = _least_s(comparison, everything)
    for part in sorted(comparison.phases.values(), key=lambda part: (part.gap_s is None, -_size(part))):
        yield part, 0
        if _size(part) >= 2 * least_s:  # In a phase that hardly changed, the split is sampling noise.
            yield from _inside(part, least_s, 1)


def _table(comparison: Comparison, everything: bool) -> Iterator[str]:
    least_s = _least_s(comparison, everything)
    yield _header(f"Each {comparison.unit}")
    for part, depth in breakdown(comparison, everything):
        yield style(_row(part, depth), dim=True) if depth else _row(part)
    one_sided = [part for part in comparison.phases.values() if part.gap_s is None]
    if one_sided:
        net_s = sum(part.new_s if part.new_s is not None else -(part.base_s or 0.0) for part in one_sided)
        yield f"{'recorded on one side only':<{WIDTH - 11}}{signed(net_s):>11}"
    yield style(_row(Part("in all", comparison.base_step_s, comparison.new_step_s)), bold=True)
    if comparison.apart:
        yield from ["", _header("Apart from the step"), *map(_row, comparison.apart)]
    if not comparison.base.imported:
        yield from ["", *operators_text.changes(comparison, everything)]
    elif rows := [part for part in comparison.rows if _size(part) >= least_s][
        : None if everything else _ROWS_ON_A_SCREEN
    ]:
        yield from ["", _header("Rows that both list, by their own time"), *map(_row, rows)]


def _settings(comparison: Comparison, everything: bool) -> Iterator[str]:
    shown = comparison.settings if everything else comparison.settings[:_SETTINGS_ON_A_SCREEN]
    if shown:
        yield style("Settings that changed", bold=True)
    for change in shown:
        assumed = ", assumed" if change.name in (*comparison.base.assumed, *comparison.new.assumed) else ""
        text = f"{setting(change.base)} -> {setting(change.new)}{assumed}{'   (see above)' if change.blamed else ''}"
        yield from paragraph(text, f"{layout.shorten(printable(change.name), 33):<34}")
    if more := len(comparison.settings) - len(shown):
        yield f"and {more} more, which --all lists"
