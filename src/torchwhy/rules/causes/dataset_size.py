"""A step costs more on a larger dataset, though it does the same work. It needs two runs.

Some line takes time in proportion to the dataset: it copies, searches or filters the whole of it for each sample. The
rule wants a line that is in both runs' code and has grown. The model's arithmetic does not count, nor does a growth
that a changed loader setting could explain.
"""

from ...analysis.breakdown import Side, owner
from ...analysis.ledger import Slice, grouped, hottest_line
from ...model.fix import Advice
from ...model.units import duration
from ...probe.schema import Phase, Setting, Work
from ..rule import Claim, Claims, Gap, Rule, Turn

_LARGER = 1.5
_LEAST_SHARE_OF_GAP = 0.3
_FEWEST_HITS = 8
_OTHER_REASONS = (Setting.LOADER_NUM_WORKERS, Setting.ANOMALY_DETECTION, Setting.THREADS)
_TITLE = "A line gets slower with the dataset's size"
_FIX = Advice("Look for work over the whole dataset, such as a copy, search or filter, and do it once beforehand.")


def _by_line(side: Side) -> dict[str, list[Slice]]:
    def line(piece: Slice) -> str | None:
        frame = owner(piece)
        if (
            frame is None
            or piece.runs_module
            or piece.span.phase in (Phase.BACKWARD, Phase.OPTIMIZER, Phase.CHECKPOINT)
        ):
            return None
        return side.code.line_key(frame)

    return grouped(side.in_step, line)


def explain(gap: Gap) -> Claims:
    slow, fast = gap.slow, gap.fast
    large, small = slow.run.work.get(Work.DATASET_LENGTH), fast.run.work.get(Work.DATASET_LENGTH)
    if not (gap.real and gap.has_stacks and large and small) or gap.work or large < _LARGER * small:
        return
    if any(change.name in _OTHER_REASONS for change in gap.changes):
        return
    after, before = _by_line(slow), _by_line(fast)
    # A file that was never sampled is not in the faster recording, and so cannot show that the line is new.
    known = {name.rpartition("/")[2]: fast.code.line_keys(name) for name in fast.run.code}
    for key, pieces in after.items():
        frame = hottest_line(pieces)
        assert frame is not None
        now, then = slow.per_step(pieces), fast.per_step(before.get(key, []))
        is_new = frame.file.rpartition("/")[2] in known and not any(key in lines for lines in known.values())
        if is_new or now < _LARGER * then or sum(piece.hits for piece in pieces) < _FEWEST_HITS:
            continue
        if now - then >= _LEAST_SHARE_OF_GAP * gap.seconds:
            with_few = duration(then) if then else "too little to be sampled"
            text = f"It takes {duration(now)} a step with {large:,} samples, and {with_few} with {small:,}."
            line, growth = slow.code.locate(frame), {pieces[0].span.phase: now - then}
            yield Claim(_TITLE, text, _FIX, line, pieces, growth=growth, blames=(Work.DATASET_LENGTH,))


RULE = Rule("dataset-size", Turn.COMPARISON, explain=explain)
