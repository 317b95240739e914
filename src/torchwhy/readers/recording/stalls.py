"""Read the stalls that were noted in a recording's folder."""

import json
from pathlib import Path
from typing import get_args

from ...errors import TorchwhyError
from ...model.stall import Party, Stall, State, Thread
from ...probe import records
from .fields import Json, amount, as_frame, count


def read_stalls(folder: Path) -> tuple[tuple[Stall, ...], dict[str, str]]:
    """With the text of the files that they name."""
    stalls, code = [], {}
    for path in sorted(folder.glob(records.STALL_FILES), key=lambda path: (len(path.name), path.name)):
        try:
            fields = json.loads(path.read_bytes())
            stalls.append(as_stall(fields))
            code.update({str(file): str(text) for file, text in fields["sources"].items()})
        except OSError as error:
            raise TorchwhyError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise TorchwhyError(f"{path} is damaged: move it away to read the rest of the recording.") from None
    return tuple(stalls), code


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
        busy=bool(fields.get("busy")),
        holds_gil=bool(fields.get("holds_gil")),
        status=number("status"),
    )
