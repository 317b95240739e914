"""A line's time goes to moving data, and not to computing with it.

In the inspected step, over half of the line's time must be in copying, joining, filling or converting: by torch's
operators, forward or backward, or by such functions of NumPy, pandas and Python as `concatenate`, `astype` and
`deepcopy`. A line that calls one of torch's layers is left alone, as is the stacking of samples into a batch.
Many a model has to join or shift its activations, so a line inside the model must take a third of the training time.

The rule also names a line that broadcasts to at least 8 times the size of its inputs, and to 20,000 values or more,
where only sums and products are taken of that before it is reduced again.
"""

from ...analysis.account import account, value_words
from ...analysis.inside import LineWork
from ...analysis.ledger import Slice
from ...analysis.waste import Copy, copy_in, growth_in, reducing, repeat_in, swelling_in
from ...model.fix import EditSource
from ...model.units import dimensions
from ..rule import Claim, Claims, Evidence, Rule, Turn

_TITLES = {"copies": "copying", "joins": "joining", "converts": "converting", "fills": "filling"}
_FIXES = {
    "copies": "Copy only the part that is used, or leave the copy out if nothing modifies it.",
    "joins": "Join less: keep the parts apart, or write them into one array that is made once.",
    "converts": "Convert once, before training, or convert only the part that is used.",
    "fills": "Make the tensor no larger than is needed, or make it once if nothing modifies it.",
}
_IN_BACKWARD = (
    "Each slice or write gets a gradient as large as the whole tensor. Replace the loop with one index or mask, or "
    "else unbind() the input once and stack() the results once."
)
_IN_ITS_PLACE = (
    "use a matrix product, einsum() or cdist(), or apply a linear map to each side first and add the results by "
    "broadcasting."
)
_LEAST_SHARE_IN_A_MODEL = 0.33
# These join the gradients of all their parts in one go, which is the cure for slicing.
_JOIN_ONCE = ("UnbindBackward", "SplitBackward", "SplitWithSizesBackward")


def _fix(work: LineWork, copy: Copy) -> str:
    if copy.backward:
        return _IN_BACKWARD
    if copy.verb == "joins" and growth_in(work):
        return "Each join copies all that came before. Collect the parts in a list, and join them once."
    if repeat_in(work):
        return "Take the part that is needed first and copy only that, or do it once if nothing modifies the result."
    return _FIXES[copy.verb]


def check(evidence: Evidence) -> Claims:
    yield from _broadcasts(evidence)
    yield from _copies(evidence)


def _broadcasts(evidence: Evidence) -> Claims:
    swelling = (work.unless(lambda path: not swelling_in(path)) for work in evidence.inside.users_lines())
    for work in filter(None, swelling):
        if pieces := evidence.under(*reducing(work, evidence.inside)):
            source = next(value for value in work.given if value.is_array)
            names = {one.name for one in work.operators if not one.backward and one.largest}
            makes, made = ("copies", "copies") if names == {"repeat"} else ("every pair", "pairs")
            fix = EditSource(f"Do not build the {made}: {_IN_ITS_PLACE}")
            text = (
                f"From {value_words(source)}, this line makes {makes}: {dimensions(swelling_in(work) or ())} "
                "values, which are then summed away. Writing and reading those takes the time."
            )
            at, key = evidence.code.locate(work.frame), evidence.code.line_key(work.frame)
            title = "A large tensor is made only to be reduced"
            yield Claim(title, text, fix, at, pieces, key=key, says_what_it_does=True)


def _is_the_loaders(piece: Slice) -> bool:
    return any(frame.module.startswith("torch/utils/data/") for frame in piece.called_frames)


def _copies(evidence: Evidence) -> Claims:
    for work in evidence.inside.users_lines():
        in_a_layer = any(one.flops for one in work.operators) and not any(
            one.backward and one.moving_s > work.seconds / 2 for one in work.operators
        )
        if not in_a_layer and (copy := copy_in(work)) and not copy.name.startswith(_JOIN_ONCE):
            pieces = [one for one in evidence.at_line(work) if not _is_the_loaders(one)]
            if work.main.backward_s and not copy.backward and evidence.share(pieces) < _LEAST_SHARE_IN_A_MODEL:
                continue
            title = f"{evidence.percent(pieces)} of the time goes to {_TITLES[copy.verb]} data"
            at, key = evidence.code.locate(work.frame), evidence.code.line_key(work.frame)
            yield Claim(
                title,
                f"This line {account(work)}.",
                EditSource(_fix(work, copy)),
                at,
                pieces,
                key=key,
                says_what_it_does=True,
            )


RULE = Rule("copying", Turn.WASTE, check, least_share=0.2, describes=True)
