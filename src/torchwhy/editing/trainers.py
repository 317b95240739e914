"""The call that takes a trainer's options: Lightning's Trainer, or Hugging Face's TrainingArguments."""

from typing import Any

from . import flags
from .edit import Edit
from .file import UNKNOWN, NoEdit
from .script import Script, Site
from .values import entry, set_argument

# Hugging Face's parser makes a flag of each option.
_FROM_THE_COMMAND = "parse_args_into_dataclasses"


def options_call(script: Script) -> Site:
    if (made := script.framework.options_made_by()) is None:
        raise NoEdit
    origin, name = made
    return script.made(origin, name, _FROM_THE_COMMAND)


def is_given(script: Script, name: str) -> bool:
    """Whether the script or its command names this option, or may."""
    in_command = any(word.partition("=")[0] == f"--{name}" for word in script.command)
    site = options_call(script)
    try:
        return in_command or entry(script, site, name) is not None
    except NoEdit:
        return True


def set_option(script: Script, name: str, value: object, now: Any = UNKNOWN) -> Edit:
    site = options_call(script)
    if not site.file.is_named(site.call.func, _FROM_THE_COMMAND):
        return set_argument(script, site, name, value, now)
    if site.call.args or isinstance(value, dict):
        raise NoEdit
    source = flags.with_value(script.command, [f"--{name}"])
    if str(source.now).startswith("--"):  # A switch that was given with no value.
        raise NoEdit
    return source.set(value)


def has_option(script: Script, option: str) -> bool:
    return option in script.framework.arguments


def in_trainer(script: Script, option: str, value: object, now: Any = UNKNOWN) -> Edit:
    """Set an option by the trainer's own name for it."""
    if not has_option(script, option):
        raise NoEdit
    name, own_value = script.framework.arguments[option]
    return set_option(script, name, value, now) if own_value is None else set_option(script, name, own_value)
