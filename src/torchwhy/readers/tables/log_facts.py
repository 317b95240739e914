"""What the text around a table says about the run."""

import re
from dataclasses import dataclass, field
from typing import Any

from ...probe.schema import Setting, Work

_GPU = re.compile(r"GPU available: (True|False)(?: \((\w+)\))?, used: (True|False)")
_OTHER_DEVICE = re.compile(r"([TIH]PU) available: True, using: [1-9]")
_PARAMETERS = re.compile(r"(?<![\d.])(\d{1,4}(?:\.\d)? ?[KMBT]?) Trainable params")
_PROCESSES = re.compile(r"processes registered\. Starting (?:ddp )?with (\d{1,6}) processes")
_VERSION = re.compile(
    r"lightning(?: version)?(?: \(e\.g\.[^)]{0,20}\))?[ :=v-]{1,5}(\d\.\d{1,2}\.\d{1,2})(?!\d)", re.IGNORECASE
)
_WARNINGS = {
    "Anomaly Detection has been enabled": Setting.ANOMALY_DETECTION,
    "but did not find any unused parameters": Setting.DDP_SEARCHES_IN_VAIN,
}
# Each line that has a fact has one of these, by which it is found in a long log.
MARKS = ("PU available", "Trainable params", "processes registered", "ightning[ :=v-]", *_WARNINGS)


@dataclass
class LogFacts:
    """It reads each line in turn, so its `work` and `settings` are those of the Trainer that was made last."""

    work: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    versions: set[str] = field(default_factory=set)
    """Of Lightning, from anywhere in the text: an issue gives its environment after its tables."""

    def read_line(self, line: str) -> None:
        if gpu := _GPU.search(line):
            available, kind, used = gpu.groups()
            self.work = {Work.DEVICE: (kind or "cuda") if used == "True" else "cpu"}
            self.settings = {Setting.UNUSED_GPU: True} if (available, used) == ("True", "False") else {}
        elif other := _OTHER_DEVICE.search(line):
            self.work, self.settings = {Work.DEVICE: other[1].lower()}, {}
        elif "Trainable params" in line and (parameters := _PARAMETERS.search(line)):
            self.work[Work.ROUNDED_PARAMETERS] = parameters[1].strip()
        elif processes := _PROCESSES.search(line):
            self.work[Work.WORLD_SIZE] = int(processes[1])
        self.versions.update(_VERSION.findall(line))
        self.settings.update({name: True for words, name in _WARNINGS.items() if words in line})
