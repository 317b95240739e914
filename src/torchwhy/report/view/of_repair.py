"""The report of `fix`: what was tried in vain, the changes that were kept, and the patch's own gain."""

import shlex
from collections.abc import Iterator

from ...model import Experiment
from ...model.repair import Repair
from ...model.units import counted, gain
from ...probe.masking import mask_command
from ..blocks import Block, Card, Page, Patch, Section, Verdict, Warnings
from .cards import place
from .detail import Detail
from .of_proof import details, notes, outcome, times

_BY_HAND = "Make such an edit yourself, and then: torchwhy prove --uncommitted"


def page(repair: Repair, detail: Detail) -> Page:
    kept = [one for one in repair.experiments if one.kept]
    changes = [_card(one)._replace(number=number) for number, one in enumerate(kept, start=1)]
    in_vain = Section("Tried in vain", [*(_card(one) for one in repair.experiments if not one.kept)])
    untried = Section("Not tried", [f"Not tried: {sentence}" for sentence in repair.untried], tight=True)
    left = [
        Card(f"Left for you: {one.title}{f' ({place(one.location)})' if one.location else ''}.", fix=one.fix)
        for one in repair.untested
    ]
    by_hand, warnings = Section("For a person to edit", left, _BY_HAND, tight=True), Warnings(repair.warnings)
    conclusion: list[Block] = [Verdict([[_conclusion(repair)]], bold=True), *_next_steps(repair)]
    patch = Patch(line.removesuffix("\r") for line in (repair.patch or "").split("\n")[:-1])
    if detail.page:
        blocks = [*conclusion, patch, *changes, warnings, in_vain, untried, by_hand]
    else:  # The end is what stays on a screen.
        blocks = [in_vain, untried, by_hand, *changes, patch, warnings, *conclusion]
    return Page(repair.name, blocks, f"{counted(len(repair.experiments), 'change')} tried")


def _card(experiment: Experiment) -> Card:
    grade = outcome(experiment)
    if experiment.kept and experiment.training not in ("identical", "close"):
        grade += f", training {experiment.training}"
    elif experiment.verdict == "faster" and not experiment.kept:
        grade = "left out"
    title = experiment.edit if experiment.kept else experiment.change
    return Card(title, text=details(experiment), grade=grade)


def _conclusion(repair: Repair) -> str:
    whole, what = repair.whole, "The patch" if repair.patch else "The new command"
    what += ", with the new command," if repair.patch and repair.command else ""
    if whole is None:
        if repair.has_changes:
            return f"{what} has the changes that were proven so far."
        return "There is no patch: " + ("nothing was kept." if repair.experiments else "nothing was tried.")
    if whole.kept and whole.speedup and whole.interval:
        return f"{what} makes {'its steps' if whole.limit else 'it'} {gain(whole.speedup, whole.interval)}."
    why = "changed the training" if whole.training == "different" else "were not shown to leave the training alone"
    why = why if whole.verdict == "faster" else "were not shown to be faster"
    return f"There is no patch: together, in new runs, the changes {why}."


def _next_steps(repair: Repair) -> Iterator[Block]:
    if whole := repair.whole:
        yield f"That is {times(whole)}. {notes(whole)}" if whole.kept else details(whole)
    if repair.is_masked:
        yield "A secret is masked in the patch above. The patch's file has it."
    if repair.command:
        yield f"Run it as: {shlex.join(mask_command(repair.command))}"
    if repair.applied:
        yield "It has been applied to your files."
