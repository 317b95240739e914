"""Undo what terminals, logs, notebooks and web pages do to text.

Every run of white space becomes one space, since web pages do that anyway: each table then has a single form to parse.
"""

import html
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from . import limits
from .limits import MB, Refused

# No table's line is longer. Of a longer one only the end is kept, where a title may follow a progress bar.
_LONGEST_ROW = 4000
_LONGEST_PREFIX = 300
_COLOUR = re.compile(r"(?:[\x1b\u241b\ufffd]|\^\[|\\x1b|\\u001b|\\033)\[[0-9;?]{0,40}[A-Za-z]")
_INVISIBLE = re.compile(r"[\x00\x08\u200b-\u200d\u2060\ufeff]")
_END_OF_BAR = re.compile(r"(?:it/s|s/it)(?:,[^\]\n]{0,300})?\]")
_ENTITY = re.compile(r"&(?:nbsp|lt|gt|amp|quot|#\d{1,5}|#x[0-9a-fA-F]{1,4});")
_MARKUP = re.compile(r"`+|\*\*|\\(?=[_\[\]*#|<>])|</?(?:pre|code|b|strong|p|tr|t[dh]|details|summary)>")
_BREAK = re.compile(r"<br ?/?>|</tr>")
_QUOTED_TABLE = re.compile(r"Mean duration|Self CPU|tottime")
# As srun, torchrun and mpirun label the output of each process.
_RANK = re.compile(r"(?:\[(?:rank|default|\d+,))?(\d{1,6})(?:: |:$|\](?:<std(?:out|err)>)?: ?)")
_FEWEST_LINES_OF_A_RANK = 3
_LINE = re.compile(r"[^\r\n\x85\u2028]+")


def clean_lines(text: str) -> Iterator[str]:
    """The lines that are not blank."""
    for found in _LINE.finditer(_unwrapped(text)):
        line = found[0]
        if len(line) > limits.LINE_LENGTH:
            raise Refused(f"has a line of over {limits.LINE_LENGTH / MB:g} million characters, which is the limit")
        if "\\n" in line and _QUOTED_TABLE.search(line):  # A string's repr, or one record of a JSON log.
            line = line.replace("\\n", "\n").replace("\\t", " ").replace("\\r", "\n")
        line = _INVISIBLE.sub("", _COLOUR.sub("", line))
        line = _END_OF_BAR.sub("\n", _BREAK.sub("\n", line))
        for part in line.split("\n"):
            part = _ENTITY.sub(lambda entity: html.unescape(entity[0]), part.replace("</td>", "|"))
            # A replacement character is most often a non-breaking space in a Windows code page.
            words = _MARKUP.sub("", part.replace("</th>", "|")).replace("\ufffd", " ").replace("│", "|").split()
            if part := " ".join(words).lstrip("> ")[-_LONGEST_ROW:]:
                yield part


def _unwrapped(text: str) -> str:
    """The text inside a notebook, or any other JSON document."""
    if not re.match(r"\s*[{\[]", text):
        return text
    try:
        waiting = [json.loads(text, strict=False)]
    except RecursionError:
        raise Refused("is JSON that is nested more deeply than the limit") from None
    except ValueError:
        return text
    parts = []
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            # An output repeats its text in other media.
            waiting += [inner for key, inner in reversed(value.items()) if "/" not in key or key == "text/plain"]
        elif isinstance(value, list) and not all(isinstance(inner, str) for inner in value):
            waiting += reversed(value)
        elif isinstance(value, str | list):
            parts.append("".join(value))
    return "\n".join(parts)


def without_prefix(before_header: str) -> Callable[[str], str]:
    """What stands before a table's header may stand before its rows too, with other numbers: a log's prefix."""
    prefix = before_header.strip(" |")
    if not prefix or len(prefix) > _LONGEST_PREFIX:
        return lambda line: line
    pattern = re.compile(r"\d+".join(map(re.escape, re.split(r"\d+", prefix))))
    return lambda line: line[found.end() :].lstrip() if (found := pattern.match(line)) else line


def by_rank(lines: Sequence[str]) -> dict[str | None, Sequence[str]]:
    """Each process's lines without their label, if several printed tables. An unlabelled line goes with the last."""
    ranks: dict[str, list[str]] = defaultdict(list)
    rank = "0"
    for line in lines:
        if label := _RANK.match(line):
            rank, line = label[1], line[label.end() :]
        ranks[rank] += [line] if line else []
    # Line numbers look like labels, but never recur.
    printing = sum(
        len(own) >= _FEWEST_LINES_OF_A_RANK and any(map(_QUOTED_TABLE.search, own)) for own in ranks.values()
    )
    return {rank: ranks[rank] for rank in sorted(ranks, key=int)} if printing > 1 else {None: lines}
