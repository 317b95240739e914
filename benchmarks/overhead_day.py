"""Record a long run in minutes, into ./recording: overhead_day.py LOOP HOURS

The recorder, its sampler and the job are real. Only the sampler's sleep is not: it moves the clock on by a second and
returns at once. The sampler then takes one sample, and the others that were due in that second are drawn at random from
those taken so far. So the recording has as many samples, windows and notes of progress as a run of that length. It has
fewer steps, which are folded into windows and take no room.
"""

import random
import sys
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import overhead_job

import torchwhy
from torchwhy.probe import sampler, timeline

# Until then the rate is still falling, and every sample is taken.
FAST_SAMPLING_S = 100


class Simulation:
    def __init__(self, seconds: float) -> None:
        self.seconds, self.skipped, self.samples, self.training = seconds, 0.0, 0, False
        self._taken: list[tuple] = []
        self._chance = random.Random(0)
        self._add_sample = timeline.Span.add_sample

    def clock(self) -> float:
        return time.perf_counter() + self.skipped

    def sleep(self, seconds: float) -> None:
        if self.training:
            due = round(1 / sampler._SLOWEST_S) if self.skipped > FAST_SAMPLING_S else 1
            self.skipped += 1.0 if due > 1 else seconds
            self.samples += due
            for earlier in self._chance.choices(self._taken, k=due - 1) if self._taken else ():
                self._add_sample(*earlier)
        # The job has to move on between samples, or they would be fewer in kind than in a real run.
        time.sleep(1e-5 if self.training else seconds)

    def add_sample(self, span: timeline.Span, *sample: object) -> None:
        if self.training and threading.get_ident() != threading.main_thread().ident:
            self._taken.append((span, *sample))
        self._add_sample(span, *sample)

    def pace(self, steps: int) -> None:
        self.training = steps > 100 and self.skipped < self.seconds
        if self.skipped >= self.seconds:
            sys.exit()


if __name__ == "__main__":
    simulation = Simulation(float(sys.argv[2]) * 3600)
    timeline.clock = simulation.clock
    timeline.Span.add_sample = lambda *arguments: simulation.add_sample(*arguments)
    sampler.time = SimpleNamespace(**{**vars(time), "sleep": simulation.sleep})
    with torchwhy.record("recording"), suppress(SystemExit):
        getattr(overhead_job, sys.argv[1])(1, simulation.pace)
    overhead_job.say(simulation.samples)
