"""The loop waits for its batches.

The rule uses the timed `data` phase, and points at the hottest line of the dataset, sampler or collate function, inside
a worker too. Some wait is normal, and one of under 2 ms a step has to be 40% of the time. More workers are advised only
where a batch takes longer to make than to send, and cores are idle or loading waits rather than computes. On a
GPU it counts only the part of the wait in which the GPU has nothing left to do.
"""

from collections.abc import Iterator

from ...analysis.ledger import Slice, seconds, state_share
from ...model.units import counted, duration
from ..rule import Claim, Evidence, Rule, Turn

_SHORT_WAIT_S = 0.002
_SHARE_FOR_A_SHORT_WAIT = 0.4
_WORTH_A_WORKER_S = 0.005


def _in_dataset(piece: Slice) -> bool:
    """Whether the user's code was called by the loader, rather than being the loop that calls it."""
    above = piece.stack[: piece.own_depth or 0]
    return any("torch/utils/data/" in frame.module or "fetch" in frame.module for frame in above)


def check(evidence: Evidence) -> Iterator[Claim]:
    run = evidence.run
    pieces = evidence.where(lambda piece: piece.span.phase == "data")
    wait_s = evidence.step_s(pieces)
    if wait_s < _SHORT_WAIT_S and evidence.share(pieces) < _SHARE_FOR_A_SHORT_WAIT:
        return
    own = [piece for piece in pieces if _in_dataset(piece)]
    loading = [piece for piece in pieces if piece.passes_through("torch/utils/data/_utils/fetch.py")] or own
    workers = run.settings.get("loader.num_workers", 0)
    idle_cores = (
        run.settings.get("usable_cores", 1) - workers - (1 if run.on_accelerator else run.settings.get("threads", 1))
    )
    waits = state_share(loading, "blocked") > 0.5
    place = f"in {counted(workers, 'worker')}" if workers else "in the training process"
    location = evidence.loader_workers()
    if own and seconds(own) >= seconds(piece for piece in pieces if piece.stack) / 2:
        location = evidence.own_line(own)
        cause = f"Batches load {place}, mostly in your code, which {'waits' if waits else 'computes'}."
        remedy = "Make this line cheaper, or do its work once and keep the result"
    elif workers and not loading:
        cause, remedy = f"Batches load {place}, and do not arrive in time.", "Make each sample cheaper to load"
    else:
        cause = f"Batches load {place}, where samples are fetched and collated one at a time."
        remedy = "If the data is in memory, index whole batches at once"
    if run.device_phases:
        host_s = evidence.steady.phases["data"] / evidence.steady.steps
        cause += f" The host waits {duration(host_s)} a step, and the GPU is idle for {duration(wait_s)} of that."
    changes: tuple[str, ...] = ()
    if wait_s >= _WORTH_A_WORKER_S and (idle_cores >= 1 or waits):
        remedy += f"; or raise num_workers (now {workers})"
        more = max(4, 2 * workers) if waits else workers + min(int(idle_cores), max(4, workers))
        changes = (f"num_workers={more}",)
    yield Claim("The loop waits for its input", cause, f"{remedy}.", location, pieces, changes=changes)


RULE = Rule("slow-input", Turn.PHASE, check, least_share=0.2, sampled=False)
