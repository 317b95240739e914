"""Take home folders, and user and host names, out of text that is meant for strangers."""

import getpass
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..model import PHASES, Run

_HOME = re.compile(
    r"(?:(?<![\w.~-])(?:/[\w.-]+){0,3}?/(?:homes?\d*|Users)/|\b[A-Za-z]:[\\/]+Users[\\/]+)([\w.@-]+)"
    r"|(?<![\w.~-])/root\b"
)
# Not any two letters: `x@layer.wq` is a product of matrices.
_DOMAINS = "com|org|net|edu|gov|io|ai|local|internal|uk|de|fr|cn|jp|ca|ch|nl|in|ru|kr|it|es|se|au|br|il|pl|eu|sg|hk|tw"
_ADDRESSES = re.compile(
    r"(?<=://)[^/\s\"']+"  # A URL's host.
    rf"|(?<![\w.+-])[\w.+-]+@(?!self\.)(?:[\w-]+(?:\.[\w-]+)*\.(?:{_DOMAINS})\b(?!\()|[\w.-]+(?=:[/~]))"
    r"|(?<![\w.-])[\w-]+(?:\.[\w-]+)+\.(?:corp|internal|lan)\b(?![.(])"
    r"|(?<![\w.])(?:10\.\d{1,3}|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d{1,3}\.\d{1,3}\b"
    r"|(?<![\w.-])[\w.-]+(?=_\d+\.\d+\.pt\.trace\.json)"  # torch.profiler names a trace after its host.
)
_HOST_OPTION = re.compile(r"((?:master[-_]addr|rdzv[-_]endpoint|--[\w.-]{0,40}host(?:name)?)[= ])[\w.-]+", re.I)
# Such a name is also a word of the report, or of anyone's code.
_ORDINARY = {*PHASES, "admin", "ubuntu", "runner", "python", "torch", "pytorch", "train", "model"}
_ORDINARY |= {"lightning", "trainer"}
_SHORTEST_DISTINCT = 5


class Scrubber:
    """Names are those of this machine, and those that the runs' paths and ranks give away."""

    def __init__(self, runs: Iterable[Run]) -> None:
        users, hosts = set(), {socket.gethostname()}
        self._home = None
        with suppress(OSError, KeyError, ImportError, RuntimeError):  # A container's user may have no name or home.
            users.add(getpass.getuser())
            if len(Path.home().parts) > 1:
                self._home = re.compile(rf"(?<![\w.~-]){re.escape(str(Path.home()))}(?![\w.-])")
        for run in runs:
            users.update(found[1] for text in _paths(run) for found in _HOME.finditer(text) if found[1])
            hosts.update((run.host, *(rank.host for rank in run.ranks)))
            hosts.update(party.host for stall in run.stalls for party in stall.parties)
        hosts |= {host.partition(".")[0] for host in hosts if not host[:1].isdigit()}
        names = {**dict.fromkeys(hosts, "HOST"), **dict.fromkeys(users, "USER")}
        self._names = [(_pattern(name), names[name]) for name in sorted(filter(None, names), key=len, reverse=True)]

    def __call__(self, text: str) -> str:
        text = _HOME.sub("~", self._home.sub("~", text) if self._home else text)
        text = _HOST_OPTION.sub(r"\1HOST", _ADDRESSES.sub("HOST", text))
        for pattern, stand_in in self._names:
            text = pattern.sub(stand_in, text)
        return text


def _paths(run: Run) -> Iterator[str]:
    yield from (run.source, run.directory or "", *run.command, *run.code)
    yield from (row.name for row in run.rows if row.kind == "function")
    yield from (value for value in run.settings.values() if isinstance(value, str))


def _pattern(name: str) -> re.Pattern[str]:
    word = re.escape(name)
    if len(name) >= _SHORTEST_DISTINCT and name.lower() not in _ORDINARY:
        return re.compile(rf"(?<![^\W_]){word}(?![^\W_])", re.IGNORECASE)
    return re.compile(rf"(?<=[/\\=\"']){word}(?![\w.(])|(?<=\d on ){word}\b|(?<=\(on ){word}\b")
