"""Record a long run in minutes, into ./recording: overhead_day.py LOOP HOURS

The recorder, its sampler and the job are real. Only the sampler's sleep is not: it moves the clock on and returns at
once. So the recording has as many samples, windows and notes of progress as a run of that length, and each sample is
of a real stack. It has fewer steps, which are folded into windows and take no room.
"""

import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import overhead_job

import torchwhy
from torchwhy.probe import sampler, timeline


class Simulation:
    def __init__(self, seconds: float) -> None:
        self.seconds, self.skipped, self.samples, self.training = seconds, 0.0, 0, False

    def clock(self) -> float:
        return time.perf_counter() + self.skipped

    def sleep(self, seconds: float) -> None:
        if self.training:
            self.skipped += seconds
            self.samples += 1
        # The job has to move on between samples, or they would be fewer in kind than in a real run.
        time.sleep(1e-5 if self.training else seconds)

    def pace(self, steps: int) -> None:
        self.training = steps > 100 and self.skipped < self.seconds
        if self.skipped >= self.seconds:
            sys.exit()


if __name__ == "__main__":
    simulation = Simulation(float(sys.argv[2]) * 3600)
    timeline.clock = simulation.clock
    sampler.time = SimpleNamespace(sleep=simulation.sleep, perf_counter=time.perf_counter)
    with torchwhy.record("recording"), suppress(SystemExit):
        getattr(overhead_job, sys.argv[1])(1, simulation.pace)
    overhead_job.say(simulation.samples)
