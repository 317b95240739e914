"""Get the stacks of every process of a job that has stalled. py-spy reads those that cannot answer."""

import json
import os
import platform
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from ..errors import TorchwhyError
from ..probe import records
from ..probe.schema import Section, Work
from ..readers.recording.fields import Json
from ..readers.recording.partial import read_times
from . import spy
from .frames import Frames
from .pulses import Pulse, Pulses

# A recorded process looks for the question once a second.
_PATIENCE_S = 1.5
_POLL_S = 0.1
_MOST_SPIED_ON = 32


def inquire(folder: Path, pulses: Pulses, pause_s: float) -> Json | None:
    """Its `processes` and `sources`. None if the job is only unable to write."""
    try:
        answers = _answers(folder, pulses, pause_s + _PATIENCE_S)
    except OSError:
        return None
    sources = {path: text for answer in answers.values() for path, text in answer.pop("sources").items()}
    others = [*_unanswered(pulses, answers), *_children(answers)]
    for party in [one for one in others if one["state"] == "unread" and one["host"] == platform.node()][
        :_MOST_SPIED_ON
    ]:
        _spy_on(party, sources)
    if not answers and all(one["state"] == "read" and not one["has_an_owner"] for one in others):
        return None
    return {"processes": [*answers.values(), *others], "sources": sources}


def _answers(folder: Path, pulses: Pulses, patience_s: float) -> dict[tuple[str, int], Json]:
    question, deadline = os.urandom(8).hex(), time.monotonic() + patience_s
    answers: dict[tuple[str, int], Json] = {}
    try:
        (folder / records.QUESTION_FILE).write_text(question)
        while time.monotonic() < deadline:
            time.sleep(_POLL_S)
            pulses.update()
            for path in folder.glob(records.ANSWER_FILES):
                answer = json.loads(path.read_bytes())
                path.unlink()
                if answer.pop("question") == question:
                    answers[answer["host"], answer["pid"]] = answer
            unread = any(child["state"] == "unread" for child in _children(answers))
            if not unread and all(pulse.place in answers for pulse in pulses.trainers()):
                break
    finally:
        (folder / records.QUESTION_FILE).unlink(missing_ok=True)
    return answers


def _unanswered(pulses: Pulses, answers: dict[tuple[str, int], Json]) -> Iterator[Json]:
    """Of those that have ended, only ranks that no other process has taken the place of."""
    trainers = pulses.trainers()
    ranks = {answer.get("rank") for answer in answers.values()}
    rest = [pulse for pulse in pulses if pulse.place not in answers and (pulse in trainers or pulse.trains)]
    for pulse in sorted(rest, key=lambda one: (not one.is_alive, -one.header["started"])):
        party = _recorded(pulse)
        if pulse.is_alive or (party["rank"] is not None and party["rank"] not in ranks):
            ranks.add(party["rank"])
            yield party


def _recorded(pulse: Pulse) -> Json:
    party = {name: pulse.header.get(name) for name in ("pid", "host", "parent")}
    party.update(rank=None, steps=0, state="unread" if pulse.is_alive else "finished" if pulse.ended else "died")
    with suppress(TorchwhyError):
        process = read_times(pulse.path)
        is_a_rank = process.latest(Section.WORK, Work.WORLD_SIZE, 1) > 1
        party.update(rank=process.place[0] if is_a_rank else None, steps=process.steps)
        if process.failures:
            party["state"] = "died"
    return party


def _children(answers: dict[tuple[str, int], Json]) -> Iterator[Json]:
    for (host, parent), answer in answers.items():
        for child in answer.get("children", ()):
            if (host, child["pid"]) not in answers:
                state = "unread" if child["status"] is None else "died"
                yield {**child, "steps": None, "host": host, "parent": parent, "state": state}


def _spy_on(party: Json, sources: dict[str, str]) -> None:
    with suppress(psutil.Error, TorchwhyError):
        process = psutil.Process(party["pid"])
        if process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
            party["state"] = "stopped"
        else:
            frames = Frames(process)
            party.update(spy.threads_of(process.pid, frames), state="read")
            sources.update(frames.sources)
