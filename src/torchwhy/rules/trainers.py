"""Put a finding in the terms of Hugging Face's Trainer, of Accelerate or of Fabric."""

import re
from dataclasses import replace

from ..analysis.code import Code
from ..model import Finding, Location, Run

# What `prove` changes in Lightning's Trainer, or in calls that these frameworks do not make.
_NOT_APPLICABLE = (
    "checkpoint_every_n_steps=", "log_every_n_steps=", "drop_callback=", "val_check_interval=",
    "check_val_every_n_epoch=",
)  # fmt: skip
_LOADER_OPTION = re.compile(r"\b(num_workers|persistent_workers|pin_memory|prefetch_factor)\b")
_ABOUT_THE_LOADER = ("slow-input", "worker-overhead", "worker-restart")
# Cause: the arguments that may be to blame, and the fix.
_TRAINER_FIXES = {
    "progress-bar": (("disable_tqdm",), "Pass disable_tqdm=True to TrainingArguments."),
    "slow-precision": (("bf16", "fp16"), "Leave bf16 and fp16 off in TrainingArguments."),
    "cache-clearing": (("torch_empty_cache_steps",), "Leave torch_empty_cache_steps unset: torch reuses its cache."),
    "deterministic-mode": (("full_determinism",), "Turn full_determinism off, unless runs have to repeat bit for bit."),
    "unused-accelerator": (("use_cpu",), "Leave use_cpu off in TrainingArguments."),
    "unused-parameter-search": (
        ("ddp_find_unused_parameters",),
        "Pass ddp_find_unused_parameters=False to TrainingArguments, if every parameter gets a gradient.",
    ),
}
# These have other sources than the Trainer's arguments, so the argument has to be on.
_ONLY_IF_SET = ("slow-precision", "cache-clearing", "deterministic-mode", "unused-accelerator")
# Framework and cause: the fix.
_LOOP_FIXES = {
    ("accelerate", "checkpointing"): "Call save_state less often; save_model writes the weights alone.",
    ("accelerate", "unused-accelerator"): "Leave cpu=True out of Accelerator(), and pass the model through prepare().",
    ("accelerate", "accumulation-sync"): "Run each batch inside `with accelerator.accumulate(model):`.",
    ("fabric", "checkpointing"): "Call fabric.save less often, or pass filter= to leave out frozen weights.",
    ("fabric", "unused-accelerator"): 'Pass accelerator="gpu" to Fabric().',
    ("fabric", "accumulation-sync"): "Run the batches between updates inside `with fabric.no_backward_sync(model):`.",
}
_SAVES = {"accelerate": "Accelerator.save_state", "fabric": "Fabric.save"}


def in_framework_terms(finding: Finding, run: Run) -> Finding:
    """The finding with the line and the fix that this run's framework has. Any other comes back as it is."""
    framework = run.work.get("framework")
    if framework not in ("transformers", "accelerate", "fabric") or "build of torch" in finding.fix:
        return finding
    if framework == "transformers":
        changes = tuple(change for change in finding.changes if not change.startswith(_NOT_APPLICABLE))
        return _for_trainer(replace(finding, changes=changes), run)
    if finding.cause == "checkpointing":
        if not any(span.name == _SAVES[framework] for window in run.windows for span in window.spans):
            return finding
        finding = replace(finding, changes=())
    if "FSDP" in finding.fix:  # That advice has a caveat, which holds in any framework.
        return finding
    return replace(finding, fix=_LOOP_FIXES.get((framework, finding.cause), finding.fix))


def _for_trainer(finding: Finding, run: Run) -> Finding:
    code, cause = Code(run.code), finding.cause
    # A rule that finds no line of the user's inside the Trainer names none, or the one that calls it.
    own_line = finding.location is not None and not _calls_trainer(finding.location, run)
    if cause in _ABOUT_THE_LOADER and (not own_line or _trainer_made_loader(run)):
        fix = _LOADER_OPTION.sub(r"dataloader_\1", finding.fix)
        fix = fix.replace("to the DataLoader, and make the loader once", "to TrainingArguments")
        location = finding.location if own_line else _argument(code, run, "dataloader_num_workers")
        return replace(finding, fix=fix, location=location)
    if cause == "frequent-validation":
        return _rarer(finding, run, code, "eval", ", or evaluate on a part of the set")
    if own_line:
        return finding
    if cause == "checkpointing":
        alone = "; or pass save_only_model=True, if you will not resume from them"
        return _rarer(finding, run, code, "save", "" if _setting(run, "save_only_model") else alone)
    if cause == "logging":
        return _rarer(finding, run, code, "logging", ", or name fewer loggers in report_to")
    if cause in _TRAINER_FIXES:
        names, fix = _TRAINER_FIXES[cause]
        if cause not in _ONLY_IF_SET or any(_setting(run, name) for name in names):
            return replace(finding, fix=fix, location=_argument(code, run, *names))
    return finding


def _rarer(finding: Finding, run: Run, code: Code, what: str, otherwise: str) -> Finding:
    """Saving, evaluation and logging each have a strategy, and an interval in updates."""
    strategy, steps = _setting(run, f"{what}_strategy"), _setting(run, f"{what}_steps")
    if strategy == "steps":
        batches = _setting(run, "gradient_accumulation_steps")
        unit = "" if batches in (None, 1) else f", counting updates of {batches} batches"
        fix, names = f"Raise {what}_steps (now {steps}{unit})", [f"{what}_steps", f"{what}_strategy"]
        if what == "eval" and steps == _setting(run, "logging_steps"):  # Which is its default.
            names.insert(1, "logging_steps")
    elif strategy in ("epoch", "best"):
        fix, names = f'Use {what}_strategy="steps" with a long {what}_steps', [f"{what}_strategy"]
    else:  # The script or a callback does it, and not the Trainer's schedule.
        return finding
    return replace(finding, fix=f"{fix} in TrainingArguments{otherwise}.", location=_argument(code, run, *names))


def _setting(run: Run, name: str) -> object:
    return run.settings.get(f"args.{name}")


def _calls_trainer(location: Location, run: Run) -> bool:
    call = run.origins.get("fit")
    return call is not None and (call.file, call.line) == (location.file, location.line)


def _trainer_made_loader(run: Run) -> bool:
    return "loader" not in run.origins or _calls_trainer(run.origins["loader"], run)


def _argument(code: Code, run: Run, *names: str) -> Location | None:
    made = run.origins.get("training_args") or code.only_call_of("TrainingArguments")
    return code.argument(made or code.only_call_of("Seq2SeqTrainingArguments") or run.origins.get("fit"), *names)
