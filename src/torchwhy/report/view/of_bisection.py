"""The report of `bisect`: the culprit, what avoids it, its diagnosis, and how it was found."""

import math
import shlex
from collections.abc import Iterator
from pathlib import PurePath

from ...model.bisection import Bisection, Culprit, Skipped, Tried
from ...model.package import PackageChange
from ...model.units import counted, percent, setting
from ...probe.masking import mask_command
from ...probe.schema import Setting, Work
from ..blocks import Block, Line, Page, Section, Table, Verdict, Warnings
from . import of_comparison
from .detail import Detail

_SHORT_COMMIT = 10
_MOST_NAMED = 6
# Of the gap. The two are separate measurements, so they never agree exactly.
_MOST_OF_IT = 0.7
_PLACES = {"fast": "not slow", "slow": "slow", "between": "partly slow", "unclear": "unclear"}


def page(bisection: Bisection, detail: Detail) -> Page:
    answers = [list(_answer(one)) for one in bisection.culprits]
    diagnoses = [_diagnosis(one, detail) for one in bisection.culprits]
    conclusion: list[Block] = [block for answer in answers for block in answer]
    conclusion += [*_share(bisection)] if answers else [*_no_culprit(bisection)]
    skipped = Section("Skipped", [in_words(one) for one in bisection.skipped], tight=True)
    found, warnings = [block for blocks in diagnoses for block in blocks], Warnings(bisection.warnings)
    if detail.page:
        blocks = [*conclusion, warnings, *found, _tried(bisection), skipped, _setting(bisection)]
    else:  # The end is what stays on a screen.
        blocks = [*found, skipped, warnings, *conclusion]
    return Page(f"{bisection.good} → {bisection.bad}", blocks, counted(bisection.runs, "run"))


def in_words(step: Tried | Skipped) -> str:
    if isinstance(step, Skipped):
        return f"Skipped: {step.reason}"
    return f"{step.name}: {_PLACES[step.verdict]}, {_times(step.ratio, step.interval, step.against)}"


def _times(ratio: float, interval: tuple[float, float], against: str) -> str:
    return f"{ratio:.2f}× as long as {against} (95% interval {interval[0]:.2f} to {interval[1]:.2f})"


def _name(culprit: Culprit, version: str | None) -> str:
    return (version or "")[:_SHORT_COMMIT] if culprit.package is None else f"{culprit.package} {version}"


def _answer(culprit: Culprit) -> Iterator[Block]:
    what, against = _step(culprit)
    times, diagnosis = _times(culprit.ratio, culprit.interval, against), culprit.diagnosis
    if diagnosis is None or diagnosis.comparable:
        yield Verdict([[f"{what} made it slower.", f"Training takes {times}."]], bold=True)
    else:
        sample = diagnosis.per_sample
        each = (
            [f"A sample takes {sample.new_s / sample.base_s:.2f}× as long."]
            if sample and sample.base_s and sample.new_s
            else []
        )
        yield Verdict([[f"{what} changed the work in a step.", f"A step takes {times}.", *each]], bold=True)
    if culprit.subject:
        yield f"{'The last of them' if culprit.untested else 'Its subject'} is: {culprit.subject}"
    if culprit.untested:
        names = [one if culprit.package else one[:_SHORT_COMMIT] for one in culprit.untested]
        listed = ", ".join(names) if len(names) <= _MOST_NAMED else f"the {len(names)} from {names[0]} to {names[-1]}"
        yield f"It may have begun earlier, in one that was skipped or stayed unclear: {listed}."
    elif culprit.untested is None and culprit.good and culprit.bad:
        yield "No index lists what lies between the two, so that was not searched."
    if culprit.together:
        others = ", ".join(map(_change, culprit.together))
        yield f"These changed in the same step, so they may have a part in it: {others}."
    if culprit.package:
        yield f"To avoid it: {_avoiding(culprit)}"


def _step(culprit: Culprit) -> tuple[str, str]:
    """What made it slower, and what that is measured against."""
    good, bad = _name(culprit, culprit.good), _name(culprit, culprit.bad)
    if culprit.package is None:
        if culprit.is_missing:
            return f"Lacking commit {good}, which only GOOD has,", "with it"
        return f"A commit after {good}, up to {bad}," if culprit.untested else f"Commit {bad}", f"at {good}"
    if culprit.good is None or culprit.bad is None:
        return (f"Installing {bad}", "without it") if culprit.bad else (f"Removing {good}", "with it")
    return bad if culprit.untested == () else f"The change from {good} to {culprit.bad}", f"with {good}"


def _change(package: PackageChange) -> str:
    return f"{package.name} ({package.base or 'absent'} to {package.new or 'absent'})"


def _avoiding(culprit: Culprit) -> str:
    steps = [f"pin {' '.join(culprit.pins)}"] if culprit.pins else []
    if f"{culprit.package}=={culprit.good}" not in culprit.pins:
        steps.insert(
            0, f"go back to {_name(culprit, culprit.good)}" if culprit.good else f"uninstall {culprit.package}"
        )
    return ", and ".join(steps)


def _share(bisection: Bisection) -> Iterator[str]:
    share = sum(math.log(one.ratio) for one in bisection.culprits) / math.log(bisection.gap.median)
    whole = f"In all, BAD takes {_times(*bisection.gap, 'GOOD')}."
    if share < _MOST_OF_IT:
        yield f"{whole} The above is about {percent(share)} of that. The rest was not traced to any one change."
    elif len(bisection.culprits) > 1 or share > 1 / _MOST_OF_IT:
        yield whole


def _no_culprit(bisection: Bisection) -> Iterator[Block]:
    answer = {
        "slower": "There is a gap, but no culprit was confirmed.",
        "same": "There is no gap to search for.",
        "faster": "There is no gap to search for: BAD is the faster.",
        "inconclusive": "No gap could be confirmed, so nothing was searched.",
    }[bisection.verdict]
    yield Verdict([[answer, f"BAD takes {_times(*bisection.gap, 'GOOD')}."]], bold=True)
    if bisection.verdict != "slower":
        yield (
            f"That is over {counted(bisection.steps, 'step')} of each run, after its warm-up. Start-up is not "
            "compared. If the time is lost in rarer work, such as validation, give --steps with enough to hold it."
        )


def _diagnosis(culprit: Culprit, detail: Detail) -> list[Block]:
    if culprit.diagnosis is None:
        return []
    base, new = culprit.diagnosis.base.name, culprit.diagnosis.new.name
    opening = f"From one recording of {base} (BASE) and one of {new} (NEW):"
    return [opening, *of_comparison.explanation(culprit.diagnosis, detail)]


def _tried(bisection: Bisection) -> Section:
    lines = [
        Line(
            one.name,
            [one.against, f"{one.ratio:.2f}× ({one.interval[0]:.2f} to {one.interval[1]:.2f})", _PLACES[one.verdict]],
            literal=True,
        )
        for one in bisection.tried
    ]
    note = (
        f"Each run timed {counted(bisection.steps, 'step')} after its warm-up, with the work between them. A ratio is "
        "the median of paired stretches of steps, with its 95% interval. The culprit's own is from new runs."
    )
    return Section("What was tried", [Table(["", "against", "ratio", ""], lines, figures=False)], note)


def _setting(bisection: Bisection) -> Section:
    run, (program, *arguments) = bisection.run, mask_command(bisection.command)
    facts = {
        "command": shlex.join([PurePath(program).name, *arguments]),
        "python": run.settings.get(Setting.PYTHON_VERSION),
        "torch": run.settings.get(Setting.TORCH_VERSION),
        "device": run.settings.get(Setting.GPU_NAME) if run.on_accelerator else run.work.get(Work.DEVICE),
        "cores": run.settings.get(Setting.USABLE_CORES),
        "workers": run.settings.get(Setting.LOADER_NUM_WORKERS),
    }
    lines = [Line(name, [setting(value)]) for name, value in facts.items() if value is not None]
    return Section("Where it was measured", [Table(["BAD", ""], lines, figures=False)])
