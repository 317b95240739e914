"""How a run changes from early to late."""

from collections.abc import Callable, Sequence

from ..model import Window
from ..model.run import Key
from ..probe.schema import Counter, Scope
from .ledger import Slice, grouped, seconds, share_out
from .warmup import by_stage

_FEWEST_STEPS = 18


def thirds(windows: Sequence[Window]) -> list[list[Window]]:
    """The early, middle and late windows, by steps; or none, if there are too few or not of one stage."""
    steps = sum(window.steps for window in windows)
    if steps < _FEWEST_STEPS or len(by_stage(windows)) > 1:
        return []
    parts: list[list[Window]] = [[], [], []]
    before = 0
    for window in windows:
        middle = before + window.steps / 2
        parts[min(2, int(3 * middle) // steps)].append(window)
        before += window.steps
    return parts if all(parts) else []


def per_step(windows: Sequence[Window], key: Callable[[Slice], Key | None]) -> dict[Key, float]:
    """Seconds a step, for each group of the slices within steps."""
    steps = sum(window.steps for window in windows)
    slices = (piece for piece in share_out(windows, "steady") if piece.span.scope == Scope.STEP)
    return {name: seconds(pieces) / steps for name, pieces in grouped(slices, key).items()}


def counter_growth(windows: Sequence[Window], name: str) -> float | None:
    """From the end of the first of these windows to the end of the last."""
    values = [window.counters[name] for window in windows if name in window.counters]
    return values[-1] - values[0] if len(values) > 1 else None


def counted_steps(windows: Sequence[Window], name: str) -> int:
    """The steps that `counter_growth` covers."""
    return sum(window.steps for window in _covered_by_growth(windows, name))


def counter_per_step(windows: Sequence[Window], name: str) -> float:
    steps = counted_steps(windows, name)
    return (counter_growth(windows, name) or 0.0) / steps if steps else 0.0


def _covered_by_growth(windows: Sequence[Window], name: str) -> list[Window]:
    return [window for window in windows if name in window.counters][1:]


def share_waiting_for_core(windows: Sequence[Window]) -> float:
    """How much of the time the training thread was ready to run, with no core to run on."""
    windows = windows[:-1] if len(windows) > 2 else windows  # A plain loop's last count is read after its shutdown.
    elapsed = sum(window.seconds() for window in _covered_by_growth(windows, Counter.WAITED_FOR_CORE_S))
    return min(1.0, (counter_growth(windows, Counter.WAITED_FOR_CORE_S) or 0.0) / elapsed) if elapsed else 0.0
