"""Results for the renderers' tests: a real recording, and values that put awkward names in every place."""

import time
from dataclasses import replace
from functools import cache

import lightning as L
import torch
from helpers import spin
from torch.utils.data import DataLoader
from training import QUIET, Wrapped

import torchwhy
from torchwhy.model import Change, Experiment, Finding, Frame, Location, Part, Proof, Rank, Row, Sample, Span

AWKWARD = "[Strategy]</style><img src=x>`a|b``*c*_d_\\|\"'{{7}}&lt;$e$\x1b[2J\r\n‮\udc80"
AS_SHOWN = "[Strategy]</style><img src=x>`a|b``*c*_d_\\|\"'{{7}}&lt;$e$" + r"\x1b[2J\r\n\u202e\udc80"


class Dawdles(Wrapped):
    def __init__(self, delay):
        super().__init__(torch.nn.Linear(4, 1))
        self.delay = delay

    def training_step(self, batch):
        spin(self.delay)
        return super().training_step(batch)

    def validation_step(self, batch):
        time.sleep(0.002)


@cache
def recorded(scratch, delay=0.03):
    """Three epochs of 15 steps, each with validation and a checkpoint."""
    loaders = [DataLoader(torch.ones(length, 4)) for length in (15, 2)]
    options = {
        **QUIET,
        "enable_checkpointing": True,
        "default_root_dir": scratch / f"logs-{delay}",
        "enable_model_summary": False,
    }
    with torchwhy.record(scratch / f"dawdles-{delay}") as recording:
        L.Trainer(max_epochs=3, **options).fit(Dawdles(delay), *loaders)
    return recording.result


def experiment(change, speedup, interval, verdict="faster", **more):
    return Experiment(None, change, verdict, speedup=speedup, interval=interval, base_s=speedup, new_s=1.0, **more)


def awkward_subjects(run, faster):
    name = AWKWARD
    place = Location("/code/odd.py", 1, name, name)
    finding = Finding("hot-code", "measured", name, name, name, place, 1.0, 0.01, 0.5, proof=name)
    tried = experiment(name, 2.0, (1.5, 2.5), edit=name, location=place)
    stack = (Frame("/code/odd.py", name, name, 1, True), Frame(name, name, name, 1, False))
    odd = replace(
        run,
        name=name,
        command=(name,),
        findings=(finding,),
        warnings=(name,),
        rows=tuple(
            Row(kind, name, 1, 1.0, 1.0, "forward") for kind in ("action", "span", "function", "operator", "module")
        ),
        settings={name: name},
        work={"device": name, "rank": 0, "world_size": 2},
        code={"/code/odd.py": name},
        stacks={"steady": (Sample(Span(name, "forward", "step"), stack, "python", 1.0, 9),)},
        ranks=(
            Rank(0, "here", 9, 1.0, {"forward": 1.0}, 0.5),
            Rank(1, f"host-{name}", 9, None, {}, None, False, name, place),
        ),
        experiments=(tried,),
    )
    part = Part("forward", 0.0, 9.0, parts=(Part(name, 0.0, 9.0, "function"),))
    comparison = replace(
        torchwhy.diff(faster, run),
        new=odd,
        verdict="slower",
        findings=(finding,),
        warnings=(name,),
        phases={"forward": part},
        work=(Change(name, name, name),),
        settings=(Change(name, name, [name], blamed=True),),
        rows=(Part(name, 1.0, 2.0, "operator"),),
    )
    failed = Experiment(None, name + "2", "failed", problem=name)
    return {"run": [odd], "comparison": comparison, "proof": Proof(name, (tried, failed), None, (finding,), (name,))}
