"""A proof's page."""

from collections.abc import Sequence
from dataclasses import replace

from ...model import Experiment, Proof
from ...model.units import counted
from .. import proof_text as wording
from .blocks import Card, Line, Page, Section, Table, card, excerpt, present
from .scales import RatioScale

_TOGETHER = "The winners together"


def page(proof: Proof) -> Page:
    winners = proof.winners
    others = [_card(_TOGETHER, proof.together)] if proof.together else []
    others += [_card(one.change, one) for one in proof.experiments if one not in winners]
    untested = [replace(card(finding, ""), grade="untested") for finding in proof.untested]
    sections = [
        intervals(proof.experiments, "What each change gained", proof.together),
        Section("The other experiments" if winners else "The experiments", cards=others),
        Section("Not tested", note=wording.NEEDS_AN_EDIT, cards=untested),
    ]
    return Page(
        title=proof.name,
        facts=[("", counted(len(proof.experiments), "experiment"))],
        verdict=[wording.conclusion(proof)],
        cards=[_card(one.change, one, one.edit) for one in winners],
        warnings=proof.warnings,
        sections=present(sections),
    )


def _card(title: str, experiment: Experiment, edit: str = "") -> Card:
    location = experiment.location if edit else None
    return Card(
        title, wording.outcome(experiment), "", wording.details(experiment), edit, "", location, excerpt(location)
    )


def intervals(experiments: Sequence[Experiment], title: str, together: Experiment | None = None) -> Section:
    named = [(one.change, one) for one in experiments] + ([(_TOGETHER, together)] if together else [])
    scale = RatioScale(ratio for _, one in named for ratio in (*(one.interval or ()), one.speedup) if ratio)
    lines = [
        Line(
            name,
            [f"{one.speedup:.2f}×", f"{one.interval[0]:.2f}–{one.interval[1]:.2f}", wording.outcome(one)],
            scale.draw(one.speedup, one.interval),
            literal=one is not together,
            total=one is together,
        )
        for name, one in named
        if one.speedup and one.interval
    ]
    note = "Each speedup has its 95% interval. One that includes 1× does not show a gain."
    return Section(title, [Table(["Change", "speedup", "interval", "verdict"], lines, ticks=scale.ticks())], note)
