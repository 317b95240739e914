"""Two runs do not do the same work in a step, so their times do not compare. It needs two runs.

The check covers batch shapes and dtypes, batch size, trainable parameters, optimizers, accumulation, precision, world
size and device. Where shapes vary from batch to batch, their mean sizes are compared.

The line is the nearest that differs between the two scripts, going back by names from the loader, the model's call or
the optimizer. Failing that, it is the only line that differs at all, or the one that makes the loader or turns on
autocast.
"""

from collections.abc import Iterator

from ...analysis.breakdown import Side
from ...analysis.ledger import grouped
from ...frameworks import framework_of
from ...model import Location, Run
from ...model.code import only
from ...model.fix import Advice
from ...model.units import sentence, setting
from ...probe.schema import Origin, Work
from ..rule import Claim, Claims, Gap, Rule, Turn

_OF_THE_LOADER = (Work.BATCH, Work.BATCH_SIZE, "mean_batch_elements")
_OF_THE_OPTIMIZER = (Work.OPTIMIZERS, Work.ACCUMULATION)


def _origin(side: Side, name: str) -> Location | None:
    """The line that was seen to make this part of the work."""
    if name == Work.AUTOCAST:
        return side.code.locate(side.run.origins.get(Origin.AUTOCAST))
    if name not in _OF_THE_LOADER:
        return None
    origins = side.run.origins
    made = origins.get(Origin.TRAINING_ARGS) or origins.get(Origin.LOADER)
    line = side.code.argument(made, "batch_size", "per_device_train_batch_size")
    return None if line is None or framework_of(side.run, side.code).library_at(line) else line


def _uses(side: Side, name: str) -> Iterator[Location]:
    """The user's lines that were seen to use this part of the work."""
    if origin := _origin(side, name):
        yield origin
    phase = "data" if name in _OF_THE_LOADER else "optimizer" if name in _OF_THE_OPTIMIZER else "forward"
    for frame in grouped(side.in_phase(phase), lambda piece: next((at for at in piece.stack[::-1] if at.user), None)):
        yield Location(frame.file, frame.line)


def _arguments(run: Run) -> list[str]:
    return [word for word in run.command[1:] if not word.endswith(".py")]


def _line(gap: Gap) -> tuple[Location | None, str]:
    """And a sentence on why it is that one."""
    names = [change.name for change in gap.work if change.name != Work.WORLD_SIZE]
    if not (names and gap.has_stacks):
        return None, ""
    sides = ((gap.slow, gap.fast, "slower"), (gap.fast, gap.slow, "faster"))
    changed = {label: side.code.lines_not_in(other.code) for side, other, label in sides}
    if len(changed["slower"]) > sum(len(gap.slow.code.line_keys(file)) for file in gap.slow.run.code) / 2:
        changed = {"slower": [], "faster": []}  # Another script altogether, in which a line that differs says nothing.
    for side, _, label in sides:
        sources = side.code.leading_to(line for name in names for line in _uses(side, name))
        if line := next((line for line in sources if line in changed[label]), None):
            return line, f" This line leads to it, and only the {label} run has it."
    # With other arguments, they may be what made the difference.
    if _arguments(gap.slow.run) == _arguments(gap.fast.run) and (line := only(changed["slower"] or changed["faster"])):
        return line, " The scripts differ in this line."
    origins = [_origin(gap.slow, name) for name in names]
    return origins[0] if all(origins) else None, ""


def explain(gap: Gap) -> Claims:
    if gap.work:
        text = "; ".join(
            f"{one.name.replace('_', ' ')}: {setting(one.base)} in BASE, {setting(one.new)} in NEW" for one in gap.work
        )
        fix = "Make these the same and compare again, or judge by the time per sample."
        if [one.name for one in gap.work] == [Work.WORLD_SIZE]:
            fix = "Judge by the samples a second, as the scaling efficiency does."
        line, why = _line(gap)
        yield Claim("The two runs do different work", sentence(text) + why, Advice(fix), line)


RULE = Rule("unequal-work", Turn.COMPARISON, explain=explain)
