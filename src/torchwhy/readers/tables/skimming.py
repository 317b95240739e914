"""Leave out the parts of a long log that hold no table and no fact, before the slow work on each line."""

import re
from collections.abc import Iterator

from .. import limits
from . import log_facts

# Shorter text is read whole.
_LONG = 2_000_000
_BLOCK = 32_000
_BLOCKS_AROUND = 2
# Of titles, headers and rows. A terminal may have cut any one of them in two, but a table has many. Each pattern starts
# with plain text, since a search for that is many times faster than one for a class of characters or for alternatives.
_MARKS_OF_A_TABLE = (
    r"Profile(?:r Report| stats)",
    r"Mean duration",
    r"run_training_",
    r"get_train_batch",
    r"\]\w+(?:\{.{0,500}?\})?\.(?:on_train|train|backward)",
    r"tottime",
    r"\.py:\d+\(",
    r"built-in method",
    r"wn [tT]ime",
    r"aten::",
    r"% +\d+\.\d{3}[mu]?s",
)
_OF_A_TABLE, _OF_A_FACT = (tuple(map(re.compile, marks)) for marks in (_MARKS_OF_A_TABLE, log_facts.MARKS))
_END_OF_LINE = re.compile(r"[\r\n]+|\Z")


def skimmed(text: str) -> str:
    if len(text) < _LONG:
        return text
    blocks = list(_blocks(text))
    # A line that is over the limit is kept, to be refused.
    tables = (at for at, block in enumerate(blocks) if len(block) > limits.LINE_LENGTH or _has(block, _OF_A_TABLE))
    near = {at + offset for at in tables for offset in range(-_BLOCKS_AROUND, _BLOCKS_AROUND + 1)}
    return "".join(block if at in near else _facts_in(block) for at, block in enumerate(blocks))


def _blocks(text: str) -> Iterator[str]:
    """Of whole lines."""
    start = 0
    while start < len(text):
        end = _END_OF_LINE.search(text, min(len(text), start + _BLOCK))
        assert end
        yield text[start : end.end()]
        start = end.end()


def _has(text: str, patterns: tuple[re.Pattern[str], ...]) -> bool:
    return any(pattern.search(text) for pattern in patterns)


def _facts_in(block: str) -> str:
    found = tuple(pattern for pattern in _OF_A_FACT if pattern.search(block))
    return "".join(f"{line}\n" for line in block.splitlines() if _has(line, found)) if found else ""
