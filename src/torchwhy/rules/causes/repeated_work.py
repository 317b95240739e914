"""The same thing is built, opened, parsed or computed again for each sample, token or step.

Up to 24 runs of each line, and of the functions that it calls, are compared in the inspected steps. At most half of the
results may differ, by their checksums. Where a result cannot be read, such as an open file, the arguments are compared
instead, and it must be a class that is built or a library that is given a name or a path. A tensor on a GPU is not
read. A line is left alone if one of its runs has most of the work. The rule also names a model that is called again and
again on its whole input, one longer each time, and one matrix that is expanded to a batch and then solved or factored
with no change to the copies.
"""

from ...analysis.account import call_words, how_often, sameness, spoken, value_words
from ...analysis.inside import LineWork
from ...analysis.waste import Repeat, repeat_in
from ...model.fix import EditSource
from ...model.inspection import Line
from ...model.units import dimensions
from ..rule import Claim, Claims, Evidence, Rule, Turn

_FEWEST_COPIES = 8
_MIXING = ("add", "sub", "mul")
_EXTENDING = ("cat", "concat", "hstack", "stack", "slice", "lift_fresh")


def check(evidence: Evidence) -> Claims:
    works = list(evidence.inside.users_lines())
    yield from _prefixes(evidence, works)
    yield from _expanded(evidence, works)
    for work in works:
        if (repeat := repeat_in(work)) and not _is_for_its_effect(evidence, work, repeat):
            yield _claim(evidence, work, repeat)


def _is_for_its_effect(evidence: Evidence, work: LineWork, repeat: Repeat) -> bool:
    """A write or a message may well return the same each time."""
    outermost = next((name[-1] for _, name in evidence.syntax.calls(work.frame)), None)
    called = repeat.callee.name.rpartition(".")[2] if repeat.callee else None
    return outermost == called and evidence.syntax.discards_result(work.frame)


def _claim(evidence: Evidence, work: LineWork, repeat: Repeat) -> Claim:
    callee, result = repeat.callee, repeat.looks.gives[0]
    if callee and callee.builds:
        title = f"The same {callee.name.rpartition('.')[2]} is built again and again"
    else:
        title = f"{spoken(callee.name) if callee else 'A line'} does the same work again and again"
    does = call_words(work, callee) if callee else f"computes {value_words(result)}"
    text = f"This line {' and '.join(filter(None, [how_often(work), does]))}; {sameness(repeat)}."
    fix = "Do it once, outside the loop, and reuse the result. Copy that first if it is then modified."
    if repeat.different > 1:
        fix = "Do it once for each set of arguments, and cache the result, as with functools.cache."
    if any(line.backward_s for line in work.all_lines):
        fix = "Compute it once in each step, outside the loop, and reuse the result."
    at, key = evidence.code.locate(work.frame), evidence.code.line_key(work.frame)
    pieces = evidence.under(work.unless(lambda path: path.looks.times > 1 and not repeat_in(path)))
    return Claim(title, text, EditSource(fix), at, pieces, key=key, says_what_it_does=True)


def _may_differ(expanding: LineWork, works: list[LineWork]) -> bool:
    """Whether the copies are written to, or used beside other matrices, as an identity is."""
    (copies,) = expanding.looks.gives
    return any(
        any(value.shape == copies.shape and value != copies for value in work.given)
        or any(
            one.name.endswith("_") or (one.name in _MIXING and one.largest == copies.shape) for one in work.operators
        )
        for work in works
        if copies in work.given
    )


def _expanded(evidence: Evidence, works: list[LineWork]) -> Claims:
    for work in works:
        forward = [one for one in work.operators if not one.backward]
        if len(forward) != 1 or forward[0].name not in ("expand", "repeat") or len(work.looks.gives) != 1:
            continue
        shape = work.looks.gives[0].shape or ()
        if len(shape) != 3 or shape[0] < _FEWEST_COPIES or forward[0].shapes[:1] != (shape[1:],):
            continue
        solving = (one for other in works for one in other.operators if one.name.startswith("linalg_"))
        if operator := next((one for one in solving if one.shapes[:1] == (shape,)), None):
            users = [other for other in works if operator in other.operators]
            if len(users[0].paths) > len(work.paths) or _may_differ(work, works):
                continue
            text = (
                f"One {dimensions(shape[1:])} matrix is made into {shape[0]:,} equal ones here, and {operator.name} "
                f"on line {users[0].frame.line} then works on each of them."
            )
            fix = EditSource(
                "Leave the matrix as it is, and let it broadcast or give it all the right-hand sides at once."
            )
            at, title = evidence.code.locate(work.frame), "The same matrix is solved for each sample"
            yield Claim(title, text, fix, at, evidence.under(work, *users), key="expanded", says_what_it_does=True)


def _extends(work: LineWork, line: Line) -> bool:
    """Batches that are sorted by length grow too, but nothing beside the call joins or slices them."""
    beside = (one for one in work.inspection.lines if one.parent == line.parent and one.runs >= line.runs / 2)
    return not line.frame.user or any(one.name in _EXTENDING for other in beside for one in other.operators)


def _prefixes(evidence: Evidence, works: list[LineWork]) -> Claims:
    for work in works:
        for line in (line for line in work.lines if len(line.lengths) == 2 and _extends(work, line)):
            first, last = line.lengths
            text = (
                f"The model is called {last - first + 1} times, on inputs that grow by one from {first:,} to {last:,}, "
                "so each call computes all the earlier positions again."
            )
            switch = evidence.code.only_setting_of("use_cache", unless=True)
            fix = "If the model is causal, cache the earlier positions' keys and values or state, and pass the newest."
            if switch or any(one.frame.package == "transformers" for one in work.all_lines):
                fix = "Set use_cache=True" + (
                    ", and pass past_key_values and only the newest token." if line.frame.user else "."
                )
            at = switch or evidence.code.locate(work.frame)
            yield Claim(
                "Each new token reruns the whole prefix",
                text,
                EditSource(fix),
                at,
                evidence.under(
                    work.without({callers for callers, path in work.paths.items() if line not in path.lines})
                ),
                key="prefix",
                says_what_it_does=True,
            )


RULE = Rule("repeated-work", Turn.WASTE, check, least_share=0.2, describes=True)
