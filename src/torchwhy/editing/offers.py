"""From findings and opportunities to candidates."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from operator import add

import libcst as cst

from ..model import Finding, Location
from ..model.candidate import Candidate
from ..model.fix import Option, SetOption
from ..model.units import sentence
from .edit import Edit
from .file import NoEdit
from .opportunities import OPPORTUNITIES
from .schedules import SCHEDULES
from .script import Script
from .settings import MAKERS
from .worth_trying import worth_trying

_MAKERS = MAKERS | OPPORTUNITIES
Making = Callable[[], tuple[Sequence[Option], Edit]]


def offers(script: Script) -> list[Candidate]:
    """What a finding asks for comes first: its cost was measured, where an opportunity's is only a bound."""
    run = script.run
    step_s = run.steady.step_s if run.steady else 0.0
    ideas: list[tuple[Making, float, Finding | None]] = [
        (making, finding.step_cost_s or (finding.share or 1.0) * step_s, finding)
        for finding in run.findings
        for making in _for_finding(script, finding)
    ]
    # Compiling takes longer to try than all the rest.
    sound = sorted(worth_trying(run), key=lambda idea: (idea[0][0].name == "compile", -idea[1]))
    ideas += [(partial(_make, script, options, None), seconds, None) for options, seconds in sound]
    found: dict[str, Candidate] = {}
    for making, seconds, finding in ideas:
        with suppress(NoEdit, RecursionError, cst.CSTValidationError, cst.ParserSyntaxError):
            candidate = _candidate(script, *making(), seconds, finding)
            found.setdefault(candidate.change, candidate)
    return list(found.values())


def _for_finding(script: Script, finding: Finding) -> Iterator[Making]:
    fix = finding.remedy
    options = list(fix.edits or fix.trials) if fix else []
    if isinstance(fix, SetOption) and not options:
        options = [Option(fix.name, fix.value)]
    if finding.cause in SCHEDULES:
        yield partial(_schedule, script, finding)
    yield from (partial(_make, script, [option], finding.location) for option in options)


def _schedule(script: Script, finding: Finding) -> tuple[Sequence[Option], Edit]:
    option, edit = SCHEDULES[finding.cause](script, finding)
    return [option], edit


def _make(script: Script, options: Sequence[Option], at: Location | None) -> tuple[Sequence[Option], Edit]:
    if any(option.name not in _MAKERS for option in options):
        raise NoEdit
    return options, reduce(add, (_MAKERS[option.name](script, option.value, at) for option in options))


def _candidate(
    script: Script, options: Sequence[Option], edit: Edit, seconds: float, finding: Finding | None
) -> Candidate:
    files = {file.path: content for file, content in edit.contents().items()}
    command = reduce(lambda words, change: change(words), edit.flags, script.command)
    if not files and command == script.command:
        raise NoEdit
    change = " ".join(map(str, options))
    words = ", and ".join(dict.fromkeys(edit.words)) or f"set {change}"
    first = next((one.file.locate(one.node) for one in edit.rewrites), finding.location if finding else None)
    return Candidate(
        change=change,
        title=sentence(words),
        at_stake_s=seconds,
        files=files,
        command=None if command == script.command else command,
        cause=finding.cause if finding else None,
        location=script.code.locate(first),
        compiles=options[0].name == "compile",
        workers=options[0].value if options[0].name == "num_workers" else 0,
        cycle_steps=edit.cycle_steps,
        caveat=edit.caveat,
    )
