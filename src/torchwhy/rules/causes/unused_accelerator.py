"""The machine has a GPU, and the model is on the CPU.

An NVIDIA or AMD GPU is found from the driver's device files, and counts only if `CUDA_VISIBLE_DEVICES` or
`HIP_VISIBLE_DEVICES` does not hide it and, under SLURM, if the job was given one. Apple's is found by torch. The
weights and the loss must both be on the CPU. The arithmetic has to be most of the step and over 10 ms, or a GPU may be
no faster.
"""

from ...model.fix import Advice, Fix, SetOption
from ...probe.schema import Setting, Work
from ..rule import Charge, Charges, Claim, Claims, Evidence, Rule, Table, TableTurn, Turn

_WORTH_A_GPU_S = 0.01


def check(evidence: Evidence) -> Claims:
    run, pieces = evidence.run, evidence.arithmetic()
    has_idle_gpu = run.work.get(Work.DEVICE) == "cpu" and run.settings.get(Setting.GPU_PRESENT)
    if not has_idle_gpu or evidence.step_s(pieces) < _WORTH_A_GPU_S:
        return
    fix: Fix = Advice("This build of torch is for the CPU only: install one with CUDA.")
    if run.settings.get(Setting.GPU_SUPPORTED_BY_TORCH):
        device = run.settings.get(Setting.GPU_DEVICE, "cuda")
        fix = SetOption("device", device, 'Move the model and each batch with .to("$value").')
    location = evidence.framework.trainer_argument("accelerator") if evidence.lightning else None
    text = f"The parameters are on the CPU, and arithmetic is {evidence.percent(pieces)} of the time."
    yield Claim("The GPU is not used", text, fix, location, pieces, part=0.8, unpriced=True, changes_results=True)


def check_log(table: Table) -> Charges:
    if table.mostly_model and table.run.settings.get(Setting.UNUSED_GPU):
        text = "The log says so, and most of the time goes to the model's arithmetic."
        yield Charge("A GPU is there, and is not used", text, 'Pass accelerator="gpu" to the Trainer.', "suspected")


RULE = Rule("unused-accelerator", Turn.SETTING, check, least_share=0.5, tables={TableTurn.LOG: check_log})
