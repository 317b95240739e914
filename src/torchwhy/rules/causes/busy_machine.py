"""Other programs have the cores.

The training thread must have been ready to run, with no core, for a quarter of the time, apart from what a CPU quota
held it back. The CPUs that it may use must have been 80% busy, and 30% of their time must have gone to other processes
than the job's ranks, its other processes that use torch, and the workers that `multiprocessing` started for them. Any
other program that the script starts counts as another. With less evidence, as in a child of `multiprocessing`, there is
only a warning. The wait stretches every part of a step, so this finding takes no time from the others, and comes last.
It is no finding where a GPU limits the step.
"""

from ...analysis.cores import load
from ...analysis.trend import share_waiting_for_core
from ...model.fix import Advice
from ...model.units import percent
from ..rule import Claim, Claims, Evidence, Rule, Turn

_KEPT_WAITING = 0.25
_FULL = 0.8
_TAKEN = 0.3
_TITLE = "Other programs have the cores"
_FIX = Advice("See what else is running, as with top. Stop it, or train on cores that it does not use.")


def check(evidence: Evidence) -> Claims:
    waiting, used = share_waiting_for_core(evidence.steady_windows), load(evidence.run, evidence.steady_windows)
    if used is None or waiting - used.throttled < _KEPT_WAITING or evidence.run.limited_by == "device":
        return
    if used.busy >= _FULL * used.cpus and used.others >= _TAKEN * used.cpus:
        text = (
            f"The {evidence.run.whose} thread waited for a core {percent(waiting)} of the time. Other processes took "
            f"at least {percent(used.others / used.cpus)} of the time of the CPUs that it may use."
        )
        yield Claim(_TITLE, text, _FIX, None, evidence.slices, part=0.0, unpriced=True)


RULE = Rule("busy-machine", Turn.SUSPICION, check, crowds_cores=True)
