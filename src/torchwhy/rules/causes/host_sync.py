"""The loop reads values back from an accelerator, which runs dry while the host catches up.

On a GPU the probe times `.item()`, `.tolist()`, `.cpu()`, `synchronize()` and tests or conversions of a tensor, by
line. The wait in such a call is for work that has to be done anyway, and costs nothing. The cost is the GPU's idle time
in the steps, without waits for data, and at most the time that the host waited in the reads. A read that a library or
`GradScaler` makes is named with its own line and option. Waits in `nonzero`, a boolean mask or `unique`, and all reads
once `torch.compile` has run, are known from samples at their lines, and are suspected. On another accelerator the rule
only counts: it needs eight reads in one early step.
"""

from ...analysis.ledger import grouped
from ...analysis.opportunities import FIRST_WITH_BFLOAT16, HAVE_FUSED_KERNELS
from ...model import Location, Row, Run
from ...model.callers import left_to
from ...model.code import only
from ...model.fix import Advice, EditSource, Fix
from ...model.units import counted, duration, sentence
from ...probe.schema import Observation, Phase, Setting, Work
from ..evidence.waits import Wait, device_waits, idle, waited_s
from ..rule import Charge, Charges, Claim, Claims, Evidence, Rule, Table, TableTurn, Turn

_MANY_READS = 8
_LEAST_SHARE = 0.1
_TITLE = "The loop keeps reading values back from the device"
_FIX = EditSource("Keep the values on the device, and read them together, on the steps that you log.")
_AIM = "log or check values on fewer steps"
_BAR_FIX = EditSource(
    "Lightning reads each prog_bar=True value on every step: show fewer, or log them with on_step=False."
)
_OPERATOR_FIX = EditSource("Keep shapes fixed: weight by a mask, or use torch.where, in place of picking elements out.")
_WAITING_CALLS = (
    r"method '(item|cpu)' of '(torch\._C\.)?_?Tensor|_cuda_synchronize|^aten::(item|_local_scalar_dense)$"
    r"|^(cuda|hip)(Device|Stream)Synchronize$"
)
# Reading a number from a tensor on the CPU takes microseconds.
_WAITING_S = 2e-4
# The profiler synchronises once or twice itself.
_FEWEST_WAITS = 3
_WAIT_TITLE = "The host waits for the GPU"
_WAIT_FIX = (
    "Keep values on the device, and read them every few dozen steps. That gains only the time for which the GPU then "
    "idles; the rest is the GPU's own work, so look at the model."
)


def check(evidence: Evidence) -> Claims:
    if waits := device_waits(evidence):
        yield from _timed(evidence, waits)
    elif evidence.run.limited_by != "device":
        yield from _counted(evidence)


def _scaler_fix(run: Run) -> Fix:
    # Lightning refuses to clip the gradients of an optimizer that unscales them itself.
    can_fuse = HAVE_FUSED_KERNELS.issuperset(run.work.get(Work.OPTIMIZERS, ("",)))
    ways = {
        "pass fused=True to the optimizer, which then checks on the GPU": (
            can_fuse and not run.settings.get(Setting.TRAINER_GRADIENT_CLIP_VAL)
        ),
        "use bfloat16, which needs no GradScaler": run.settings.get(Setting.GPU_CAPABILITY, 0) >= FIRST_WITH_BFLOAT16,
    }
    words = "; or ".join(way for way, fits in ways.items() if fits)
    return Advice(sentence(words) if words else "Do the host's other work before the optimizer's step.")


def _line_and_fix(evidence: Evidence, read: Wait) -> tuple[Location | None, Fix]:
    if read.in_scaler:
        return read.line or evidence.code.locate(read.caller), _scaler_fix(evidence.run)
    if read.operator.isidentifier():
        library = read.caller.package if read.caller else None
        return evidence.code.locate(read.caller) or read.line, left_to(library, "keep shapes fixed", _OPERATOR_FIX)
    if not read.line and evidence.lightning and (shown := evidence.code.settings_of("prog_bar", unless=False)):
        return only(shown), _BAR_FIX
    if read.caller is None:
        return read.line or evidence.code.locate(evidence.run.origins.get(read.name)), _FIX
    if words := evidence.framework.way_to_avoid(read.name, read.caller):
        return evidence.code.locate(read.caller), Advice(words)
    return read.line or evidence.code.locate(read.caller), left_to(read.caller.package, _AIM, _FIX)


def _timed(evidence: Evidence, waits: list[Wait]) -> Claims:
    reads, pieces = [wait for wait in waits if not wait.is_copy], idle(evidence)
    idle_s, calls = evidence.step_s(pieces), sum(read.calls for read in reads)
    if calls * evidence.steady.steps < _FEWEST_WAITS or not idle_s:
        return
    made = f"A step makes {counted(calls, 'read')} and"
    made = made if calls > 0.5 else f"There is a read in every {counted(1 / calls, 'step')}, and on average a step"
    text = f"{made} waits {duration(waited_s(reads))}"
    text += f", above all in {reads[0]}." if reads[0].caller or reads[0].operator.isidentifier() else " for the GPU."
    text += f" The GPU is then kept waiting for {duration(idle_s)}"
    line, same = next(iter(grouped(pieces, lambda piece: piece.own_frame).items()), (None, []))
    text += f", mostly by {line.module}:{line.line}." if line and evidence.step_s(same) > idle_s / 2 else "."
    if copy := next((wait for wait in waits if wait.is_copy and wait.calls >= 0.5), None):
        text += f" Without the reads, {copy} would wait in their place."
    location, fix = _line_and_fix(evidence, reads[0])
    title = "The GPU runs dry after the loop reads values back"
    part = min(1.0, waited_s(reads) / idle_s)
    yield Claim(title, text, fix, location, pieces, part=part, suspected=bool(reads[0].operator))


def _counted(evidence: Evidence) -> Claims:
    seen = evidence.run.observations.get(Observation.READBACKS, ())
    reads = {(file, line): calls for file, line, device, calls in seen if device != "cpu"}
    if sum(reads.values()) >= _MANY_READS:
        busiest = max(reads, key=reads.__getitem__)
        text = f"One step made {counted(sum(reads.values()), 'read')}, {reads[busiest]:,} of them on this line."
        pieces = evidence.where(lambda piece: (frame := piece.own_frame) and (frame.file, frame.line) in reads)
        line = evidence.code.locate(Location(*busiest))
        fix = left_to(evidence.framework.library_at(line), _AIM, _FIX)
        yield Claim(_TITLE, text, fix, line, pieces, part=0.5, unpriced=True)


def _waits(row: Row) -> bool:
    return row.total_s > _WAITING_S * (row.calls or 0) and row.phase != Phase.DATA


def check_functions(table: Table) -> Charges:
    calls = table.calls_of(_WAITING_CALLS, _FEWEST_WAITS, _waits, without_causes=("parameter-scan",))
    if calls and not table.on_cpu:
        text = f"{calls} It cannot return until the GPU has done all the work queued before it."
        if "Progress" in (calls.longest.action or ""):
            text += " The bar itself is not slow."
        yield Charge(_WAIT_TITLE, text, _WAIT_FIX, "suspected", calls.costs, _LEAST_SHARE)


def check_trace(table: Table) -> Charges:
    run, device = table.run, table.run.device_time
    if device and ("backward" in run.phases or (run.steps or 0) > 1):
        yield Charge(
            "The GPU runs dry after the host waits for it",
            f"The host waited {duration(device.sync_s)} in {counted(device.sync_calls, 'synchronising call')}, and "
            f"the GPU then sat idle for {duration(device.idle_after_sync_s)}.",
            "Find the .item(), .cpu() or test of a tensor in the loop. Keep values on the device, and read them "
            "every few dozen steps.",
            "suspected",
            {"": device.idle_after_sync_s},
            _LEAST_SHARE,
        )


def check_progress_bar(table: Table) -> Charges:
    bar = table.progress_bar()
    if bar and bar.waits_for_device and not table.found(RULE.cause):
        text = (
            f"The progress bar takes {duration(bar.batch_s)} a batch, mostly in {bar.hook}, which is far longer than a "
            "redraw. It calls .item() on the values that it shows, and if a GPU was used, that waits for all the work "
            "queued."
        )
        yield Charge(_WAIT_TITLE, text, _WAIT_FIX, "suspected", bar.costs, _LEAST_SHARE)


_TABLES = {TableTurn.WAIT: check_functions, TableTurn.DEVICE: check_trace, TableTurn.PHASE: check_progress_bar}
RULE = Rule("host-sync", Turn.IDLE, check, least_share=_LEAST_SHARE, sampled=False, stalls_device=True, tables=_TABLES)
