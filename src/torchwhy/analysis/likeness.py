"""Judge whether two runs train alike, from their first losses and a sample of their weights.

Training amplifies a difference in rounding, so it is told from a real one by its size over the first updates. After
those it may grow, but it does not jump, and it begins only in the last bits.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from statistics import fmean, median
from typing import NamedTuple

from ..model import Run
from ..model.course import Course, Likeness, Look
from ..model.units import counted
from ..probe.schema import Observation, Setting, Work

_EARLY_UPDATES = 8
_FEWEST_LOSSES = 5
_JUMP = 30
_LAST_BITS = 5e-7
# Rounding errs both ways, so it does not make the weights move this much further on the whole.
_MOST_BIAS = 0.04
# A tensor whose true gradient is zero, as a bias before a normalisation has, is moved by rounding alone.
_MOST_TENSORS_UNLIKE = 0.35
_WORK = (Work.BATCH_SIZE, Work.ACCUMULATION, Work.WORLD_SIZE)


class _Rounding(NamedTuple):
    """The most that it accounts for."""

    loss: float
    """As a share of the mean loss."""
    first_moves: float
    later_moves: float
    """As shares of how far a weight has moved: in the first two updates, and in the early ones."""


_IN_FLOAT32 = _Rounding(1e-4, 3e-4, 1e-2)
_IN_TF32 = _Rounding(2e-3, 2e-2, 0.1)
_IN_16_BITS = _Rounding(2e-2, 0.2, 0.5)


def judge(base: Run, new: Run, repeats: Sequence[Run] = ()) -> Likeness:
    """`repeats` are other runs of `base`, which show how far it repeats itself."""
    if unequal := next(_unequal_work(base, new, repeats), None):
        return Likeness("different", unequal)
    ours, theirs = _course(base), _course(new)
    if ours is None or theirs is None or len(_pairs(ours, theirs)) < _FEWEST_LOSSES:
        return Likeness("unknown", "the losses were not recorded")
    rounding = max(_rounding_in(base), _rounding_in(new))
    own = {_compare(ours, one, rounding).verdict for one in map(_course, repeats) if one and _pairs(ours, one)}
    if "different" in own:
        regular = all(one.updates == ours.updates for one in map(_course, repeats) if one)
        if regular and (reason := next(_unequal_updates(ours, theirs, ()), None)):
            return Likeness("different", reason)
        return Likeness("unknown", "the unchanged script does not repeat itself, even when it is seeded")
    found = _compare(ours, theirs, rounding)
    if found.verdict == "different" and not own and not _start_alike(ours, theirs, rounding):
        return Likeness("unknown", "the two do not start alike, as with no seed")
    return found


def _course(run: Run) -> Course | None:
    return run.observations.get(Observation.COURSE)


def _unequal_work(base: Run, new: Run, repeats: Sequence[Run]) -> Iterator[str]:
    def steady(name: str) -> bool:
        return all(one.work.get(name) == base.work[name] for one in repeats)

    for name in (*_WORK, Work.TRAINABLE_PARAMETERS):
        if name in base.work and name in new.work and base.work[name] != new.work[name] and steady(name):
            yield f"{name.replace('_', ' ')} went from {base.work[name]:,} to {new.work[name]:,}"
    whole = all(one.ran_to_end for one in (base, new, *repeats))
    # A script that stops by the clock takes more steps if it is faster, and never quite the same number twice.
    if whole and repeats and {one.steps for one in repeats} == {base.steps} != {new.steps}:
        yield f"it takes {counted(new.steps or 0, 'step')} in place of {base.steps:,}"


def _rounding_in(run: Run) -> _Rounding:
    if "float16" in f"{run.work.get(Work.AUTOCAST)} {run.work.get(Work.PARAMETER_DTYPE)}":
        return _IN_16_BITS
    # cuDNN uses TF32 unasked.
    precision = run.settings.get(Setting.MATMUL_PRECISION, "highest")
    return (
        _IN_16_BITS if precision == "medium" else _IN_TF32 if run.on_accelerator or precision == "high" else _IN_FLOAT32
    )


def _pairs(ours: Course, theirs: Course) -> list[tuple[float, float]]:
    pairs = zip(ours.losses, theirs.losses, strict=False)
    return [(one, other) for one, other in pairs if one is not None and other is not None]


def _gap(one: float, other: float) -> float:
    if math.isfinite(one) and math.isfinite(other):
        return abs(one - other)
    return 0.0 if repr(one) == repr(other) else math.inf


def _relative_change(pair: tuple[float, float]) -> float:
    gap = _gap(*pair)
    return gap / max(map(abs, pair)) if 0 < gap < math.inf else min(1.0, gap)


def _loss_errors(ours: Course, theirs: Course) -> list[float]:
    """As shares of the mean loss so far, since a single one may be near zero."""
    pairs = _pairs(ours, theirs)
    sizes = accumulate(abs(one) if math.isfinite(one) else 0.0 for one, _ in pairs)
    return [_gap(*pair) * count / (size or 1.0) for count, (pair, size) in enumerate(zip(pairs, sizes, strict=True), 1)]


def _start_alike(ours: Course, theirs: Course, rounding: _Rounding) -> bool:
    """Large models start with nearly the same loss whatever their seed, so the weights have to agree too."""
    same_weights = [one.values for one in ours.looks[:1]] == [one.values for one in theirs.looks[:1]]
    return same_weights and _loss_errors(ours, theirs)[0] <= (rounding.loss / 10 if ours.looks else 0.0)


def _compare(ours: Course, theirs: Course, rounding: _Rounding) -> Likeness:
    errors = _loss_errors(ours, theirs)
    change = max(map(_relative_change, _pairs(ours, theirs)))
    others = {look[:2]: look for look in theirs.looks}
    looks = [(look, others[look[:2]]) for look in ours.looks if look[:2] in others]
    reasons = (*_unequal_updates(ours, theirs, looks), *_unlike_losses(errors, ours, theirs, looks, rounding))
    if reason := next(iter((*reasons, *_unlike_weights(looks, rounding))), None):
        return Likeness("different", reason, change)
    has_weights = any(any(look.values) and look.updates for look, _ in looks)
    compared = f"the first {counted(len(errors), 'loss', 'losses')}{' and the sampled weights' * has_weights}"
    if not any(errors) and all(repr(look) == repr(other) for look, other in looks):
        return Likeness("identical", f"{compared} are the same, bit for bit", change)
    return Likeness("close", f"{compared} differ only by rounding", change)


def _unequal_updates(ours: Course, theirs: Course, looks: Sequence[tuple[Look, Look]]) -> Iterator[str]:
    passes = min(len(ours.losses), len(theirs.losses))
    before, after = ([one for one in course.updates if one < passes] for course in (ours, theirs))
    # An optimizer that is compiled, or is not torch's, is not seen.
    if before and after and before != after:
        yield f"it makes {counted(len(after), 'update')} in place of {len(before):,}, or at other steps"
    for look, other in looks:
        if look.graded != other.graded:
            yield f"{other.graded:,} weights get a gradient, in place of {look.graded:,}"


def _unlike_losses(
    errors: Sequence[float], ours: Course, theirs: Course, looks: Sequence[tuple[Look, Look]], rounding: _Rounding
) -> Iterator[str]:
    early = ours.updates[_EARLY_UPDATES - 1] if len(ours.updates) >= _EARLY_UPDATES else _EARLY_UPDATES
    early_looks = [pair for pair in looks if pair[0].updates <= _EARLY_UPDATES]
    rounds = any(errors[:early]) or any(repr(look) != repr(other) for look, other in early_looks)
    worst = 0.0
    for number, error in enumerate(errors):
        # Sums in another order may agree for many steps before their last bits part.
        allowed = rounding.loss if number < early else max(rounding.loss if rounds else _LAST_BITS, _JUMP * worst)
        if error > allowed:
            redrawn = ours.draws[number : number + 1] != theirs.draws[number : number + 1]
            why = ", where it has drawn other random numbers" * bool(redrawn and ours.draws and theirs.draws)
            yield f"the losses part at backward pass {number + 1:,}{why}"
            return
        worst = max(worst, error)


def _unlike_weights(looks: Sequence[tuple[Look, Look]], rounding: _Rounding) -> Iterator[str]:
    starts = {look.optimizer: (look, other) for look, other in looks if not look.updates}
    for look, other in looks:
        if not 0 < look.updates <= _EARLY_UPDATES or look.optimizer not in starts:
            continue
        sides = (*starts[look.optimizer], look, other)
        if len({tuple(map(len, one.values)) for one in sides}) > 1:  # The model is put together in another way.
            continue
        tensors = [list(zip(*values, strict=True)) for values in zip(*(one.values for one in sides), strict=True)]
        errors = [error for values in tensors if (error := _error_in_moves(values)) is not None]
        allowed = rounding.first_moves if look.updates < _EARLY_UPDATES else rounding.later_moves
        if math.inf in errors:
            yield "some weights move in only one of the two"
        elif errors and (fmean(error > allowed for error in errors) > _MOST_TENSORS_UNLIKE or _is_biased(tensors)):
            yield f"the weights have moved differently after {counted(look.updates, 'update')}"


def _is_biased(tensors: Sequence[Sequence[tuple[float, ...]]]) -> bool:
    moves = ((now - start, other - other_start) for values in tensors for start, other_start, now, other in values)
    ratios = [other / one for one, other in moves if one and math.isfinite(other / one)]
    return bool(ratios) and abs(median(ratios) - 1) > _MOST_BIAS


def _error_in_moves(values: Sequence[tuple[float, ...]]) -> float | None:
    """Of one tensor. Each of `values` has a weight's start in both runs, and then where it is in both."""
    moves = [(now - start, other - other_start, abs(now)) for start, other_start, now, other in values]
    moves = [move for move in moves if all(map(math.isfinite, move)) and (move[0] or move[1])]
    beyond = [(max(0.0, abs(one - other) - _LAST_BITS * size), one, other) for one, other, size in moves]
    if not beyond:
        return None
    one_is_still = not all(any(move[side] for move in moves) for side in (0, 1))
    if one_is_still and all(gap for gap, _, _ in beyond) and len(beyond) > 1:
        return math.inf
    return median(gap / max(abs(one), abs(other)) for gap, one, other in beyond)
