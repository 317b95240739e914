"""A loader's workers cost more than they save.

Each batch has to be sent from one process to another, a tensor at a time. The rule compares the loop's timed wait for
a batch with the time that a worker was sampled making one. The cost is the difference.
"""

from ...analysis.ledger import loading
from ...model.fix import SetOption
from ...model.units import duration
from ...probe.schema import Phase, Scope, Setting
from ..rule import Claim, Claims, Evidence, Rule, Turn

_FEWEST_WORKER_SAMPLES = 30
_TITLE = "The loader's workers cost more than they save"
_FIX = SetOption.provable("num_workers", 0, "Set $name=$value, or send each batch as a few large tensors.")


def check(evidence: Evidence) -> Claims:
    run = evidence.run
    if sum(sample.hits for sample in run.worker_samples) < _FEWEST_WORKER_SAMPLES:
        return
    pieces = evidence.where(lambda piece: piece.span.phase == Phase.DATA and piece.span.scope == Scope.STEP)
    wait_s = evidence.step_s(pieces)
    busy_workers = loading(run)[1] * run.settings.get(Setting.LOADER_NUM_WORKERS, 0)
    load_s = busy_workers * evidence.steady.seconds / evidence.steady.steps
    if load_s < wait_s / 2:
        text = f"Receiving a batch takes {duration(wait_s)}, while making one takes about {duration(load_s)}."
        line = evidence.framework.loader_line()
        # Each worker has a random stream of its own.
        yield Claim(_TITLE, text, _FIX, line, pieces, part=1 - load_s / wait_s, changes_results=True)


RULE = Rule("worker-overhead", Turn.PATTERN, check, least_share=0.15, sampled=False, crowds_cores=True)
