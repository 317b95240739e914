"""The loop waits for its batches.

The rule uses the timed `data` phase, and points at the hottest line of the dataset, sampler or collate function. Some
wait is normal when batches load in the training process, so it takes a fifth of the time to be a finding.
"""

from collections.abc import Iterator

from ...analysis.ledger import Slice, state_share
from ..rule import Claim, Evidence, Rule, Turn


def _in_dataset(piece: Slice) -> bool:
    """Whether the user's code was called by the loader, rather than being the loop that calls it."""
    above = piece.stack[: piece.own_depth or 0]
    return any("torch/utils/data/" in frame.module or "fetch" in frame.module for frame in above)


def check(evidence: Evidence) -> Iterator[Claim]:
    run = evidence.run
    pieces = evidence.where(lambda piece: piece.span.phase == "data" and piece.span.scope == "step")
    own = [piece for piece in pieces if _in_dataset(piece)]
    workers = run.settings.get("loader.num_workers") or 0
    idle_cores = (
        run.settings.get("usable_cores", 1) - workers - (1 if run.on_accelerator else run.settings.get("threads", 1))
    )
    location = evidence.code.argument(run.origins.get("loader"), "num_workers")
    blocked = not workers and state_share(pieces, "blocked") > 0.5
    more_workers = f"raise num_workers (now {workers})" if idle_cores >= 1 or blocked else ""
    if workers:
        cause, remedy = f"The loader's {workers} worker(s) cannot keep up.", "Make each sample cheaper to load"
    elif evidence.share(own) >= evidence.share(pieces) / 2:
        location = evidence.own_line(own)
        cause = (
            f"Batches load in the training process, mostly in your code, which {'waits' if blocked else 'computes'}."
        )
        remedy = "Make this line cheaper, or do its work once and keep the result"
    else:
        cause = "Batches load in the training process, which fetches and collates samples one at a time."
        remedy = "If the data is in memory, index whole batches at once"
    yield Claim(
        "The loop waits for its input",
        cause,
        f"{remedy}; or {more_workers}." if more_workers else f"{remedy}.",
        location,
        pieces,
    )


RULE = Rule("slow-input", Turn.PHASE, check, least_share=0.2, sampled=False)
