"""What a search has measured. A search makes the same choices from the same figures, so with this it can go on."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..launch.folder import HOME, write_whole

_FILE = "search.json"


@dataclass
class Journal:
    key: str
    """Of everything that the figures depend on."""
    times: dict[str, list[tuple[list[float], list[float]]]] = field(default_factory=dict)
    """By measurement: for each pair of runs, the two sides' step times in each block."""
    failures: dict[str, str] = field(default_factory=dict)
    recordings: dict[str, str] = field(default_factory=dict)
    runs: int = 0
    may_take_turns: bool = True

    def save(self, folder: Path) -> None:
        write_whole(folder / _FILE, json.dumps(asdict(self)))


def unfinished(key: str) -> tuple[Journal, Path] | None:
    """The latest such search in the current directory, and its folder."""
    for file in sorted(HOME.glob(f"*/{_FILE}"), reverse=True):
        with suppress(OSError, ValueError, TypeError):
            if (journal := Journal(**json.loads(file.read_bytes()))).key == key:
                return journal, file.parent
    return None


def close(folder: Path) -> None:
    (folder / _FILE).unlink(missing_ok=True)
