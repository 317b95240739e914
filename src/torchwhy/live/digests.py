"""With --log-to: work out the figures that a recorded process asks for, to write them to its tracker."""

import json
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from .. import readers, rules
from ..errors import TorchwhyError
from ..launch.folder import write_whole
from ..model import Finding, Run
from ..model.run import by_phase
from ..probe import records
from ..probe.schema import Counter
from ..readers.recording.reading import Following
from ..report.view.cards import place
from .background import repeating

_FINDINGS_ARE_OF_S = 300.0
_POLL_S = 0.1
_PREFIX = "torchwhy/"


def serving(folder: Path) -> AbstractContextManager[None]:
    askers: dict[Path, _Asker] = {}

    def look(_is_last: bool) -> None:
        for wanted in folder.glob(records.PROCESS_FILES + records.DIGEST_WANTED):
            with suppress(OSError):  # Another launcher of the job has taken it.
                wanted.unlink()
                file = wanted.with_suffix("")
                digest = askers.setdefault(file, _Asker(file)).digest()
                write_whole(file.with_name(file.name + records.DIGEST), json.dumps(digest))

    # If this fails, the process that asks gives up, and says so in its recording.
    return repeating(look, _POLL_S, lambda _error: None)


class _Asker:
    def __init__(self, file: Path) -> None:
        self._folder, self._reading = file.parent, Following(_FINDINGS_ARE_OF_S, only=file)
        self._step = 0
        self._causes: set[str] = set()
        self._text = ""

    def digest(self) -> dict[str, Any] | None:
        try:
            run = rules.diagnose(readers.read_part(self._folder, self._reading))
        except TorchwhyError:
            return None
        if not run.steady or not run.steps:
            return None
        scalars = {**self._times(run, run.steady.warmup_steps), **self._shares(run)}
        self._step = run.steps_before + run.steps
        text = "\n\n".join(map(_in_words, run.findings)) or "No known cause was found."
        texts, self._text = {f"{_PREFIX}findings": text} if text != self._text else {}, text
        return {"step": self._step, "scalars": {_PREFIX + name: one for name, one in scalars.items()}, "texts": texts}

    def _times(self, run: Run, warm_up: int) -> dict[str, float]:
        """Of the steps since the last digest."""
        windows, step = [], run.steps_before
        for window in run.windows:
            step += window.steps
            if window.steps and not (window.unfinished or window.set_aside) and step > run.steps_before + warm_up:
                windows.append((step, window))
        new = [window for step, window in windows if step > self._step] or [windows[-1][1]]
        steps = sum(window.steps for window in new)
        phases = by_phase(item for window in new for item in window.phases().items())
        times = {f"phase_ms/{phase}": 1000 * seconds / steps for phase, seconds in phases.items()}
        memory = new[-1].counters.get(Counter.MEMORY_BYTES)
        return {"step_time_ms": sum(times.values()), **times, **({"memory_mb": memory / 1e6} if memory else {})}

    def _shares(self, run: Run) -> dict[str, float]:
        """A cause that has gone is given as 0. One with no price is only in the text."""
        shares = dict.fromkeys(self._causes, 0.0)
        for finding in run.findings:
            if finding.share:
                shares[finding.cause] = shares.get(finding.cause, 0.0) + finding.share
        self._causes.update(shares)
        return {f"finding/{cause}": share for cause, share in shares.items()}


def _in_words(finding: Finding) -> str:
    line = f"{place(finding.location)}   {finding.location.source}" if finding.location else ""
    fix = f"Fix: {finding.fix}" if finding.fix else ""
    return "\n".join(filter(None, [f"{finding.cause}: {finding.title} ({finding.grade})", line, finding.evidence, fix]))
