"""The exact text of each edit, on built runs."""

import shlex
import subprocess
import sys
from dataclasses import replace
from importlib.util import decode_source
from pathlib import Path
from textwrap import dedent, indent

import built_parts as parts
import pytest
from built import FILE, build, every, inspected, operator, spend
from built_parts import HUGGING_FACE, LIGHTNING, PLAIN, REST

from torchwhy.editing import candidates
from torchwhy.editing.intervals import epoch_steps
from torchwhy.model import Finding, Location, Opportunity
from torchwhy.model.fix import EditSource, Option
from torchwhy.probe.masking import mask_source

LOOP = """\
for step, batch in enumerate(loader):
    loss = model(batch)
    loss.backward()
    optimizer.step()
"""
COUNTED = LOOP.replace("for step, batch in enumerate(loader)", "while True") + "    done += 1\n"
LEAVES = "    if done >= most:\n        break\n"
TORCH = {"version.torch": "2.13.0"}


def run_of(source, *activities, under=PLAIN, origins=(), settings=(), **options):
    """A script that lacks a loop is given one."""
    source = dedent(source)
    source += "" if "loss.backward()" in source else LOOP
    under = replace(under, script=source, origins=dict(origins))
    return build(*activities, under=under, settings={**TORCH, **dict(settings)}, **options)


def asking(run, name, value, line=None):
    """With a finding whose fix is this."""
    lines = [text.strip() for text in run.code[FILE].splitlines()]
    at = Location(FILE, lines.index(line) + 1) if line else None
    fix = EditSource("", trials=(Option(name, value),))
    return replace(run, findings=(Finding("some-cause", "measured", "", "", "", at, step_cost_s=0.03, remedy=fix),))


def sound(run, *changes):
    pairs = (change.split("=") for change in changes)
    options = [Option(name, True if value == "True" else value) for name, value in pairs]
    return replace(
        run, findings=(), opportunities=tuple(Opportunity(str(one), "", 0.01, option=one) for one in options)
    )


def offered(run, name, command="python train.py", content=None):
    content = run.code[FILE].encode() if content is None else content
    found = candidates(run, shlex.split(command), Path("/job"), {Path(FILE): content}.__getitem__)
    return next((one for one in found if one.change.partition("=")[0] == name), None)


def check(run, name, *changes, command="python train.py"):
    """The edit is these replacements of text, and no more."""
    expected = run.code[FILE]
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert expected.count(old) == 1
        expected = expected.replace(old, new)
    found = offered(run, name, command)
    assert found.files[Path(FILE)].decode() == expected
    assert found.command is None
    return found


def command_for(run, name, command):
    found = offered(run, name, command)
    assert not found.files
    return shlex.join(found.command)


def workers(source, count=2, now=0):
    return asking(run_of(source, settings={"loader.num_workers": now}), "num_workers", count)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(data)", "(data, num_workers=2)"),
        ("(data, num_workers = 0)  # none", "(data, num_workers = 2)  # none"),
        ("(data, 8, True, None, None, 0)", "(data, 8, True, None, None, 2)"),
        ("(\n    data,  # all\n)", "(\n    data,  # all\n    num_workers=2,\n)"),
        ("(\n\tdata,\n\tshuffle=True  # mix\n)", "(\n\tdata,\n\tshuffle=True,  # mix\n\tnum_workers=2\n)"),
        ("(\n    data, shuffle=True\n)", "(\n    data, shuffle=True, num_workers=2\n)"),
        ("(data,\n           shuffle=True)", "(data,\n           shuffle=True,\n           num_workers=2)"),
        ("(data, num_workers=count())", "(data, num_workers=2)"),
    ],
)
def test_an_argument_is_written_in_the_calls_own_style(old, new):
    check(workers(f"DataLoader{old}\n"), "num_workers", old, new)


def test_line_ends_tabs_encoding_and_secrets_are_kept():
    source = (
        "# coding: latin-1\n# caf\xe9\napi_key = 'hunter2hunter2'\nif True:\n\tDataLoader(\n\t\tdata,\n\t)\n" + LOOP
    )
    content = source.replace("\n", "\r\n").encode("latin-1")
    run = replace(workers(source), code={FILE: mask_source(decode_source(content))})
    assert "hunter2" not in run.code[FILE]
    expected = content.replace(b"data,\r\n", b"data,\r\n\t\tnum_workers=2,\r\n")
    assert offered(run, "num_workers", content=content).files == {Path(FILE): expected}


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        ("N = 0  # few\nDataLoader(data, num_workers=N)\nprint(N)\n", "N = 0", "N = 2"),
        ("N = 0\nDataLoader(data, num_workers=N)\nseed(N)\n", "workers=N", "workers=2"),
        ("N = 0\nDataLoader(data, num_workers=N)\nif N > 0:\n    lr = 2\n", "workers=N", "workers=2"),
        ("N = 0\nDataLoader(data, num_workers=N, persistent_workers=N > 0)\n", "N = 0", "N = 2"),
        ("N = 0\nN += 0\nDataLoader(data, num_workers=N)\n", "workers=N", "workers=2"),
        ("N = 1\nDataLoader(data, num_workers=N)\n", "workers=N", "workers=2"),  # The run had none.
        ("N = 0\nexec(text)\nDataLoader(data, num_workers=N)\n", "workers=N", "workers=2"),
        ("def make(n=0):\n    DataLoader(data, num_workers=n)\nmake()\n", "n=0", "n=2"),
        ("def make(n):\n    DataLoader(data, num_workers=n)\nmake(0)\n", "make(0)", "make(2)"),
        ("@dataclass\nclass C:\n    n: int = 0\nc = C()\nDataLoader(data, num_workers=c.n)\n", "int = 0", "int = 2"),
        ("class C:\n    n: int = 0\nc = tyro.cli(C)\nDataLoader(data, num_workers=c.n)\n", "=c.n", "=2"),
        ("more = {'num_workers': 0}\nDataLoader(data, **more)\n", "': 0", "': 2"),
    ],
)
def test_a_value_is_changed_at_its_source_if_that_is_certain(source, old, new):
    check(workers(source), "num_workers", old, new)


def test_a_keyword_that_stars_may_hold_is_not_added():
    assert offered(workers("more = {}\nmore.update(other)\nDataLoader(data, **more)\n"), "num_workers") is None


@pytest.mark.parametrize(
    ("made", "old", "new"),
    [
        ("more = {'num_workers': 1} if on_gpu else {}\n", "{}", "{'num_workers': 2}"),
        ("more = dict(num_workers=1) if on_gpu else dict(shuffle=True)\n", "True", "True, num_workers=2"),
        (
            "more = {\n    'shuffle': True,  # yes\n}\nif on_gpu:\n    more.update({'num_workers': 1})\n",
            "    'shuffle'",
            "    'num_workers': 2,\n    'shuffle'",
        ),
    ],
)
def test_an_option_of_another_path_is_added_to_the_one_that_was_taken(made, old, new):
    source = f"{made}loader = DataLoader(data, **more)\n"
    check(workers(source), "num_workers", old, new)
    assert offered(workers(source, now=1), "num_workers") is None
    assert offered(workers(f"{source}Trainer(**more)\n"), "num_workers") is None


def test_workers_persist_only_where_there_are_some():
    run = asking(run_of("DataLoader(data, num_workers=config.workers)\n"), "persistent_workers", True)
    check(run, "persistent_workers", "workers)", "workers, persistent_workers=config.workers > 0)")


def test_a_call_is_removed_from_a_line_of_several():
    line = "del loss; gc.collect()  # free it"
    check(asking(run_of(f"{LOOP}    {line}\n"), "gc_collect", False, line), "gc_collect", "; gc.collect()", "")


def test_no_workers_takes_away_what_needs_them():
    run = workers("DataLoader(data, num_workers=4, persistent_workers=True, prefetch_factor=4)\n", 0, now=4)
    check(run, "num_workers", "4, persistent_workers=True, prefetch_factor=4", "0")


FLAGS = """\
import torch
def parse():
    parser = ArgumentParser()
    parser.add_argument("-j", "--workers", dest="jobs", type=int, default=0)
    parser.add_argument("--debug", action="store_true")
    parser.add_argument("--no-compile", dest="compile", action="store_false")
    return parser.parse_args()
def load(count):
    return DataLoader(data, num_workers=count)
args = parse()
load(args.jobs)
if args.debug:
    torch.autograd.set_detect_anomaly(True)
if args.compile:
    model = torch.compile(model)
"""


@pytest.mark.parametrize(
    ("old", "new"), [("", " --workers 2"), (" -j 0 --debug", " -j 2 --debug"), (" --workers=0", " --workers=2")]
)
def test_a_flag_is_changed_in_the_command(old, new):
    assert command_for(workers(FLAGS), "num_workers", f"python train.py{old}") == f"python train.py{new}"


def test_switches_are_taken_out_of_the_command():
    run = asking(run_of(FLAGS), "anomaly_detection", False)
    assert command_for(run, "anomaly_detection", "python train.py --debug -j 1") == "python train.py -j 1"
    run = sound(run, "compile=True")
    assert command_for(run, "compile", "python train.py --no-compile") == "python train.py"
    assert offered(run, "compile") is None


@pytest.mark.parametrize("more", ["    epochs = 1\n", "else:\n    save(model)\n", "if args.compile:\n    epochs = 1\n"])
def test_a_flag_that_does_more_than_compile_is_left_alone(more):
    assert offered(sound(run_of(FLAGS + more), "compile=True"), "compile", "python train.py --no-compile") is None


def test_a_shells_line_is_left_alone():
    check(workers(FLAGS), "num_workers", "num_workers=count", "num_workers=2", command="sh -c 'python train.py | cat'")


@pytest.mark.parametrize(
    ("old", "new"),
    [("", " data.workers=2"), (" +data.workers=0", " +data.workers=2"), (" a=1 -cn b", " a=1 data.workers=2 -cn b")],
)
def test_a_hydra_key_is_overridden(old, new):
    source = """\
        import hydra
        def load(data):
            return DataLoader(rows, num_workers=data.workers)
        @hydra.main(config_name="config")
        def main(cfg):
            load(cfg.data)
        """
    assert command_for(workers(source), "num_workers", f"python train.py{old}") == f"python train.py{new}"


@pytest.mark.parametrize("made", ["hydra.utils.instantiate(cfg.trainer, logger=logger)", "Trainer(**cfg.trainer)"])
def test_a_trainer_that_hydra_configures(made):
    source = f"import hydra\n@hydra.main()\ndef main(cfg):\n    {made}\n"
    run = asking(run_of(source, under=LIGHTNING, origins={"trainer": made}), "progress_bar", False)
    new = command_for(run, "progress_bar", "python train.py")
    assert new == "python train.py ++trainer.enable_progress_bar=false"


def test_globals_that_the_command_overrides():
    run = run_of("import torch\ncompile = True\nexec(text)\nif compile:\n    model = torch.compile(model)\n")
    new = command_for(sound(run, "compile=True"), "compile", "python train.py --compile=False")
    assert new == "python train.py --compile=True"


@pytest.mark.parametrize(
    ("name", "value", "source", "old", "new"),
    [
        ("threads", 2, "import torch as th\nimport os\n\nx = 1\n", "os\n", "os\n\nth.set_num_threads(2)\n"),
        ("threads", 2, "import torch\ntorch.set_num_threads(1)\n", "(1)", "(2)"),
        ("threads", 2, "import torch\ndef main():\n    torch.set_num_threads(1)\nmain()\n", "(1)", "(2)"),
        ("threads", 2, "import torch\n\ndef worker_init(i):\n    torch.set_num_threads(1)\n", "import torch\n",
         "import torch\n\ntorch.set_num_threads(2)\n"),
        ("validate_args", False, "import torch\n\nx = 1\n", "torch\n",
         "torch\n\ntorch.distributions.Distribution.set_default_validate_args(False)\n"),
        ("empty_cache", False, f"{LOOP}    torch.cuda.empty_cache()\n", "    torch.cuda.empty_cache()\n", ""),
        ("pin_memory", True, "DataLoader(data, pin_memory=False)\n", "False", "True"),
        ("persistent_workers", True, "DataLoader(data, num_workers=2)\n", "=2", "=2, persistent_workers=True"),
        ("flush_denormal", True, "from torch import nn\n", "from torch import nn\n",
         "import torch\nfrom torch import nn\n\ntorch.set_flush_denormal(True)\n"),
        ("matmul_precision", "high", "import torch\nx = 'a'\n", "torch\n",
         "torch\n\ntorch.set_float32_matmul_precision('high')\n"),
        ("gc_threshold", 9000, "import os\n", "import os\n", "import gc\nimport os\n\ngc.set_threshold(9000)\n"),
        ("gc_freeze", True, "import gc\n\n# Train.\n", "# Train", "gc.freeze()\n# Train"),
        ("cudnn_benchmark", True, "from torch.backends import cudnn\ncudnn.benchmark = False\n", "False", "True"),
        ("anomaly_detection", False, "# Set up.\nautograd.set_detect_anomaly(True)  # hunt\n",
         "autograd.set_detect_anomaly(True)  # hunt\n", ""),
        ("anomaly_detection", False, "with detect_anomaly():\n    f(\n        1,\n    )\n",
         "with detect_anomaly():\n    f(\n        1,\n    )\n", "f(\n    1,\n)\n"),
        ("deterministic", False, "import torch\ntorch.use_deterministic_algorithms(True)\ncudnn.deterministic = True\n",
         "torch.use_deterministic_algorithms(True)\ncudnn.deterministic = True\n", ""),
        ("anomaly_detection", False, "with detect_anomaly():  # why\n    f()\n",
         "with detect_anomaly():  # why\n    f()\n", "# why\nf()\n"),
        ("find_unused_parameters", False, "DDP(model, find_unused_parameters=True)\n", "True", "False"),
        ("progress_bar", False, "tqdm(loader, mininterval=0)\n", ", mininterval=0", ""),
    ],
)  # fmt: skip
def test_settings(name, value, source, old, new):
    found = check(asking(run_of(source), name, value), name, old, new)
    assert (found.change, found.cause, found.at_stake_s) == (f"{name}={value}", "some-cause", 0.03)


@pytest.mark.parametrize(
    ("name", "value", "line", "new"),
    [
        ("progress_bar", False, "bar.set_postfix(loss=loss)", "bar.set_postfix(loss=loss, refresh=False)"),
        (
            "non_blocking",
            True,
            "x, y = x.to(d), y.cuda()",
            "x, y = x.to(d, non_blocking=True), y.cuda(non_blocking=True)",
        ),
    ],
)
def test_edits_at_the_findings_line(name, value, line, new):
    check(asking(run_of(f"{LOOP}    {line}\n"), name, value, line), name, line, new)


def test_only_the_collections_that_were_seen_to_run_are_removed():
    first, second = "gc.collect()  # first", "gc.collect()  # second"
    source = f"{LOOP}    if step:\n        {first}\n    if late:\n        {second}\n"
    source += "    if oom:\n        gc.collect()\ngc.collect()\n"
    run = asking(run_of(source, spend(REST, 10, second)), "gc_collect", False, first)
    check(run, "gc_collect", f"    if step:\n        {first}\n    if late:\n        {second}\n", "")


def test_a_sparse_gradient_needs_an_optimizer_that_takes_it():
    run = asking(run_of("table = nn.Embedding(9, 4)\nrows = table(batch)\n"), "sparse", True, "rows = table(batch)")
    check(run, "sparse", "9, 4", "9, 4, sparse=True")
    assert offered(replace(run, work={**run.work, "optimizers": ["Adam"]}), "sparse") is None


LAST = "step == len(loader) - 1"
SAVE = "torch.save(state, path)"


def saving(source, line=SAVE, **options):
    return run_of(source, spend(parts.SAVE, every(2, 60), line, state="native"), **options)


def logging(source, line="writer.add_scalar(b)", steps=200, **options):
    return run_of(source, spend(parts.LOGGER, 30, line, state="blocked"), steps=steps, **options)


def validating(source):
    passes = spend(parts.VALIDATION, every(2, 80), "score = evaluate()", parts.MODULE, state="native")
    return run_of(source, passes)


def guarded(*lines, test="step % 2 == 0"):
    return f"{LOOP}    if {test}:\n" + indent("\n".join(lines), " " * 8) + "\n"


def test_a_guards_interval_is_raised():
    run = saving(f"EVERY = 2\n{LOOP}    if step % EVERY == 0:\n        torch.save(state, path)\n")
    found = check(run, "checkpoint_every_n_steps", "EVERY = 2", "EVERY = 10", "== 0", f"== 0 or {LAST}")
    assert found.title == f"Save every 10 steps, not every 2 steps: set EVERY to 10, and add `or {LAST}`."
    assert (found.cycle_steps, found.caveat) == (10, "")


def test_a_guard_is_found_around_the_caller():
    run = saving(f"def save():\n    torch.save(state, path)\n{LOOP}    if not step % 2:\n        save()\n")
    check(run, "checkpoint_every_n_steps", "% 2", f"% 10 or {LAST}")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("step % 2 == 0", "step % 10 == 0 or step == 24"),
        ("rank == 0 and step % 2 == 0 and step > 0", "rank == 0 and (step % 10 == 0 or step == 24) and step > 0"),
        ("step % 2 == 0 or step == 24", "step % 10 == 0 or step == 24"),
    ],
)
def test_a_raised_guard_keeps_the_last_save(old, new):
    source = guarded(SAVE, "print(path)", test=old).replace("step, batch in enumerate(loader)", "step in range(1, 25)")
    check(saving(source), "checkpoint_every_n_steps", old, new)


@pytest.mark.parametrize(
    "source",
    [
        f"{LOOP}    {SAVE}\n    if loss < 0.1:\n        break\n",
        f"{LOOP}    if skipped:\n        continue\n    {SAVE}\n",
        "def main():\n" + indent(guarded(SAVE) + "    if done:\n        return\n", "    "),
        guarded(SAVE, test="total % 2 == 0") + "    if loss != loss:\n        break\n",
        guarded(SAVE, test="total % 2 == 0") + "else:\n    print()\n",
        guarded(SAVE, test="step % 2 == 0 and loss < best"),
        guarded("if loss < best:", f"    {SAVE}"),
        f"def save(step):\n    if step % 2 == 0:\n        {SAVE}\n{LOOP}    save(step)\n",
        f"def save(loss):\n    if loss > best:\n        return\n    {SAVE}\n{LOOP}    save(loss)\n",
        guarded(SAVE, "scheduler.step(loss)"),
        guarded(SAVE, "os.remove(earlier)"),
        f"import shutil\n{LOOP}    {SAVE}\n    if loss < best:\n        shutil.copy(path, 'best.pt')\n",
        f"def test():\n    torch.load(best_path)\n{LOOP}    path = name(step)\n    {SAVE}\ntest()\n",
        f"{COUNTED}    {SAVE}\n    if done >= most:\n        raise SystemExit\n",
        "try:\n"
        + indent(f"{COUNTED}    {SAVE}\n    batch = next(batches)\n", "    ")
        + "except StopIteration:\n    pass\n",
        f"{COUNTED}    state = 1\n    {SAVE}\n    del state\n{LEAVES}",
        f"{COUNTED}    state = 1\n    {SAVE}\n".replace("True", "done < most"),
    ],
)
def test_saves_are_left_alone_if_the_last_or_other_work_may_be_lost(source):
    run = saving(source)
    assert "checkpointing" in [one.cause for one in run.findings]
    assert offered(run, "checkpoint_every_n_steps") is None


@pytest.mark.parametrize(
    "source",
    [
        guarded("writer.add_scalar(b)", SAVE),
        guarded("writer.add_scalar(b)", "ema.update()"),
        guarded("b = total / 2.0", "writer.add_scalar(b)"),
        guarded("writer.add_scalar(b)", "group['lr'] = 0.1"),
        guarded("b = total / TWO", "writer.add_scalar(b)", "total = 0") + "    total += loss\n",
        guarded("writer.add_scalar(b)", "if loss > 9:", "    break"),
        f"def keep():\n    {SAVE}\n" + guarded("name = keep()", "writer.add_scalar(b)"),
        f"def report():\n    writer.add_scalar(b)\n    {SAVE}\n{LOOP}    report()\n",
    ],
)
def test_logging_is_left_alone_beside_other_work(source):
    assert offered(logging(source), "log_every_n_steps") is None


EPOCHS = "for epoch in range(4):\n"


@pytest.mark.parametrize(
    ("head", "counted", "interval"),
    [
        (EPOCHS, "(step + 1)", 30),
        (f"{EPOCHS}    done = 0\n", "done", 30),
        (f"done = 0\n{EPOCHS}", "done", 50),
        (EPOCHS, "(epoch * 30 + step)", 50),
    ],
)
def test_an_interval_is_one_that_the_counter_gets_to(head, counted, interval):
    loop = guarded("writer.add_scalar(b)", test=f"{counted} % 2 == 0") + "    done += 1\n"
    run = logging(head + indent(loop, "    "), epoch=30, steps=120)
    assert epoch_steps(run) == 30
    assert check(run, "log_every_n_steps", "% 2", f"% {interval}").title.startswith(f"Log every {interval} steps")


def test_a_flag_that_a_function_reads_by_another_name_is_left_alone():
    parse = "parser.add_argument('--every', type=int, default=2)\nargs = parser.parse_args()\n"
    source = parse + guarded("writer.add_scalar(b)", test="step % args.every == 0")
    assert command_for(logging(source), "log_every_n_steps", "python train.py") == "python train.py --every 50"
    assert offered(logging(f"def keep(opt):\n    return opt.every\n{source}"), "log_every_n_steps") is None


def test_logging_may_work_out_what_it_shows():
    source = guarded("b = total / count", "writer.add_scalar(b)", "print(b)", "total = count = 0")
    check(logging(f"{source}    total += loss\n    count += 1\n"), "log_every_n_steps", "% 2", "% 50")
    source = "N = 2\n" + guarded("b = total / N", "writer.add_scalar(b)", "total = 0", test="step % N == 0")
    check(logging(f"{source}    total += loss\n"), "log_every_n_steps", "N = 2", "N = 50")


def test_a_loop_that_logs_each_tensor_is_spaced_out_by_the_bars_counter():
    each = "    for name, weight in model.named_parameters():\n        writer.add_histogram(name, weight)\n"
    source = "bar = tqdm(range(200))\n" + LOOP.replace("step, batch in enumerate(loader)", "step in bar") + each

    def scanning(line):
        run = asking(run_of(source.replace("writer.add_histogram(name, weight)", line), steps=200), "", 0, line)
        return replace(run, findings=(replace(run.findings[0], cause="parameter-scan"),))

    new = "    if step % 50 == 0:\n" + indent(each, "    ")
    check(scanning("writer.add_histogram(name, weight)"), "log_every_n_steps", each, new)
    assert offered(scanning("weight.clamp_(-1, 1)"), "log_every_n_steps") is None


def test_one_file_may_be_loaded_after_the_loop():
    assert offered(saving(f"{LOOP}    {SAVE}\ntorch.load(path)\n"), "checkpoint_every_n_steps")


def test_the_run_shows_what_an_interval_is_and_what_an_epoch_holds():
    main = "import hydra\n@hydra.main()\ndef main(cfg):\n"
    source = main + indent(guarded(SAVE, test="step % cfg.every == 0 or step == len(loader) - 1"), "    ")
    run = run_of(source, spend(parts.SAVE, every(3, 200), SAVE, state="native"), steps=120)
    assert command_for(run, "checkpoint_every_n_steps", "python train.py").endswith("every=30")
    passes = spend(parts.VALIDATION, every(4, 150), "evaluate()", parts.MODULE, state="native")
    run = run_of("for epoch in range(30):\n" + indent(LOOP, "    ") + "    evaluate()\n", passes, steps=120, epoch=None)
    assert offered(run, "check_val_every_n_epoch").cycle_steps == 20


def test_a_new_guard_leaves_out_the_loggers_other_work():
    run = logging(f"{LOOP}    tracker.update(loss)\n    tracker.log()\n", "tracker.log()")
    check(run, "log_every_n_steps", "    tracker.log", "    if step % 50 == 0:\n        tracker.log")


@pytest.mark.parametrize("other", ["scheduler.step(score)", f"if score < best:\n    {SAVE}"])
def test_validation_is_left_alone_beside_other_work(other):
    assert offered(validating(guarded("score = evaluate()", other)), "val_check_interval") is None


@pytest.mark.parametrize(
    ("within", "after", "steers"),
    [
        ("print(score)", "", False),
        ("model.train()", "print(score)\n", False),
        ("best = min(best, score)", "", True),
        ("if score < best:\n    best = score", "", True),
        ("print(score)", "    if score < 1:\n        keep()\n", True),
    ],
)
def test_a_caveat_where_the_loop_acts_on_a_validation(within, after, steers):
    found = offered(validating(guarded("score = evaluate()", within) + after), "val_check_interval")
    assert bool(found.caveat) == steers


def test_a_cycle_is_in_steps_and_fits_twice_into_a_whole_run():
    def cycle(source, **options):
        found = offered(
            logging(source, **options), "log_every_n_steps" if "epoch" not in source else "logging_every_n_epoch"
        )
        return found and found.cycle_steps

    source = guarded("writer.add_scalar(b)")
    assert (cycle(source), cycle(source, steps=43), cycle(source, steps=43, cut_short=True)) == (50, 20, 50)
    assert cycle(source.replace("% 2", "% 15"), steps=43) is None
    assert cycle(source.replace("step %", "updates %"), steps=400, work={"accumulation": 4}) == 200
    assert cycle(f"for epoch in range(20):\n{indent(LOOP, '    ')}    writer.add_scalar(b)\n", epoch=10) == 100


def test_a_new_guard_keeps_the_last_save():
    loop = LOOP.replace("step, batch in enumerate(loader)", "step in range(steps)")
    new = "    if step % 5 == 0 or step == steps - 1:\n        torch.save"
    check(saving(f"{loop}    torch.save(state, path)\n"), "checkpoint_every_n_steps", "    torch.save", new)
    run = saving(f"{LOOP}    torch.save(state, path)\n")
    check(run, "checkpoint_every_n_steps", "    torch.save", new.replace("steps", "len(loader)"))


@pytest.mark.parametrize(
    ("head", "new_head", "guard"),
    [
        ("x, y in loader", "step, (x, y) in enumerate(loader)", "step % 5 == 0 or step == len(loader) - 1"),
        ("batch in tqdm(loader)", "step, batch in enumerate(tqdm(loader))", "step % 5 == 0 or step == len(loader) - 1"),
        ("_ in range(120)", "step in range(120)", "step % 5 == 0 or step == 119"),
        ("step in a", "batch_index, step in enumerate(a)", "batch_index % 5 == 0 or batch_index == len(a) - 1"),
    ],
)  # fmt: skip
def test_a_loop_without_a_counter_is_given_one(head, new_head, guard):
    run = saving(LOOP.replace("step, batch in enumerate(loader)", head) + f"    {SAVE}\n")
    check(run, "checkpoint_every_n_steps", head, new_head, f"    {SAVE}", f"    if {guard}:\n        {SAVE}")


@pytest.mark.parametrize(
    ("old", "new", "after"),
    [
        (f"    {SAVE}\n", f"    if done % 5 == 0:\n        {SAVE}\n", f"{SAVE}\n"),
        (f"    if done % 2 == 0 and done > 0:\n        {SAVE}\n", None, f"{SAVE}\n"),
        (f"    if is_main and done % 2 == 0:\n        {SAVE}\n", None, f"if is_main:\n    {SAVE}\n"),
    ],
)
def test_where_the_last_turn_is_not_known_it_saves_once_more_after_the_loop(old, new, after):
    run = saving(f"{COUNTED}{old}{LEAVES}print(done)\n")
    check(run, "checkpoint_every_n_steps", old, new or old.replace("% 2", "% 10"), "print(", f"{after}print(")


def test_the_save_after_the_loop_is_added_only_once():
    run = saving(f"{COUNTED}    if done % 2 == 0:\n        {SAVE}\n{LEAVES}{SAVE}\n")
    check(run, "checkpoint_every_n_steps", "% 2", "% 10")


def test_the_guard_of_the_update_is_never_touched():
    source = (
        LOOP.replace("    optimizer", "    if step % 2 == 0:\n        optimizer") + "        torch.save(state, path)\n"
    )
    assert offered(saving(source), "checkpoint_every_n_steps") is None


def test_a_new_guard_takes_all_the_loggers_calls():
    old = "    # Log.\n    writer.add_scalar(a)\n    # And b.\n    writer.add_scalar(b)\n"
    new = "    # Log.\n    if step % 50 == 0:\n" + indent(old.removeprefix("    # Log.\n"), "    ")
    check(logging(LOOP + old), "log_every_n_steps", old, new)


def test_a_result_that_steers_the_training_is_not_spaced_out():
    passes = spend(parts.VALIDATION, 50, "score = evaluate()", parts.MODULE, state="native")
    run = run_of(f"{LOOP}    score = evaluate()\n    print(score)\n", passes)
    old = "    score = evaluate()\n    print(score)\n"
    assert "if step % " in offered(run, "val_check_interval").files[Path(FILE)].decode()
    assert offered(run_of(LOOP + old.replace("print", "scheduler.step"), passes), "val_check_interval") is None


def hugging_face(arguments, *activities, steps=120, version="4.30.0", **settings):
    origins = {
        "training_args": f"TrainingArguments({arguments})",
        "fit": "trainer.train()",
        "loader": "trainer.train()",
    }
    source = f"TrainingArguments({arguments})\ntrainer.train()\n"
    settings = {f"args.{name}": value for name, value in settings.items()} | {"version.transformers": version}
    return run_of(source, *activities, under=HUGGING_FACE, origins=origins, settings=settings, steps=steps)


EVALUATES = spend(parts.VALIDATION, every(2, 80), "trainer.train()", parts.MODULE, state="native")
SAVES = spend(parts.SAVE, 30, "trainer.train()", state="native")
LOGS = spend(parts.LOGGER, 30, parts.library("remote/client.py", "post"), state="blocked")


@pytest.mark.parametrize(
    ("name", "activity", "settings", "old", "new"),
    [
        ("checkpoint_every_n_steps", SAVES, {}, "save_steps=1", "save_steps=5"),
        ("checkpoint_every_n_steps", SAVES, {"save_strategy": "epoch"}, 'save_strategy="epoch"',
         'save_strategy="steps", save_steps=5'),
        ("val_check_interval", EVALUATES, {}, "eval_steps=2", "eval_steps=10"),
        ("val_check_interval", EVALUATES, {"save_steps": 4}, "eval_steps=2, save_steps=4, load_best_model_at_end=True",
         "eval_steps=10, save_steps=10, load_best_model_at_end=True"),
        ("log_every_n_steps", LOGS, {"eval_steps": 5}, "logging_steps=5", "logging_steps=50, eval_steps=5"),
    ],
)  # fmt: skip
def test_hugging_faces_schedules(name, activity, settings, old, new):
    check(hugging_face(old, activity, **settings), name, old, new)


def test_hugging_face_keeps_its_last_save():
    def interval(**options):
        found = offered(hugging_face("save_steps=1", SAVES, **options), "checkpoint_every_n_steps")
        return found and found.cycle_steps

    assert (interval(steps=44), interval(steps=43), interval(steps=43, version="5.0.0")) == (4, None, 5)


def test_hugging_faces_best_model_is_a_caveat():
    assert not offered(hugging_face("eval_steps=2", EVALUATES), "val_check_interval").caveat
    run = hugging_face("eval_steps=2, save_steps=20, load_best_model_at_end=True", EVALUATES, save_steps=20)
    assert offered(run, "val_check_interval").caveat


def test_the_best_model_is_seen_in_a_dictionary_or_in_the_run():
    for arguments, settings in (("**{'load_best_model_at_end': True}", {}), ("out", {"load_best_model_at_end": True})):
        run = hugging_face(f"{arguments}, eval_steps=2, save_steps=20", EVALUATES, save_steps=20, **settings)
        assert offered(run, "val_check_interval").caveat


def test_hugging_faces_test_of_each_loss():
    run = asking(hugging_face("out"), "logging_nan_inf_filter", False)
    check(run, "logging_nan_inf_filter", "(out", "(out, logging_nan_inf_filter=False")


def test_hugging_faces_clearing_of_the_cache():
    run = hugging_face("out, torch_empty_cache_steps=1", torch_empty_cache_steps=1)
    check(asking(run, "empty_cache", False), "empty_cache", ", torch_empty_cache_steps=1", "")


@pytest.mark.parametrize("old", ["", " --dataloader_num_workers 0"])
def test_hugging_faces_parser_takes_flags(old):
    made = "(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()"
    origins = {"training_args": made, "fit": "trainer.train()", "loader": "trainer.train()"}
    run = asking(run_of(f"{made}\ntrainer.train()\n", under=HUGGING_FACE, origins=origins), "num_workers", 2)
    assert command_for(run, "num_workers", f"python train.py{old}") == "python train.py --dataloader_num_workers 2"


def test_hugging_faces_options():
    run = hugging_face("out", optim="adamw_torch")
    check(asking(run, "num_workers", 2), "num_workers", "(out", "(out, dataloader_num_workers=2")
    run = sound(run, "compile=True", "fused_optimizer=True", "autocast=bfloat16")
    check(run, "compile", "(out", "(out, torch_compile=True")
    check(run, "fused_optimizer", "(out", '(out, optim="adamw_torch_fused"')
    check(run, "autocast", "(out", "(out, bf16=True")


def lightning(arguments, *activities, before="", **options):
    origins = {"trainer": f"trainer = L.Trainer({arguments})", "fit": "trainer.fit(model, loader)"}
    source = "\n".join(["import torch", before, *origins.values(), ""])
    return run_of(source, *activities, under=LIGHTNING, origins=origins, **options)


def test_lightnings_options():
    run = lightning("detect_anomaly=True, callbacks=[Plot(), Stop()]", settings={"trainer.detect_anomaly": True})
    check(asking(run, "anomaly_detection", False), "anomaly_detection", "True", "False")
    assert offered(asking(run, "drop_callback", "Plot"), "drop_callback") is None
    check(asking(run, "progress_bar", False), "progress_bar", "])", "], enable_progress_bar=False)")
    run = sound(run, "compile=True", "autocast=bfloat16")
    assert check(run, "compile", "fit(model", "fit(torch.compile(model)").compiles
    check(run, "autocast", "])", '], precision="bf16-mixed")')


def test_lightnings_schedules():
    check(lightning("log_every_n_steps=1", LOGS, steps=100), "log_every_n_steps", "steps=1", "steps=50")
    passes = spend(parts.VALIDATION, every(2, 80), parts.MODULE, state="native")
    run = lightning("val_check_interval=2", passes, settings={"trainer.val_check_interval": 2}, steps=40)
    check(run, "val_check_interval", "=2", "=10")
    save = replace(parts.SAVE, parent=parts.hook("ModelCheckpoint.on_train_batch_end", "checkpoint"))
    run = lightning("", spend(save, every(2, 60), state="native"), before="ModelCheckpoint(every_n_train_steps=2)")
    check(run, "checkpoint_every_n_steps", "=2", "=6")  # The last of 43 steps to be saved is the 42nd.


def test_lightning_keeps_its_last_save():
    def saved(arguments, callback="ModelCheckpoint()", **options):
        save = replace(parts.SAVE, parent=parts.hook("ModelCheckpoint.on_train_epoch_end", "checkpoint"))
        saves = spend(save, every(5, 400), state="native")
        run = lightning(arguments, saves, before=callback, epoch=5, model_ms=20, **{"steps": 40, **options})
        found = offered(run, "save_every_n_epoch")
        return found and (found.change.partition("=")[2], found.cycle_steps, bool(found.caveat))

    assert saved("max_epochs=8") == ("4", 20, False)
    assert saved("max_epochs=8", "ModelCheckpoint(monitor='val')") == ("4", 20, True)
    assert saved("max_epochs=7", steps=35) is None
    assert saved("max_epochs=8, callbacks=[EarlyStopping('val')]") is None
    assert saved("max_epochs=27", cut_short=True)[0] == "9"
    assert saved("max_epochs=epochs", cut_short=True) is None


@pytest.mark.parametrize("made", ["", "EarlyStopping('val')", "ReduceLROnPlateau(sgd)", "ModelCheckpoint(monitor='a')"])
def test_lightning_keeps_its_last_validation(made):
    passes = spend(parts.VALIDATION, every(2, 80), parts.MODULE, state="native")
    settings = {"trainer.val_check_interval": 0.1}
    run = lightning("val_check_interval=0.1", passes, before=made, epoch=24, steps=48, settings=settings)
    found = check(run, "val_check_interval", "=0.1", "=8")
    assert (found.cycle_steps, bool(found.caveat)) == (8, bool(made))


SOUND = """\
import torch
from torch import optim
def train(net):
    optimizer = optim.SGD(net.parameters(), lr=0.1)
    for batch in loader:
        # Forward.
        loss = model(batch)
        loss = loss.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
if wide:
    model = Wide()
else:
    model = Narrow()
model.to(device)
train(model)
model = torch.load(path)
"""


def test_a_sound_plain_loop():
    seen = inspected("loss = model(batch)", operators=(operator("conv2d", (8, 3, 32, 32)),))
    run = sound(run_of(SOUND, inspect=seen), "compile=True", "fused_optimizer=True", "autocast=bfloat16")
    assert check(run, "compile", "(device)\n", "(device)\nmodel.compile()\n").title == "Add model.compile()."
    assert check(run, "fused_optimizer", "lr=0.1", "lr=0.1, fused=True").title == "Pass fused=True to SGD."
    check(run, "foreach_optimizer", "lr=0.1", "lr=0.1, foreach=True")
    check(run, "channels_last", "Narrow()\n", "Narrow()\nmodel.to(memory_format=torch.channels_last)\n")
    assert offered(sound(run_of(f"{SOUND}save_file(weights, path)\n", inspect=seen)), "channels_last") is None
    block = 'with torch.autocast("cpu", dtype=torch.bfloat16):\n            loss = model(batch)\n    '
    check(run, "autocast", "loss = model(batch)\n", block)


def test_what_is_in_force_or_not_supported_is_not_offered():
    source = SOUND.replace("lr=0.1", "fused=True").replace("train(model)", "model.compile()\ntrain(model)")
    run = sound(run_of(source, settings={"usable_cores": 1}), "compile=True", "fused_optimizer=True")
    assert candidates(run, ["python", "train.py"], Path("/job"), lambda _path: source.encode()) == []
    old = sound(run_of(SOUND, settings={"version.torch": "1.12.1"}), "compile=True")
    assert offered(old, "compile") is offered(old, "foreach_optimizer") is offered(old, "fused_optimizer") is None


def test_workers_take_a_free_core_or_else_one_of_the_threads():
    def loading(**settings):
        return sound(
            run_of("import torch\n\nDataLoader(data)\n", spend(parts.DATA, 15, parts.FETCH), settings=settings)
        )

    check(loading(), "num_workers", "(data", "(data, num_workers=2")
    changes = "(data", "(data, num_workers=1", "torch\n", "torch\n\ntorch.set_num_threads(1)\n"
    assert check(loading(threads=2, usable_cores=2), "num_workers", *changes).change == "num_workers=1 threads=1"
    assert offered(loading(threads=1, usable_cores=1), "num_workers") is None


def test_a_findings_fix_comes_before_what_is_only_worth_trying():
    source = SOUND.replace("step()\n", "step()\n        gc.collect()\n")
    collects = spend(REST, 30, "gc.collect()", state="collecting")
    run = run_of(source, collects, counters=lambda step: {"full_collections": step})
    found = candidates(run, ["python", "train.py"], Path("/job"), lambda _path: run.code[FILE].encode())
    assert (found[0].title, found[0].location.source) == ("Remove gc.collect().", "gc.collect()")


@pytest.mark.parametrize("content", [b"DataLoader(other)\n", b"def (", b"\xff\xfe\0", b"# coding: none\n", None])
def test_a_file_that_has_changed_or_is_gone_gives_nothing(content):
    def read(path):
        return path.read_bytes() if content is None else content

    run = workers("DataLoader(data)\n")
    assert candidates(run, ["python", "train.py"], Path("/job"), read) == []
    assert candidates(replace(run, code={FILE: "def ("}), [], Path("/job"), read) == []


def test_libcst_is_imported_only_to_edit():
    code = "import sys, torchwhy.cli, torchwhy.editing; sys.exit('libcst' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
