"""The machine has a GPU, and the model is on the CPU.

An NVIDIA or AMD GPU is found from the driver's device files, and counts only if `CUDA_VISIBLE_DEVICES` or
`HIP_VISIBLE_DEVICES` does not hide it. Apple's is found by torch. The arithmetic
has to be most of the step and over 10 ms, or a GPU may be no faster.
"""

from collections.abc import Iterator

from ..rule import Claim, Evidence, Rule, Turn

_WORTH_A_GPU_S = 0.01


def check(evidence: Evidence) -> Iterator[Claim]:
    run, pieces = evidence.run, evidence.arithmetic()
    if (
        run.work.get("device") != "cpu"
        or not run.settings.get("gpu.present")
        or evidence.step_s(pieces) < _WORTH_A_GPU_S
    ):
        return
    if not run.settings.get("gpu.supported_by_torch"):
        fix = "This build of torch is for the CPU only: install one with CUDA."
    elif evidence.lightning:
        fix = 'Pass accelerator="gpu" and devices=1 to the Trainer.'
    else:
        fix = f'Move the model and each batch with .to("{run.settings.get("gpu.device", "cuda")}").'
    location = evidence.trainer_argument("accelerator") if evidence.lightning else None
    text = f"The parameters are on the CPU, and arithmetic is {evidence.percent(pieces)} of the time."
    yield Claim("The GPU is not used", text, fix, location, pieces, part=0.8, unpriced=True, changes_results=True)


RULE = Rule("unused-accelerator", Turn.SETTING, check, least_share=0.5)
