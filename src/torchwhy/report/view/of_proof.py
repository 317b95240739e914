"""A proof's report: each experiment, and the edits to make."""

from collections.abc import Sequence

from ...model import Experiment, Finding, Proof
from ...model.units import counted, duration, gain, percent, training
from ..blocks import Block, Card, Line, Page, Section, Table, Verdict, Warnings
from .cards import card, place, quote
from .detail import Detail
from .scales import RatioScale

_TOGETHER = "The winners together"
_PAIRED = {"blocks": "blocks in one process", "runs": "runs", "turns": "blocks"}


def page(proof: Proof, detail: Detail) -> Page:
    winners, warnings = proof.winners, Warnings(proof.warnings)
    conclusion = Verdict([[_conclusion(proof)]], bold=True)
    together = [_card(_TOGETHER, proof.together)] if proof.together else []
    advice = "That needs a change of code. Make the edit, then: torchwhy prove --uncommitted"
    untested = Section("Not tested", [_untested(finding, detail) for finding in proof.untested], advice, tight=True)
    blocks: list[Block]
    if detail.page:
        edits = [
            _card(one.change, one)._replace(number=number, quote=quote(one.location), fix=one.edit)
            for number, one in enumerate(winners, start=1)
        ]
        others = [*together, *(_card(one.change, one) for one in proof.experiments if one not in winners)]
        gains = intervals("What each change gained", proof.experiments, proof.together)
        rest = Section("The other experiments" if winners else "The experiments", others)
        blocks = [conclusion, *edits, warnings, gains, rest, untested]
    else:  # The end is what stays on a screen.
        edits = [Card("", quote(one.location), one.edit) for one in winners]
        tried = [_card(one.change, one) for one in proof.experiments]
        blocks = [*tried, *together, untested, warnings, conclusion, *edits]
    return Page(proof.name, blocks, counted(len(proof.experiments), "experiment"))


def outcome(experiment: Experiment) -> str:
    """One word."""
    if experiment.verdict == "faster":
        return "proven"
    if experiment.speedup and not experiment.interval:
        return "dropped"
    return "disproven" if experiment.disproven else experiment.verdict


def _card(title: str, experiment: Experiment) -> Card:
    return Card(title, text=details(experiment), grade=outcome(experiment))


def _untested(finding: Finding, detail: Detail) -> Card:
    if detail.page:
        return card(finding, None, "")._replace(grade="untested")
    where = f" ({place(finding.location)})" if finding.location else ""
    return Card(f"Not tested: {finding.title}{where}.")


def details(experiment: Experiment) -> str:
    if not (experiment.speedup and experiment.base_s and experiment.new_s):
        return experiment.problem or ""
    gained = (
        gain(experiment.speedup, experiment.interval)
        if experiment.interval
        else f"About {experiment.speedup:.2f}× as fast"
    )
    return f"{gained}: {times(experiment)}. {notes(experiment)}".rstrip()


def times(experiment: Experiment) -> str:
    unit = "a step" if experiment.steps_alone else "a step with all that runs between steps"
    how = f"{counted(experiment.pairs, 'pair')} of {_PAIRED[experiment.method]}"
    return f"from {duration(experiment.base_s or 0.0)} to {duration(experiment.new_s or 0.0)} {unit}, in {how}"


def notes(experiment: Experiment) -> str:
    steps = experiment.pays_after_steps
    pays = f"Its compiling is earned back after {counted(steps, 'step')}." if steps else ""
    # Of a change that was dropped for its speed alone, that is all there is to say.
    trained = _training(experiment) if experiment.interval or experiment.problem else ""
    return " ".join(filter(None, (experiment.limit, trained, pays, experiment.unlike, experiment.problem)))


def _training(experiment: Experiment) -> str:
    words, change = training(experiment.training, experiment.training_reason), experiment.loss_change
    if experiment.training != "different" or not change:
        return words
    return f"{words} A loss changed by {'under 1%' if change < 0.01 else f'up to {percent(change)}'}."


def _conclusion(proof: Proof) -> str:
    winners, together = proof.winners, proof.together
    if not winners:
        measured = any(experiment.interval for experiment in proof.experiments)
        return "No change was shown to make it faster." if measured else "Nothing was measured."
    best = winners[0]
    if len(winners) == 1:
        return f"This edit makes {_as_fast(best)}:"
    if together and together.verdict == "faster" and (together.speedup or 0) > (best.speedup or 0):
        return f"These edits together make {_as_fast(together)}:"
    rest = "gained no more" if together and together.interval else "were not measured"
    return f"The first of these edits makes {_as_fast(best)}. Together they {rest}."


def _as_fast(experiment: Experiment) -> str:
    changed = ", but with different training" if experiment.training == "different" else ""
    return f"{'its steps' if experiment.limit else 'it'} {experiment.speedup:.2f}× as fast{changed}"


def intervals(title: str, experiments: Sequence[Experiment], together: Experiment | None = None) -> Section:
    everything = [*experiments, together] if together else experiments
    scale = RatioScale(ratio for one in everything for ratio in (*(one.interval or ()), one.speedup) if ratio)
    lines = []
    for one in everything:
        if one.speedup and one.interval:
            cells = [f"{one.speedup:.2f}×", f"{one.interval[0]:.2f}–{one.interval[1]:.2f}", outcome(one)]
            bar = scale.draw(one.speedup, one.interval)
            name = _TOGETHER if one is together else one.change
            lines.append(Line(name, cells, bar, literal=one is not together, bold=one is together))
    note = "Each speedup has its 95% interval. One that includes 1× does not show a gain."
    return Section(title, [Table(["Change", "speedup", "interval", "verdict"], lines, ticks=scale.ticks())], note)
