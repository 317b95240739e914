"""A proof as text: each experiment, and then the edits to make."""

from collections.abc import Iterator

from click import style

from ..model import Experiment, Proof
from ..model.units import counted, duration, gain, percent
from . import layout
from .layout import paragraph, printable

NEEDS_AN_EDIT = "That needs a change of code. Edit a copy, then: torchwhy race OLD.py NEW.py"
_ROUNDING = 1e-4


def render(proof: Proof, hint: str = "") -> str:
    lines = [*layout.heading([proof.name, counted(len(proof.experiments), "experiment")]), ""]
    for experiment in proof.experiments:
        lines += _experiment(experiment.change, experiment)
    if proof.together:
        lines += _experiment("The winners together", proof.together)
    for finding in proof.untested:
        place = f" ({layout.place(finding.location)})" if finding.location else ""
        lines += paragraph(f"Not tested: {finding.title}{place}.", indent="   ")
    if proof.untested:
        lines += paragraph(NEEDS_AN_EDIT)
    lines += ["", *layout.warning_lines(proof.warnings), ""]
    lines += [style(line, bold=True) for line in paragraph(conclusion(proof))]
    for experiment in proof.winners:
        lines += ["", *_edit(experiment)]
    return layout.page([*lines, "", style(printable(hint), dim=True) if hint else ""])


def outcome(experiment: Experiment) -> str:
    """One word."""
    return "proven" if experiment.verdict == "faster" else "disproven" if experiment.disproven else experiment.verdict


def details(experiment: Experiment) -> str:
    if not (experiment.speedup and experiment.interval and experiment.base_s and experiment.new_s):
        return experiment.problem or ""
    how = f"{experiment.pairs} pairs of {'blocks in one process' if experiment.method == 'blocks' else 'runs'}"
    unit = "a step" if experiment.steps_alone else "a step with all that runs between steps"
    times = f"from {duration(experiment.base_s)} to {duration(experiment.new_s)} {unit}"
    notes = filter(None, (experiment.limit, _loss(experiment), experiment.unlike))
    return " ".join([f"{gain(experiment.speedup, experiment.interval)}: {times}, in {how}.", *notes])


def _loss(experiment: Experiment) -> str:
    change = experiment.loss_change
    if experiment.verdict != "faster":
        return ""
    if change is None:
        return "The loss was not compared: that takes a seeded run that repeats."
    if change < _ROUNDING:
        return "The loss stayed the same" + (", but for rounding." if change else ".")
    return f"The loss changed, by {'under 1%' if change < 0.01 else f'up to {percent(change)}'} in a step."


def conclusion(proof: Proof) -> str:
    winners, together = proof.winners, proof.together
    if not winners:
        measured = any(experiment.interval for experiment in proof.experiments)
        return "No change was shown to make it faster." if measured else "Nothing was measured."
    best = winners[0]
    if len(winners) == 1:
        return f"This edit makes {_what(best)} {best.speedup:.2f}× as fast:"
    if together and together.verdict == "faster" and (together.speedup or 0) > (best.speedup or 0):
        return f"These edits together make {_what(together)} {together.speedup:.2f}× as fast:"
    rest = "gained no more" if together and together.interval else "were not measured"
    return f"The first of these edits makes {_what(best)} {best.speedup:.2f}× as fast. Together they {rest}."


def _what(experiment: Experiment) -> str:
    return "its steps" if experiment.limit else "it"


def _experiment(title: str, experiment: Experiment) -> list[str]:
    word = outcome(experiment)
    name = layout.shorten(printable(title), layout.WIDTH - len(word) - 2).ljust(layout.WIDTH - len(word))
    colour = "green" if experiment.verdict == "faster" else "yellow"
    return [style(name, bold=True) + style(word, fg=colour), *paragraph(details(experiment), "   "), ""]


def _edit(experiment: Experiment) -> Iterator[str]:
    if at := experiment.location:
        yield style(layout.shorten(f"   {layout.place(at)}   {printable(at.source)}", layout.WIDTH), fg="cyan")
    yield from paragraph(experiment.edit, "   ")
