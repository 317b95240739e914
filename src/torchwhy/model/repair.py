from dataclasses import dataclass, field

from .experiment import Experiment
from .finding import Finding
from .run import Run


@dataclass(frozen=True)
class Repair:
    """What `fix` found."""

    name: str
    """The recording's."""
    experiments: tuple[Experiment, ...] = ()
    """Each was measured on top of those before it that were kept."""
    whole: Experiment | None = None
    """The kept changes against the original, in new runs."""
    patch: str | None = None
    is_masked: bool = False
    """Whether it has a secret masked, so that only the one in `patch_file` applies."""
    directory: str = ""
    """Where the patch's paths start."""
    command: tuple[str, ...] | None = None
    """The new one, if a change is to a flag."""
    untried: tuple[str, ...] = ()
    """Sentences on the changes that were not measured."""
    untested: tuple[Finding, ...] = ()
    """The findings that are left, and need a person's edit."""
    warnings: tuple[str, ...] = ()
    patch_file: str | None = None
    applied: bool = False
    run: Run | None = field(default=None, repr=False)

    @property
    def has_changes(self) -> bool:
        return bool(self.patch or self.command)
