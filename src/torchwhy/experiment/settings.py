"""The settings that `prove` can change from outside. probe/rerun/settings.py applies the same ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal

from ..errors import TorchwhyError
from ..frameworks import framework_of
from ..model import Finding, Location, Run
from ..model.code import Code
from ..model.fix import Advice, Option, SetOption
from ..probe import schema

_TRUTH = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}


@dataclass(frozen=True)
class Values:
    description: str
    parse: Callable[[str], Any]
    """Gives None, or raises ValueError, for what is not one of them."""
    check: Callable[[Any, Run], None] | None = None
    """Raises for a value that this run has no use for."""


def _at_least(least: int) -> Values:
    return Values(f"a whole number from {least}", lambda text: int(text) if least <= int(text) < 2**31 else None)


def _only(value: bool) -> Values:
    return Values(f"only {value}", lambda text: value if _TRUTH.get(text.lower()) is value else None)


def _batches_or_share(text: str) -> float | None:
    if text.isdigit():
        return int(text)
    return float(text) if 0 <= float(text) <= 1 else None


def _check_callback(name: str, run: Run) -> None:
    callbacks = run.settings.get(schema.Setting.TRAINER_CALLBACKS, [name])
    if name not in callbacks:
        raise TorchwhyError(f"The run has no callback called {name}: it has {', '.join(callbacks) or 'none'}.")


_FLAG = Values("True or False", lambda text: _TRUTH.get(text.lower()))
_PRECISION = Values("highest, high or medium", {name: name for name in ("highest", "high", "medium")}.get)
_BATCHES = Values("a number of batches, or a share such as 0.5", _batches_or_share)
_CALLBACK = Values("a callback's class name", lambda text: text if text.isidentifier() else None, _check_callback)
_LOADERS = "Pass {name}={value} to each DataLoader."


@dataclass(frozen=True)
class Setting:
    name: str
    values: Values
    edit: str | None
    """For a plain loop; None where only Lightning's Trainer has the setting. `frameworks` has each trainer's words."""
    switchable: bool = False
    """Whether it can be changed between two steps, and changed back with nothing left over."""
    cycle: Literal["epoch", "validation", "checkpoint"] | None = None
    """The recurring work whose cost it changes."""
    interval_in: Literal["steps", "epochs"] | None = None
    """Where its value is how often something happens. A float among steps is a share of an epoch."""
    origin: Literal["loader", "trainer"] | None = None
    """What is made on the line to edit, where a finding's line would not be that one."""


SETTINGS = {
    setting.name: setting
    for setting in (
        Setting(
            "anomaly_detection", _FLAG, "Use set_detect_anomaly({value}), and no detect_anomaly() block.",
            switchable=True,
        ),
        # cuDNN goes on using the algorithms that it has chosen, whatever the flag then says.
        Setting("cudnn_benchmark", _FLAG, "Set torch.backends.cudnn.benchmark = {value}."),
        Setting(
            "deterministic", _FLAG, "Set torch.use_deterministic_algorithms and cudnn.deterministic to {value}.",
            switchable=True,
        ),
        Setting("matmul_precision", _PRECISION, 'Call torch.set_float32_matmul_precision("{value}").', switchable=True),
        Setting("threads", _at_least(1), "Call torch.set_num_threads({value}).", switchable=True),
        # Values that were flushed stay zero, and threads that have started keep their own mode.
        Setting("flush_denormal", _FLAG, "Call torch.set_flush_denormal({value}) at the start."),
        Setting(
            "validate_args", _FLAG,
            "Call torch.distributions.Distribution.set_default_validate_args({value}) after the imports.",
            switchable=True,
        ),
        Setting("gc_collect", _only(False), "Remove gc.collect() from the loop.", switchable=True),
        # Full collections are too far apart for short blocks.
        Setting("gc_freeze", _only(True), "Call gc.freeze() once set-up is done."),
        Setting("gc_threshold", _at_least(0), "Call gc.set_threshold({value})."),
        Setting("empty_cache", _only(False), "Remove torch.cuda.empty_cache() from the loop.", switchable=True),
        Setting("progress_bar", _only(False), "Turn the progress bar off, or redraw it less often.", switchable=True),
        Setting(
            "log_every_n_steps", _at_least(1), "Call the logger once in {value} steps.", switchable=True,
            interval_in="steps",
        ),
        Setting(
            "checkpoint_every_n_steps", _at_least(1), "Save at most once in {value} steps.", cycle="checkpoint",
            interval_in="steps",
        ),
        Setting("val_check_interval", _BATCHES, None, cycle="validation", interval_in="steps"),
        Setting("check_val_every_n_epoch", _at_least(1), None, cycle="validation", interval_in="epochs"),
        Setting("limit_val_batches", _BATCHES, None, cycle="validation"),
        Setting("drop_callback", _CALLBACK, None, switchable=True, origin="trainer"),
        Setting("num_workers", _at_least(0), _LOADERS, origin="loader"),
        Setting("persistent_workers", _FLAG, _LOADERS, cycle="epoch", origin="loader"),
        Setting("prefetch_factor", _at_least(1), _LOADERS, origin="loader"),
        Setting("pin_memory", _FLAG, _LOADERS, origin="loader"),
    )
}  # fmt: skip


def setting_named(name: str) -> Setting:
    if name not in SETTINGS:
        close = get_close_matches(name, SETTINGS, n=1)
        advice = f"did you mean {close[0]}?" if close else f"it can change {', '.join(SETTINGS)}."
        raise TorchwhyError(f"prove has no setting called {name}: {advice}")
    return SETTINGS[name]


def how_to_edit(option: Option, run: Run) -> str:
    finding = finding_for(option, run)
    if finding and isinstance(finding.remedy, Advice):  # The call is a library's, so there is no line to edit.
        return finding.fix
    template = framework_of(run, Code(run.code)).edit_for(option.name) or SETTINGS[option.name].edit
    return (template or "").format(name=option.name, value=option.value)


def where_to_edit(option: Option, run: Run, users_own: bool) -> Location | None:
    """A finding may point at the slow code, while the edit is elsewhere."""
    finding, origin = finding_for(option, run), SETTINGS[option.name].origin
    is_elsewhere = not finding or (isinstance(finding.remedy, SetOption) and finding.remedy.is_set_elsewhere)
    if origin == "trainer" or (origin == "loader" and (users_own or is_elsewhere)):
        return framework_of(run, Code(run.code)).loader_line() if origin == "loader" else run.origins.get(origin)
    return finding.location if finding else None


def options_to_try(run: Run, tries: Sequence[str]) -> list[Option]:
    """The user's own ideas or, if there are none, the fixes of the findings."""
    options = [option for text in tries for option in _parse(text, run)]
    if not tries:
        options = [option for finding in run.findings if finding.remedy for option in finding.remedy.trials]
    # By their text, since 1 batch and 1.0 of an epoch are equal as numbers.
    return list({str(option): option for option in options}.values())


def finding_for(option: Option, run: Run) -> Finding | None:
    """The first that it would fix."""
    return next((finding for finding in run.findings if str(option) in finding.changes), None)


def _has_trainer(run: Run) -> bool:
    return run.work.get(schema.Work.FRAMEWORK) == "lightning"


def _parse(text: str, run: Run) -> Iterator[Option]:
    name, equals, words = text.partition("=")
    setting = setting_named(name.strip().replace("-", "_").replace(".", "_"))
    name, values = setting.name, setting.values
    if setting.edit is None and not _has_trainer(run):
        raise TorchwhyError(f"{name} needs Lightning's Trainer. Here, edit the script and use --uncommitted.")
    for word in words.split(","):
        try:
            value = values.parse(word.strip())
        except ValueError:
            value = None
        if value is None:
            raise TorchwhyError(f"{name} takes {values.description}{f', not {word!r}' if equals else ''}.")
        if values.check:
            values.check(value, run)
        yield Option(name, value)
