"""Deterministic algorithms are required, which rules out a GPU's fastest kernels.

The rule reads the flags during a step, and stays quiet on a CPU, or where the host limits the step. The price depends on the model's operators, and takes
an experiment.
"""

from collections.abc import Iterator

from ..rule import Claim, Evidence, Rule, Turn

_FLAGS = ("deterministic_algorithms", "cudnn.deterministic")


def check(evidence: Evidence) -> Iterator[Claim]:
    run = evidence.run
    if (
        run.work.get("device") == "cuda"
        and run.limited_by != "host"
        and (on := [flag for flag in _FLAGS if run.settings.get(flag)])
    ):
        yield Claim(
            "Deterministic mode is on",
            f"With {' and '.join(on)}, some operators fall back to slower kernels.",
            "Turn it off, unless runs have to repeat bit for bit.",
            evidence.code.only_line_with(r"use_deterministic_algorithms\(|deterministic\s*=\s*(True|.warn)"),
            evidence.arithmetic(),
            part=0.1,
            unpriced=True,
            changes_results=True,
            changes=("deterministic=False",),
        )


RULE = Rule("deterministic-mode", Turn.SETTING, check, least_share=0.5)
