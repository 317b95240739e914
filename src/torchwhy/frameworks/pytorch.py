"""A plain loop, which is also what every trainer falls back on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import ClassVar

from ..model import Frame, Location, Run
from ..model.callers import library_calling
from ..model.code import Code
from ..model.fix import SetOption
from ..model.run import span_totals
from ..probe.schema import Origin, Phase, SpanName

# A loop that goes through these alone is the user's own.
_HELPERS = ("torch/", "accelerate/", "lightning/fabric/", "lightning_fabric/", "tqdm/", "rich/")
LOADER_OPTIONS = ("num_workers", "persistent_workers", "prefetch_factor", "pin_memory")


@dataclass(frozen=True)
class PyTorch:
    name: ClassVar[str] = "torch"
    """As the probe records it."""
    fits_a_module: ClassVar[bool] = False
    """Whether the script hands its model to a call of `fit`."""
    cannot_change: ClassVar[tuple[str, ...]] = ()
    """The settings of `prove` that do not reach this trainer."""
    modules: ClassVar[tuple[str, ...]] = ()
    """How the paths of its files begin."""
    saves: ClassVar[tuple[str, ...]] = (SpanName.TORCH_SAVE, SpanName.SAFETENSORS_SAVE)
    """The spans that each write one checkpoint."""
    words: ClassVar[Mapping[str, str]] = {}
    """By option, how to set it here, where only the words differ from a plain loop's."""
    ways_to_save_less: ClassVar[Mapping[str, str]] = {}
    """By span, the words for a script that saves with that call, which `prove` cannot space out."""
    edits: ClassVar[Mapping[str, str]] = {}
    """By setting of `prove`, how to make it here, with `{name}` and `{value}` to be filled in."""
    arguments: ClassVar[Mapping[str, tuple[str, object]]] = {}
    """By option, this trainer's keyword for it, and the value to give that. None stands for the option's own."""

    run: Run
    code: Code

    @property
    def is_plain(self) -> bool:
        return type(self) is PyTorch

    def adapt(self, fix: SetOption) -> SetOption:
        """The fix with this trainer's own words, line and trials, if it has its own way to make it."""
        if fix.name == "checkpoint_interval":
            for span in span_totals(self.run.windows):
                if span.name in self.ways_to_save_less:
                    return replace(fix, template=self.ways_to_save_less[span.name], trials=())
        if fix.name in LOADER_OPTIONS and (line := self.loader_line()) and (library := self.library_at(line)):
            words = f"{library} makes the loader: look for its option to pass it $name=$value."
            anew = " If it makes a new one for each epoch, pass num_workers=0 instead."
            return replace(fix, template=words + anew * (fix.name == "persistent_workers"))
        if fix.name == "non_blocking" and fix.location and (library := fix.location.module.partition("/")[0]):
            words = f"{library} makes the copy: look for its option to pass non_blocking=True, and pin the memory."
            return replace(fix, template=self.words.get(fix.name, words))
        if fix.name == "device" and fix.name not in self.words and (library := self.library_at(None)):
            return replace(fix, template=f'Give {library} the device "$value", or move the model and the data to it.')
        return replace(fix, template=self.words.get(fix.name, fix.template))

    def edit_for(self, name: str) -> str | None:
        """How to make a setting of `prove` here. None if it is as in a plain loop."""
        if name in LOADER_OPTIONS and (line := self.loader_line()) and (library := self.library_at(line)):
            return f"Have {library} pass {{name}}={{value}} to its DataLoader."
        return self.edits.get(name)

    def options_made_by(self) -> tuple[str, str] | None:
        """The origin of the call that takes `arguments`, and the name of its class."""
        return None

    def way_to_avoid(self, read: str, caller: Frame) -> str | None:
        """How to keep this trainer's own line from making the read that has this span."""
        return None

    def library_at(self, line: Location | None) -> str | None:
        """The library that trains the model, if this line only sets it going. With None, any line may."""
        # A line that waits for a library's batches may also have made its loader.
        phases = (Phase.BACKWARD, Phase.OPTIMIZER, Phase.DATA) if line else (Phase.BACKWARD,)
        samples = [one for one in self.run.stacks.get("steady", ()) if one.span.phase in phases]
        if line is not None:
            samples = [one._replace(stack=stack) for one in samples if (stack := _called_by(line, one.stack))]
        return library_calling(samples, *_HELPERS)

    def loader_line(self, origin: str = Origin.LOADER) -> Location | None:
        """The line that gives a loader its workers. One made before the recording began is sought in the source."""
        made = self.run.origins.get(origin) or self.code.only_call_of("DataLoader", "num_workers")
        return self.code.argument(made, "num_workers")

    def trainer_argument(self, *names: str) -> Location | None:
        origins = self.run.origins
        trainer = origins.get(Origin.TRAINER) or self.code.only_call_of("Trainer") or origins.get(Origin.FIT)
        return self.code.argument(trainer, *names)


def _called_by(line: Location, stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """The line's frame and the libraries' below it, down to any code of the user's that those call back."""
    start = next((at for at, one in enumerate(stack) if (one.file, one.line) == (line.file, line.line)), len(stack))
    return (*stack[start : start + 1], *takewhile(lambda frame: not frame.user, stack[start + 1 :]))


FRAMEWORK = PyTorch
