"""Search real environments and commits, with a script that prints its cost in place of one that is timed."""

import math
import os
import subprocess
import sys
from pathlib import Path

from torchwhy.bisecting.grounds import grounds
from torchwhy.bisecting.narrowing import Narrowing, Placed
from torchwhy.bisecting.points import Unusable
from torchwhy.bisecting.sides import read_side
from torchwhy.experiment.rerun import Variant
from torchwhy.model.bisection import Ratio

sys.path.append(str(Path(__file__).parent.parent))
from benchmarks import planted

__all__ = ["Searching", "planted"]


class Searching:
    def __init__(self, good, bad, command, scratch, shares=()):
        variant = Variant(list(map(str, command)), Path.cwd())
        (self.ground,) = grounds(read_side("GOOD", good), read_side("BAD", bad), variant)
        self._shares, self.tried, self.progress = dict(shares), [], []
        self.good, self.bad = self.ground.set_up(scratch.resolve(), scratch / "store", self.progress.append)

    def output(self, point, slot=0):
        """None if it does not run."""
        try:
            variant = self.ground.variant(point.state(), slot)
        except Unusable:
            return None
        variables = {**os.environ, **variant.environment, "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(variant.command, cwd=variant.start_in, env=variables, capture_output=True, text=True)
        return None if done.returncode else done.stdout.strip()

    def culprits(self):
        gap = math.log(float(self.output(self.bad, 1)) / float(self.output(self.good)))
        return [suspect.culprit for suspect in self.ground.suspects(self, gap)]

    def _place(self, good, point, gap):
        self.tried.append(point.name)
        if (cost := self.output(point, 1)) is None:
            return None
        ratio = float(cost) / float(self.output(good))
        share = math.log(ratio) / gap
        return Placed("fast" if share < 0.1 else "slow" if share > 0.9 else "between", Ratio(ratio, (ratio, ratio)))

    def narrow(self, line, gap, first=()):
        return Narrowing(line, self._place, gap / 4, first).stretches(gap)

    def runs(self, point):
        return self.output(point) is not None

    def is_slower(self, good, point, gap):
        return self._place(good, point, gap).place == "slow"

    def gaps_by_package(self):
        return self._shares
