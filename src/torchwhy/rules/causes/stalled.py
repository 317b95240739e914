"""No step has ended for a long time.

The job has stalled if none of its processes has made progress for `--stall-after`. The finding names, in this order: a
rank that has ended or did not come to a collective; a worker that is stuck; a child process that died; or the line at
which the training thread stands. It comes first, also if the job went on or was killed. Of several stalls it is the one
that did not end, or else the longest.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...analysis.stalls import Waiter, fate, trainers, waiters, who
from ...model import Location, Run
from ...model.code import Code
from ...model.fix import Advice
from ...model.stall import Party, Stall
from ...model.units import counted, duration, sentence
from ...probe.schema import Awaited
from ..rule import Alarm, Alarms, Rule, Turn

_SAME_BATCHES = (
    "Give every rank the same number of batches, as DistributedSampler does, or put the loop in `with model.join():`."
)
_SAME_CALLS = "Have every rank make the same collective calls, in the same order."
_READ_IT = "Install py-spy, and run `torchwhy attach {pid}` on {host} to see its line."


class _Culprit(NamedTuple):
    title: str
    text: str
    fix: str
    location: Location | None


def alarm(run: Run, code: Code) -> Alarms:
    stall = run.worst_stall
    if stall is None or not (training := trainers(stall)):
        return
    culprit = _among_ranks(stall, training, code) or _in_process(stall, _first(training), code)
    when = "" if run.attached or not stall.is_exact else "before its first step"
    if stall.steps:
        when = f"{'after' if stall.is_exact else 'soon after'} step {stall.steps:,}"
    went_on = f", and then went on{f' ({len(run.stalls)} stalls in all)' if run.stalls[1:] else ''}"
    how_long = f"at least {duration(stall.seconds)}"
    text = " ".join(filter(None, ["The job stood still", when, f"for {how_long}"])) + went_on * stall.went_on
    yield Alarm(f"Stalled: {culprit.title}", f"{text}. {culprit.text}".strip(), Advice(culprit.fix), culprit.location)


def _main(party: Party) -> Waiter | None:
    return next((one for one in waiters(party) if one.thread.main), None)


def _first(parties: Sequence[Party]) -> Party:
    """One that has not simply finished."""
    return min(parties, key=lambda party: party.state == "finished")


def _among_ranks(stall: Stall, training: Sequence[Party], code: Code) -> _Culprit | None:
    mains = filter(None, map(_main, training))
    waiting = [one for one in mains if one.waits_for in (Awaited.RANKS, Awaited.DEVICE)]
    if len(training) < 2 or not waiting:
        return None
    absent = [party for party in training if all(one.party is not party for one in waiting)]
    if not absent:
        return _in_different_calls(stall, waiting, code)
    first, others = absent[0], who(stall, [one.party for one in waiting])
    alike = [party for party in absent if party.state == first.state]
    title = f"{who(stall, alike)} did not come to a collective"
    text = sentence(f"{others} {'is' if len(waiting) == 1 else 'are'} {waiting[0].doing()}")
    if first.state in ("finished", "died"):
        fewer = first.state == "finished" and (first.steps or 0) < stall.steps
        fix = _SAME_BATCHES if fewer else _SAME_CALLS if first.state == "finished" else "Look in that rank's log."
        text += f" {sentence(f'{who(stall, [first])} {fate(first)}')}"
        return _Culprit(title, text, fix, waiting[0].location(code))
    inner = _in_process(stall, first, code)
    return _Culprit(title, f"{text} {sentence(inner.title)} {inner.text}".strip(), inner.fix, inner.location)


def _in_different_calls(stall: Stall, waiting: Sequence[Waiter], code: Code) -> _Culprit:
    def call(one: Waiter) -> tuple[object, ...]:
        return one.doing(), *((frame.module, frame.line) for frame in one.own_frames)

    def steps(one: Waiter) -> int:
        return one.party.steps or 0

    def after(one: Waiter) -> str:
        return f"after {counted(steps(one), 'step')}, " if one.party.answered else ""

    counts = Counter(map(call, waiting))
    odd = min(waiting, key=lambda one: (steps(one), counts[call(one)]))
    alike = [one for one in waiting if (call(one), steps(one)) == (call(odd), steps(odd))]
    if len(alike) == len(waiting):
        text = "No rank that is recorded here is missing from it."
        fix = "Look at the network, and at any ranks on other hosts. With NCCL, set NCCL_DEBUG=INFO."
        return _Culprit(f"every rank is {odd.doing()}", text, fix, odd.location(code))
    other = max((one for one in waiting if one not in alike), key=steps)
    others = [one.party for one in waiting if call(one) == call(other) and one not in alike]
    late = who(stall, [one.party for one in alike])
    text = " ".join(
        sentence(f"{after(one)}{names} {'is' if len(same) == 1 else 'are'} {one.doing()}")
        for one, names, same in ((odd, late, alike), (other, who(stall, others), others))
    )
    # With as many steps, there is no telling which is at fault unless most agree.
    is_plain = steps(odd) < steps(other) or len(alike) < len(others)
    title = f"{late} did not come to the same collective" if is_plain else "the ranks wait in different collectives"
    fix = f"{_SAME_BATCHES} {_SAME_CALLS}" if steps(odd) < steps(other) else _SAME_CALLS
    return _Culprit(title, text, fix, odd.location(code))


def _in_process(stall: Stall, party: Party, code: Code) -> _Culprit:
    main, name = _main(party), who(stall, [party])
    if main is None:
        return _unread(name, party)
    at = main.location(code)
    children = [one for one in stall.parties if (one.parent, one.host) == (party.pid, party.host)]
    waiting = sentence(f"{name} is {main.doing()}")
    if main.waits_for == Awaited.WORKERS and (stuck := _stuck_worker(stall, children, code)):
        return stuck._replace(text=f"{waiting} {stuck.text}".strip())
    # One that has ended well, such as a saver, is to blame only if the loop waits on a queue or pipe of theirs.
    on_a_pipe = main.stack[-1].module.startswith(("multiprocessing/", "selectors.py")) if main.stack else False
    lost = [one for one in children if one.state == "died" and (one.status != 0 or on_a_pipe)]
    if lost and main.waits_for in (Awaited.WORKERS, Awaited.OTHERS):
        worst = max(lost, key=lambda one: bool(one.status))
        fix = "Find out why it ended, and wait with a timeout so that the job fails instead."
        return _Culprit(f"{who(stall, [worst])} {fate(worst)}", waiting, fix, at)
    name = "the training thread" if party.rank is None else name
    threads = [one for one in waiters(party) if not one.thread.main and one.own_frames]
    by_line = {(one.own_frames[0].file, one.own_frames[0].line): one for one in threads}
    text = " ".join(_other_thread(one) for one in list(by_line.values())[:2])
    if party.holds_gil or party.busy:
        fix = "If this is only slow, raise --stall-after. If not, look for a loop that cannot end."
    elif threads:
        fix = "See whether these threads wait for each other, as for two locks that are taken in opposite orders."
    else:
        fix = "Find out what this line waits for, such as a lock, a file, a pipe or a server, and give it a timeout."
    return _Culprit(f"{name} is {main.doing()}", text, fix, at)


def _other_thread(one: Waiter) -> str:
    frame = one.own_frames[0]
    return f"Thread {one.thread.name} is at {frame.module.rpartition('/')[2]}:{frame.line}."


def _stuck_worker(stall: Stall, children: Sequence[Party], code: Code) -> _Culprit | None:
    mains = [one for one in map(_main, children) if one and one.is_worker]
    if stuck := [one for one in mains if not one.is_idle_worker]:
        alike = [one.party for one in stuck if one.stack == stuck[0].stack]
        inside = f"It is in {stuck[0].callee}." if stuck[0].callee else ""
        fix = "See why this line does not return for some sample. DataLoader(timeout=...) turns the hang into an error."
        kind = "the loader's worker " if alike[0].worker is None else ""
        title = f"{kind}{who(stall, alike)} {'is' if len(alike) == 1 else 'are'} stuck"
        return _Culprit(title, inside, fix, stuck[0].location(code))
    silent = [child for child in children if child.state in ("unread", "stopped")]
    return _unread(who(stall, silent[:1]), silent[0]) if silent else None


def _unread(name: str, party: Party) -> _Culprit:
    if party.state == "stopped":
        return _Culprit(f"{name} is {fate(party)}", "", f"Let it go on, as with `kill -CONT {party.pid}`.", None)
    text = "No Python runs in it, as when native code holds the GIL, so its line is not known."
    return _Culprit(f"{name} does not answer", text, _READ_IT.format(pid=party.pid, host=party.host), None)


RULE = Rule("stalled", Turn.STALL, alarm=alarm)
