"""Reports in other profilers' formats, with figures that the tests choose."""

import json
from pathlib import Path

import torchwhy
from torchwhy.api import load_all

STRATEGY = "[Strategy]SingleDeviceStrategy."
BAR = "[Callback]TQDMProgressBar.on_train_batch_end"
SAVER = "[Callback]ModelCheckpoint{'monitor': 'a|b 1.5', 'mode': 'min'}.on_train_epoch_end"
FETCH = "[_TrainingEpochLoop].train_dataloader_next"
UPDATE = "[LightningModule]Net.optimizer_step"
GPU = "GPU available: True (cuda), used: True\n"
CPU = "GPU available: False, used: False\n"

# Calls and seconds, by action.
MODERN = {
    "run_training_epoch": (2, 90.0),
    "run_training_batch": (100, 70.0),
    UPDATE: (100, 69.0),
    STRATEGY + "backward": (100, 40.0),
    STRATEGY + "training_step": (100, 25.0),
    FETCH: (100, 10.0),
    STRATEGY + "validation_step": (20, 6.0),
    SAVER: (2, 3.0),
    BAR: (100, 0.5),
    "[LightningModule]Net.setup": (1, 2.0),
}
MODERN_PHASES = {
    "startup": 2, "data": 10, "forward": 25, "backward": 40, "optimizer": 4, "validation": 6, "logging": 0.5,
    "checkpoint": 3, "other": 9.5,
}  # fmt: skip


def simple(actions=MODERN, total=100.0, layout="C", stage="FIT"):
    extended = layout in "BC"
    rows = [["Action", "Mean duration (s)", "Num calls", "Total time (s)", "Percentage %"]]
    if extended:
        all_calls = "_" if layout == "B" else sum(calls for calls, _ in actions.values())
        rows.append(["Total", "-", all_calls, f"{total:.5}", "100 %"])
    for name, (calls, seconds) in actions.items():
        rows.append([name, f"{seconds / calls:.5}", calls, f"{seconds:.5}", f"{100 * seconds / total:.5}"])
    left, right = {"A": ("", ""), "B": ("", "\t|")}.get(layout, ("|  ", "\t|"))
    shown = rows if extended else [[row[0], row[1], row[3]] for row in rows]
    header, *body = (left + "\t|  ".join(f"{cell!s:<15}" for cell in row) + right for row in shown)
    return "\n".join([f"{stage} Profiler Report".strip(), "", header, "-" * 65, *body, "-" * 65, ""])


def pstats(seconds, functions, action=None):
    """Each function is (calls, own seconds, total seconds, name)."""
    lines = [f"Profile stats for: {action}"] if action else []
    lines += [f"         900 function calls (880 primitive calls) in {seconds:.3f} seconds", ""]
    lines += [
        "   Ordered by: cumulative time",
        "",
        "   ncalls  tottime  percall  cumtime  percall filename:lineno(function)",
    ]
    lines += [
        f"{n:>9} {own:8.3f} {own / n:8.3f} {total:8.3f} {total / n:8.3f} {name}" for n, own, total, name in functions
    ]
    return "\n".join([*lines, "", ""])


def advanced(actions=MODERN, functions=None):
    """In the meaning that it had before 2.5.3."""
    return "FIT Profiler Report\n" + "".join(
        pstats(
            seconds,
            [*(functions or {}).get(name, ()), (calls, 0, 0, "{method 'enable' of '_lsprof.Profiler' objects}")],
            name,
        )
        for name, (calls, seconds) in actions.items()
    )


OPERATORS = """\
------------------  ------------  ------------  ------------  ------------  ------------  ------------  ------------
   Name  Self CPU %  Self CPU  CPU total %  CPU total  CPU time avg  Self CUDA  Self CUDA %  CUDA total  CUDA time avg\
  CPU Mem  Self CPU Mem  # of Calls  Input Shapes
------------------  ------------  ------------  ------------  ------------  ------------  ------------  ------------
  ProfilerStep*  0.00%  0.000us  0.00%  0.000us  0.000us  9.000s  300.00%  9.000s  900.000ms  0 b  0 b  10  []
  ProfilerStep*  10.00%  1.000s  100.00%  10.000s  1.000s  0.000us  0.00%  3.000s  300.000ms  0 b  -1.50 Kb  10  []
  enumerate(DataLoader)#_SingleProcessDataLoaderIter._...  40.00%  4.000s  40.00%  4.000s  400.000ms  0.000us  0.00%\
  0.000us  0.000us  2.00 MB  0 B  10  []
  Block 0  1.00%  100.000ms  50.00%  5.000s  250.000ms  3.000s  100.00%  3.000s  150.000ms  0 b  0 b  20  [[8, 3], []]
  void gemm<float, 128>(int, float)  0.00%  0.000us  0.00%  0.000us  0.000us  3.000s  100.00%  3.000s  150.000ms\
  0 b  0 b  20  []
------------------  ------------  ------------  ------------  ------------  ------------  ------------  ------------
Self CPU time total: 10.000s
Self CUDA time total: 3.000s
"""
IDE = "Name\tCall count\tTime (ms)\tOwn Time (ms)\nfit\t1\t9000\t10\n<built-in method gc.collect>\t30\t4000\t4000\n"


def event(category, name, start_ms, end_ms, thread=1, **arguments):
    on_device = category.lower() in ("kernel", "gpu_memcpy", "memcpy", "gpu_user_annotation")
    return {
        "ph": "X", "cat": category, "name": name, "pid": 0 if on_device else 77, "tid": thread,
        "ts": 1e9 + start_ms * 1000, "dur": (end_ms - start_ms) * 1000, "args": arguments,
    }  # fmt: skip


def trace(events):
    return json.dumps({"schemaVersion": 1, "deviceProperties": [{"id": 0}], "traceEvents": events, "version": 1.25})


def write(content, name="report.txt"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def read(content):
    return torchwhy.load(write(content))


def read_all(content):
    return load_all(write(content))


def figures(run):
    return run.wall_s, run.steps, run.phases, run.rows, run.findings


def warns(run, words):
    return any(words in warning for warning in run.warnings)
