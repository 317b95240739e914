"""Figures as people read them."""

from collections.abc import Iterable


def duration(seconds: float) -> str:
    size = abs(seconds)
    if size >= 7200:
        return f"{seconds / 3600:.1f} h"
    if size >= 600:
        return f"{seconds / 60:.0f} min"
    value, unit = (seconds, "s") if size >= 0.9995 else (seconds * 1000, "ms")
    return f"{value:.{0 if abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2}f} {unit}"


def gain(speedup: float, interval: tuple[float, float]) -> str:
    return f"{speedup:.2f}× as fast (95% interval {interval[0]:.2f}–{interval[1]:.2f})"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if count < 999.5:
            return f"{count:.0f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{count:,.0f} {noun if round(count) == 1 else plural or noun + 's'}"


def training(verdict: str, reason: str) -> str:
    """A sentence on whether a change left the training as it was."""
    opening = "Whether the training changed is unknown" if verdict == "unknown" else f"The training is {verdict}"
    return f"{opening}: {reason}." if reason else ""


def shapes(tensors: Iterable[tuple[str, Iterable[int]]]) -> list[str]:
    return [f"{dtype}[{', '.join(map(str, shape))}]" for dtype, shape in tensors]


def dimensions(shape: Iterable[int]) -> str:
    return " × ".join(f"{size:,}" for size in shape) or "1"


def setting(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return f"{value:,}" if type(value) is int else "unset" if value is None else str(value) or '""'


def ending(status: int) -> str:
    """How a process ended."""
    return f"died of signal {-status}" if status < 0 else f"exited with status {status}"


def sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."
