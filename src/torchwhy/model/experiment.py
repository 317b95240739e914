from dataclasses import dataclass
from typing import Literal

from .course import Training
from .finding import Location
from .units import percent

TrialVerdict = Literal["faster", "slower", "same", "inconclusive", "failed"]
Method = Literal["blocks", "runs", "turns"]

# A smaller gain is not worth an edit.
_WORTHWHILE = 1.05
# Their values add to one another, where any other setting holds one at a time. A stored proof has only the name.
_CUMULATIVE_SETTINGS = {"drop_callback"}


@dataclass(frozen=True)
class Experiment:
    """What happened when settings were changed from outside."""

    cause: str | None
    """That of the finding whose fix this is. The user's own idea has none, nor have the winners together."""
    change: str
    """`NAME=VALUE` as `--try` takes it, or several with spaces between; or the name of a change of code."""
    verdict: TrialVerdict
    edit: str = ""
    """How to make the same change in the source."""
    location: Location | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    """The speedup's 95% interval."""
    base_s: float | None = None
    new_s: float | None = None
    """A step's time without the change, and with it."""
    method: Method = "runs"
    """What is paired: blocks of steps in one process, whole runs, or, under `fix`, blocks of runs that take turns."""
    pairs: int = 0
    steps_alone: bool = True
    """Whether validation and the work between epochs were left out of the times."""
    loss_change: float | None = None
    """The largest relative change in any step's loss. None where the run does not repeat, or it was not compared."""
    problem: str | None = None
    """Why it failed: a crash, or a change that did not take effect. Or why `fix` left it out."""
    timed_share: float = 1.0
    """The share of the recording's training time that goes to what was timed."""
    unlike: str | None = None
    """How the unchanged rerun differed from the recording, if so much that this says nothing of its findings."""
    training: Training = "unknown"
    """Whether it trains with the change as it does without."""
    training_reason: str = ""
    kept: bool = False
    """By `fix`."""
    pays_after_steps: int | None = None
    """For a change that compiles."""

    @property
    def cumulative(self) -> bool:
        return self.change.partition("=")[0] in _CUMULATIVE_SETTINGS

    def tries(self, change: str) -> bool:
        """Whether this is that `NAME=VALUE`, or another value that would take its place."""
        return change == self.change or (not self.cumulative and change.startswith(self.change.partition("=")[0] + "="))

    @property
    def limit(self) -> str:
        """What the speedup leaves out, if that is much."""
        if self.timed_share > 0.9:
            return ""
        if not self.steps_alone:
            return f"That leaves out rarer work, which took {percent(1 - self.timed_share)} of the recorded training."
        return f"That is of the steps alone, which were {percent(self.timed_share)} of the recorded training time."

    @property
    def disproven(self) -> bool:
        return self.verdict != "faster" and self.interval is not None and self.interval[1] <= _WORTHWHILE
