"""What changed in the settings, and which phases each could have slowed."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from ..model import Change, Run
from ..probe.schema import Family, Setting, Work

_MODEL = ("forward", "backward")
_ARITHMETIC = (*_MODEL, "optimizer")
_ANYWHERE = None
# The phases that a setting acts on, and the device on which it does.
_EFFECTS: dict[str, tuple[tuple[str, ...], str | None]] = {
    Setting.ANOMALY_DETECTION: (_MODEL, _ANYWHERE),
    Setting.CUDNN_BENCHMARK: (_MODEL, "cuda"),
    Setting.CUDNN_ENABLED: (_MODEL, "cuda"),
    Setting.CUDNN_DETERMINISTIC: (_MODEL, "cuda"),
    Setting.CUDNN_ALLOW_TF32: (_MODEL, "cuda"),
    Setting.DETERMINISTIC_ALGORITHMS: (_MODEL, "cuda"),
    Setting.MATMUL_PRECISION: (_MODEL, "cuda"),
    Setting.CUDA_LAUNCH_BLOCKING: (_ARITHMETIC, "cuda"),
    Setting.MKLDNN_ENABLED: (_MODEL, "cpu"),
    Setting.THREADS: (_ARITHMETIC, "cpu"),
    Setting.USABLE_CORES: ((*_ARITHMETIC, "data"), _ANYWHERE),
    Setting.LOADER_NUM_WORKERS: (("data",), _ANYWHERE),
    Setting.LOADER_PREFETCH_FACTOR: (("data",), _ANYWHERE),
    Setting.LOADER_PIN_MEMORY: (("data", "transfer"), "cuda"),
    Setting.TRAINER_LOG_EVERY_N_STEPS: (("logging",), _ANYWHERE),
    Setting.TRAINER_LOGGERS: (("logging",), _ANYWHERE),
    Setting.TRAINER_CALLBACKS: (("callbacks",), _ANYWHERE),
    Setting.TRAINER_GRADIENT_CLIP_VAL: (("optimizer",), _ANYWHERE),
    Setting.CHECKPOINT_EVERY_N_TRAIN_STEPS: (("checkpoint",), _ANYWHERE),
}
_CORE_VERSIONS = (
    Setting.TORCH_VERSION,
    Setting.LIGHTNING_VERSION,
    Setting.PYTORCH_LIGHTNING_VERSION,
    Setting.PYTHON_VERSION,
)
# Not the work in a step, but a difference that people need to see.
_FROM_WORK = (Work.FRAMEWORK, Work.DATASET_LENGTH)


def phases_it_can_slow(name: str, run: Run) -> tuple[str, ...]:
    phases, device = _EFFECTS.get(name, ((), _ANYWHERE))
    return phases if device in (_ANYWHERE, run.work.get(Work.DEVICE)) else ()


def changes(base: Run, new: Run) -> list[Change]:
    before, after = _values(base), _values(new)
    # An unset variable is known to be unset. Any other absent setting is one that this side could not record.
    recorded = bool(base.command and new.command)
    in_both = before.keys() & after.keys()
    names = [name for name in {**before, **after} if name in in_both or (recorded and name.startswith(Family.ENV))]
    compared = [Change(name, before.get(name), after.get(name)) for name in names]
    return list(filter(_is_a_difference, compared))


def _is_a_difference(change: Change) -> bool:
    """Releases that were inferred from a table are ranges, which differ only if they do not overlap."""
    if change.name == Setting.TRAINER_GRADIENT_CLIP_VAL and not (change.base or change.new):
        return False  # Lightning 1.5 changed "off" from 0 to None.
    if change.name != Setting.LIGHTNING_RELEASE or change.base == change.new:
        return bool(change.base != change.new)
    (first, last), (other_first, other_last) = _releases(str(change.base)), _releases(str(change.new))
    return last < other_first or other_last < first


def _releases(text: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The bounds of `1.6.2`, `1.6`, `1.6 to 1.9` or `1.6 or later`."""
    named = [tuple(map(float, version.split("."))) for version in re.findall(r"\d+(?:\.\d+)+", text)] or [()]
    return named[0], (math.inf,) if text.endswith("or later") else (*named[-1], math.inf)


def _values(run: Run) -> dict[str, Any]:
    return {**run.settings, **{name: run.work[name] for name in _FROM_WORK if name in run.work}}


def by_relevance(found: Collection[Change], growth: Mapping[str, float], slower: Run) -> list[Change]:
    def rank(change: Change) -> tuple[bool, float, bool, bool, str]:
        could_explain = sum(growth.get(phase, 0.0) for phase in phases_it_can_slow(change.name, slower))
        is_minor = change.name not in (Setting.LIGHTNING_RELEASE, *_CORE_VERSIONS, *_FROM_WORK, *_EFFECTS)
        is_minor_version = is_minor and change.name.startswith(Family.VERSION)
        return not change.blamed, -max(0.0, could_explain), is_minor, is_minor_version, change.name

    return sorted(found, key=rank)
