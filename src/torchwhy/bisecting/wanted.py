"""What one side asks for, from a requirements file, a lock file, an environment or a recording."""

from collections import defaultdict
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..errors import TorchwhyError
from .distributions import Environment

# By the name of pip's option, such as `find-links`.
Sources = dict[str, list[str]]


@dataclass
class Wanted:
    is_complete: bool
    """Whether a package that it does not name was absent."""
    requirements: dict[str, Requirement] = field(default_factory=dict)
    installed: Environment = field(default_factory=dict)
    """Its own files, where it is an environment."""
    left: list[str] = field(default_factory=list)
    """What cannot be installed, such as a folder of the user's. The command's environment has to have it."""
    sources: Sources = field(default_factory=lambda: defaultdict(list))
    homes: dict[str, str] = field(default_factory=dict)
    """The index that a lock file names for a package. No other is asked for it."""
    constraints: list[str] = field(default_factory=list)
    """For packages that it does not ask for itself."""

    def add(self, line: str) -> None:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            raise TorchwhyError(f"{line!r} is not a package and its version") from None
        requirement.name, requirement.marker = canonicalize_name(requirement.name), None
        if earlier := self.requirements.get(requirement.name):
            requirement.specifier &= earlier.specifier
            requirement.extras |= earlier.extras
            requirement.url = requirement.url or earlier.url
        self.requirements[requirement.name] = requirement

    def names(self, name: str) -> bool:
        return name in self.requirements or any(canonicalize_name(one) == name for one in self.left)


def pinned(requirement: Requirement) -> str | None:
    exact = (one.version for one in requirement.specifier if one.operator in ("==", "==="))
    return next((version for version in exact if not version.endswith("*")), None)
