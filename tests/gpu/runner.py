"""Runs the loops of one module, as standard input asks for them, so that they share the cost of its imports.

A request is a line of JSON: a loop's `name`, a `folder`, and whether it is to be `recorded`. The answer is a file in
that folder, which has the truth.
"""

import importlib
import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import gpu_device as device
import torch
import torch._dynamo  # Or the first optimizer would import it, and give one loop a slow start.

import torchwhy

RANK = os.environ.get("RANK")


def run(loop, recorded):
    device.reset()
    torch.manual_seed(0)
    if RANK:
        device.barrier()
    try:
        with torchwhy.record("recording") if recorded else nullcontext():
            model = loop()
    except NotImplementedError as error:
        if str(error).startswith("only the stand-in"):
            return {"skipped": str(error)}
        raise
    truth = device.truth()
    return {**truth, "weights": model and [weight.tolist() for weight in model.parameters()]}


def main():
    torch.set_num_threads(1)
    if RANK:
        device.join_ranks(Path("meeting").absolute())
    loops = importlib.import_module(f"gpu.{sys.argv[1]}")
    for request in map(json.loads, sys.stdin):
        os.chdir(request["folder"])
        answer, partial = run(getattr(loops, request["name"]), request["recorded"]), Path(f"partial-{RANK}")
        partial.write_text(json.dumps(answer))
        partial.replace(f"truth-{RANK or 0}.json")


if __name__ == "__main__":
    main()
