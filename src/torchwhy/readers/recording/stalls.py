"""Read the stalls that were noted in a recording's folder."""

import json
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import get_args

from ...errors import TorchwhyError
from ...model.stall import Party, Stall, State, Thread
from ...probe import records
from .fields import Json, amount, as_frame, count
from .process import Process

_MOST_SET_ASIDE = 3
_LEAST_OF_A_STALL = 0.7


def read_stalls(folder: Path) -> tuple[tuple[Stall, ...], dict[str, str]]:
    """With the text of the files that they name."""
    stalls, code = [], {}
    for path in sorted(folder.glob(records.STALL_FILES), key=lambda path: (len(path.name), path.name)):
        try:
            stall, sources = _parsed(path.read_bytes())
        except OSError as error:
            raise TorchwhyError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise TorchwhyError(f"{path} is damaged: move it away to read the rest of the recording.") from None
        stalls.append(stall)
        code.update(sources)
    return tuple(stalls), code


@lru_cache(maxsize=_MOST_SET_ASIDE + 1)  # Each rank of a job asks for them.
def _parsed(content: bytes) -> tuple[Stall, dict[str, str]]:
    fields = json.loads(content)
    return as_stall(fields), {str(file): str(text) for file, text in fields["sources"].items()}


def exceptional_stalls(folder: Path) -> tuple[Stall, ...]:
    """Those that are no part of a usual step. Where there are many, they are what makes the job slow."""
    stalls = read_stalls(folder)[0]
    return stalls if len(stalls) <= _MOST_SET_ASIDE else ()


def with_stalls_set_aside(process: Process) -> Process:
    """Or a hang would be found again, as a line that is slow in every step. Hosts' clocks are not compared."""
    stalls, windows, before = exceptional_stalls(process.folder), [], 0
    for window in process.windows if stalls else ():
        steps = range(before - 1, before + window.steps + 2)
        is_long = [one for one in stalls if window.seconds() >= _LEAST_OF_A_STALL * one.seconds]
        # A process that did not answer had run some more steps than are known.
        held = [one for one in is_long if one.steps in steps or (not one.is_exact and one.steps < before)]
        stalls = tuple(one for one in stalls if one not in held or one.is_exact)
        windows.append(replace(window, set_aside=True) if held or process.attached else window)
        before += window.steps
    return replace(process, windows=windows) if windows else process


def as_stall(fields: Json) -> Stall:
    parties = tuple(map(_party, fields["processes"]))
    return Stall(amount(fields["seconds"]), bool(fields["went_on"]), parties, amount(fields["started"]))


def _party(fields: Json) -> Party:
    def number(name: str) -> int | None:
        return None if fields.get(name) is None else int(fields[name])

    if (state := fields.get("state", "read")) not in get_args(State):
        raise ValueError(state)
    threads = fields.get("threads", ())
    return Party(
        pid=count(fields["pid"]),
        host=str(fields["host"]),
        state=state,
        threads=tuple(Thread(str(t["name"]), bool(t["main"]), tuple(map(as_frame, t["frames"]))) for t in threads),
        parent=number("parent"),
        rank=number("rank"),
        steps=number("steps"),
        worker=number("worker"),
        name=str(fields.get("name", "")),
        span=str(fields.get("span", "")),
        answered="span" in fields,
        busy=bool(fields.get("busy")),
        holds_gil=bool(fields.get("holds_gil")),
        status=number("status"),
    )
