"""Checkpoints are saved too often, or are too large.

Training stops while one is written. The rule uses the timed `checkpoint` phase, and needs at least two saves after
warm-up: a single save is no habit.
"""

from collections.abc import Iterator
from dataclasses import replace

from ...analysis.ledger import Slice, grouped
from ...model import Span
from ...model.units import counted, duration, size
from ..rule import Claim, Evidence, Rule, Turn

_SAVES = (
    "torch.save", "Trainer.save_checkpoint", "Fabric.save", "safetensors.save_file", "Accelerator.save_state",
    "Accelerator.save_model", "save_pretrained",
)  # fmt: skip
_BY_STEP = ("every_n_train_steps", "train_time_interval")


def _is_save(span: Span) -> bool:
    return span.name in _SAVES and span.phase == "checkpoint"


def _hook(piece: Slice) -> str | None:
    """The callback's hook that the save was made from."""
    return next((span.name for span in reversed(list(piece.span.path())) if span.name.startswith("[Callback]")), None)


def check(evidence: Evidence) -> Iterator[Claim]:
    saves = evidence.calls(_is_save)
    own_windows = [window for window in evidence.steady_windows if not window.borrowed]
    own_saves = replace(evidence, steady_windows=own_windows).calls(_is_save)
    if own_saves < 2:
        return
    run, steady = evidence.run, evidence.steady
    pieces = evidence.where(lambda piece: piece.span.phase == "checkpoint")
    location = evidence.own_line(pieces)
    fix = "Save less often, or leave out what does not change, such as frozen weights."
    if location is None and evidence.lightning:
        hook = next(iter(grouped(pieces, _hook)), "")
        name = str(run.settings.get("checkpoint.callback"))
        callback = evidence.code.only_call_of(name, *(_BY_STEP if hook.endswith("train_batch_end") else ()))
        location = evidence.code.argument(callback, *_BY_STEP, "every_n_epochs")
        location = location or evidence.trainer_argument("val_check_interval", "callbacks")
        habit = "It saves after every validation. " if hook.endswith("validation_end") else ""
        fix = f"{habit}Give ModelCheckpoint a longer every_n_train_steps, every_n_epochs or train_time_interval."
    bytes_saved = run.work.get("checkpoint_bytes")
    interval = steady.steps / saves
    yield Claim(
        f"A checkpoint is saved every {counted(interval, 'step') if interval >= 1.5 else 'step'}",
        f"{counted(own_saves, 'save')}{f' of {size(bytes_saved)}' if bytes_saved else ''} "
        f"took {duration(steady.phases['checkpoint'] / saves)} each.",
        fix,
        location,
        pieces,
        changes=(f"checkpoint_every_n_steps={evidence.rarer(pieces) * round(max(1.0, interval))}",),
    )


RULE = Rule("checkpointing", Turn.PHASE, check, least_share=0.1, sampled=False, stalls_device=True)
