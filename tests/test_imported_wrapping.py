"""A table that a terminal wrapped reads as the clean one, and one whose lines were cut off says so."""

import json
import re

import pytest
from reports import CPU, OPERATORS, SAVER, STRATEGY, advanced, figures, pstats, read, simple, warns

from torchwhy import TorchwhyError

FUNCTIONS = [(900, 1, 9, "traceback.py:193(format_stack)"), (3, 0.5, 0.5, "{method 'item' of 'torch.Tensor' objects}")]
TITLES = ["Self CPU %", "Self CPU", "CPU total %", "CPU total", "CPU time avg", "CPU Mem", "# of Calls", "Input Shapes"]


def operators():
    """With torch's widths, so that each width breaks it at another place in a cell."""
    rule = ["-" * 40, *["-" * 12] * len(TITLES)]
    rows = [
        ["ProfilerStep*", "10.00%", "300.000ms", "100.00%", "3.000s", "1.000s", "0 B", 3, "[]"],
        [
            "evaluate_function: AddmmBackward0",
            "60.00%",
            "1.800s",
            "60.00%",
            "1.800s",
            "1.800ms",
            "-1.50 KB",
            1000,
            "[]",
        ],
        ["aten::copy_", "30.00%", "900.000ms", "30.00%", "900.000ms", "9.000ms", "80 B", 100, "[[8, 3], []]"],
    ]
    lines = [
        f"{row[0]:>40}  " + "".join(f"{cell:>12}  " for cell in row[1:])
        for row in (rule, ["Name", *TITLES], rule, *rows, rule)
    ]
    return "\n".join([*lines, "Self CPU time total: 3.000s", ""])


def ruled(layout):
    """With the names padded and rules as long as the rows, as Lightning prints them."""
    text = re.sub(r"(?m)^[^\t\n]+(?=\t)", lambda name: name[0].ljust(90), CPU + simple(layout=layout))
    return text.replace("-" * 65, "-" * len(text.split("\n")[3].expandtabs()))


TABLES = {
    **{f"simple {layout}": ruled(layout) for layout in "ABCD"},
    "no rules": re.sub(r"-{9,}\n", "", ruled("C")),
    "advanced": advanced({STRATEGY + "training_step": (9, 25.0), SAVER: (2, 3.0)}, {SAVER: FUNCTIONS}),
    "cprofile": pstats(20, [*FUNCTIONS, (1, 0, 0, "a.py:1(<module>)")]),
    "operators": operators(),
}


def wrapped(text, width):
    return "\n".join(line[at : at + width] for line in text.split("\n") for at in range(0, len(line) or 1, width))


def everything(run):
    return figures(run), run.warnings, run.work, run.profiled_s


WAYS = {
    "with tabs": wrapped,
    "expanded": lambda text, width: wrapped(text.expandtabs(), width),
    "trimmed": lambda text, width: re.sub(r" +\n", "\n", wrapped(text.expandtabs(), width)),
    "trimmed and coloured": lambda text, width: WAYS["trimmed"](text, width).replace("\n", "\x1b[0m\x1b[K\n\x1b[32m"),
    "coloured": lambda text, width: wrapped(text.expandtabs(), width).replace("\n", "\x1b(B\x1b[m\r\n\x1b[1m"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", TABLES)
def test_a_table_wrapped_at_any_width(kind, way):
    clean = everything(read(TABLES[kind]))
    widths = range(24, 190, 3 if way == "trimmed" else 11)
    assert [width for width in widths if everything(read(WAYS[way](TABLES[kind], width))) != clean] == []


@pytest.mark.parametrize("kind", ["simple C", "advanced", "operators"])
def test_a_wrapped_table_in_a_log_or_an_issue(kind):
    text, clean = TABLES[kind].expandtabs(), figures(read(TABLES[kind]))

    def stamped(lines):
        return re.sub(r"(?m)^", "2024-03-01T10:00:00Z ", lines)

    prose = "It is slow, and I have tried all that I can think of. " * 9
    for form in (
        wrapped(stamped(text), 80),
        stamped(wrapped(text, 80)),
        wrapped(re.sub(r"(?m)^", "2024-03-01T10:00:00.123456789Z stdout F ", text), 80),
        wrapped("\n".join(json.dumps({"log": line, "stream": "stdout"}) for line in text.splitlines(True)), 80),
        re.sub(r"(?m)^", "\x1b[36mtrain-1  |\x1b[0m ", wrapped(text, 80)),
        f"{prose}\n{prose}\n```\n{wrapped(text, 80)}\n```\n",
    ):
        assert figures(read(form)) == clean


def test_dots_for_rows_that_were_left_out_are_not_the_rest_of_a_row():
    text = re.sub(r" +\n", "\n", TABLES["operators"].replace("Input Shapes", "").replace("[[8, 3], []]", "\n..."))
    assert [row.calls for row in read(wrapped(text, 60)).rows] == [3, 1000, 100]


def cut(text, width):
    return "\n".join(line[:width] for line in text.expandtabs().split("\n"))


@pytest.mark.parametrize("kind", ["simple B", "simple C", "operators"])
def test_lines_that_are_cut_off_give_true_times_and_say_so(kind):
    text = TABLES[kind]
    times = {row.name: pytest.approx(row.total_s, rel=1e-3) for row in read(text).rows}
    for width in range(50, 180, 5):
        try:
            run = read(cut(text, width))
        except TorchwhyError as error:
            assert "cut off" in str(error)
            continue
        assert warns(run, "cut off") or warns(run, "cut short") or figures(run) == figures(read(text))
        assert warns(run, "no CPU total") or [row for row in run.rows if row.total_s != times[row.name]] == []


def test_a_function_whose_name_is_cut_off_says_so():
    assert warns(read(cut(TABLES["cprofile"], 70)), "cut off")


def test_an_operator_table_without_its_footer_keeps_its_total_and_finding():
    header, fetch = (line for line in OPERATORS.split("\n") if "Name" in line or "DataLoader" in line)
    run = read(f"{header}\n{fetch}\n")
    assert (run.profiled_s, [finding.cause for finding in run.findings]) == (10, ["slow-input"])


@pytest.mark.parametrize("width", [37, 1000])
@pytest.mark.parametrize("name", TABLES)
def test_a_table_in_a_long_log_reads_as_it_does_alone(name, width):
    lines = TABLES[name].expandtabs().splitlines()
    text = "".join(f"{line[at : at + width]}\n" for line in lines for at in range(0, len(line), width))
    log = "".join(f"step {step} loss 0.{step}\n" for step in range(50_000))
    assert figures(read(log + text + log)) == figures(read(text))


def test_a_long_log_keeps_its_facts_and_all_of_a_long_table():
    log = "\rEpoch 1: 12%|██ | 120/1000 [00:12<00:30, 23.1it/s]" * 30_000 + "\n"
    facts = "GPU available: True (cuda), used: False\n", "1.2 M Trainable params\n", "pytorch-lightning==1.6.0\n"
    table = pstats(20_000, [(1, 1, 1, f"module_{number}.py:1(work)") for number in range(5000)])
    long, short = read(log.join([*facts, table, ""])), read("".join([*facts, table]))
    assert (long.rows, long.work, long.settings) == (short.rows, short.work, short.settings)
    assert len(long.rows) == 5000 and long.settings["unused_gpu"] and long.work["rounded_parameters"] == "1.2 M"
