"""Undo what terminals, logs, notebooks and web pages do to text.

Every run of white space becomes one space, since web pages do that anyway: each table then has a single form to parse.
"""

import html
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from .. import limits
from ..limits import MB, Refused
from .escapes import without_codes
from .log_records import printed_lines, without_margin
from .skimming import skimmed
from .wrapping import rejoined

# No table's line is longer. Of a longer one only the end is kept, where a title may follow a progress bar.
_LONGEST_ROW = 4000
_LONGEST_PREFIX = 300
_END_OF_BAR = re.compile(r"(?:it/s|s/it)(?:,[^\]\n]{0,300})?\]")
_ENTITY = re.compile(r"&(?:nbsp|lt|gt|amp|quot|#\d{1,5}|#x[0-9a-fA-F]{1,4});")
_MARKUP = re.compile(r"`+|\*\*|\\(?=[_\[\]*#|<>])|</?(?:pre|code|b|strong|p|tr|t[dh]|details|summary)>")
_BREAK = re.compile(r"<br ?/?>|</tr>")
_WORDS_OF_HEADER = re.compile(r"Mean duration|Self CPU|tottime")
# As srun, torchrun and mpirun label the output of each process.
_RANK = re.compile(r"(?:\[(?:rank|default|\d+,))?(\d{1,6})(?:: |:$|\](?:<std(?:out|err)>)?: ?)")
# As docker compose and kubectl label that of each container.
_CONTAINER = re.compile(r"[a-z][\w.-]{0,80}[-_]\d{1,4} \|(?: |$)|\[pod/[\w./-]{1,300}\](?: |$)")
_FEWEST_LINES_OF_A_RANK = 3
_END_OF_LINE = re.compile(r"\r{0,9}\n|[\r\x85\u2028]")


def clean_lines(text: str) -> Iterator[str]:
    """The lines that are not blank."""
    lines = _END_OF_LINE.split(skimmed(_out_of_json(text)))
    if max(map(len, lines)) > limits.LINE_LENGTH:
        raise Refused(f"has a line of over {limits.LINE_LENGTH / MB:g} million characters, which is the limit")
    lines = [part for line in printed_lines(lines) for part in _unquoted(line)]
    for line in filter(None, rejoined(without_margin(lines), _tidy)):
        for part in _END_OF_BAR.sub("\n", _BREAK.sub("\n", without_codes(line))).split("\n"):
            if part := _tidy(part):
                yield part


def _unquoted(line: str) -> list[str]:
    """The lines in a string's repr."""
    if "\\n" in line and _WORDS_OF_HEADER.search(line):
        return line.replace("\\t", " ").replace("\\r", "\\n").split("\\n")
    return [line]


def _tidy(line: str) -> str:
    line = without_codes(line).replace("</td>", "|").replace("</th>", "|")
    line = _MARKUP.sub("", _ENTITY.sub(lambda entity: html.unescape(entity[0]), line))
    # A replacement character is most often a non-breaking space in a Windows code page.
    return " ".join(line.replace("\ufffd", " ").replace("│", "|").split()).lstrip("> ")[-_LONGEST_ROW:]


def _out_of_json(text: str) -> str:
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


def by_process(lines: Sequence[str]) -> list[tuple[str | None, Sequence[str]]]:
    """Each process's rank, if known, and its lines without their label. An unlabelled line goes with the last."""
    # A row such as `optimizer_step_and_closure_0 |` looks like a label too, but not one that a header has.
    labelled = any(_CONTAINER.match(line) and _WORDS_OF_HEADER.search(line) for line in lines)
    containers = _by_label(lines, _CONTAINER, 0) if labelled else {"": lines}
    return [process for own in containers.values() for process in _by_rank(own)]


def _by_rank(lines: Sequence[str]) -> list[tuple[str | None, Sequence[str]]]:
    ranks = _by_label(lines, _RANK, 1, unlabelled="0")
    # Line numbers look like labels, but never recur.
    recurring = [own for own in ranks.values() if len(own) >= _FEWEST_LINES_OF_A_RANK]
    with_table = [own for own in recurring if any(map(_WORDS_OF_HEADER.search, own))]
    return [(rank, ranks[rank]) for rank in sorted(ranks, key=int)] if len(with_table) > 1 else [(None, lines)]


def _by_label(lines: Sequence[str], pattern: re.Pattern[str], group: int, unlabelled: str = "") -> dict[str, list[str]]:
    labelled: dict[str, list[str]] = defaultdict(list)
    label = unlabelled
    for line in lines:
        if found := pattern.match(line):
            label, line = found[group].strip(), line[found.end() :]
        labelled[label] += [line] if line else []
    return labelled
