from pathlib import Path

import pytest
from helpers import environment
from jupyter_client import KernelManager

DEFINITIONS = """
import time, torch, torchwhy

def train(delay):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.utils.data.DataLoader(torch.ones(30, 2)):
        end = time.perf_counter() + delay
        while time.perf_counter() < end: pass
        model(batch).sum().backward()
        optimizer.step()

untouched = torch.autograd.backward
"""


@pytest.fixture
def cell(tmp_path_factory):
    """Runs a cell in a real kernel, and gives what it displayed."""
    home = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(transport="ipc", ip=str(home / "k"), connection_file=str(home / "kernel.json"))
    manager.start_kernel(cwd=str(Path.cwd()), env=environment(IPYTHONDIR=str(home)))
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(timeout=180)

    def execute(code):
        messages = []

        def take(message):
            messages.append(message["content"])
            if "interrupt me" in message["content"].get("text", ""):
                manager.interrupt_kernel()

        client.execute_interactive(code, output_hook=take, timeout=180)
        shown = [content.get("data") or content["ename"] for content in messages if {"data", "ename"} & set(content)]
        return shown[0] if len(shown) == 1 else shown

    yield execute
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_results_display_themselves_and_recording_can_be_repeated(cell):
    assert cell(DEFINITIONS) == []
    assert cell("with torchwhy.record() as fast:\n    train(0)") == []
    assert cell("with torchwhy.record() as broken:\n    train(0)\n    1 / 0") == "ZeroDivisionError"
    slow = cell("with torchwhy.record() as slow:\n    train(0.05)\nslow")
    assert slow["text/html"].startswith('<div class="torchwhy embedded">')
    assert "while time.perf_counter() &lt; end: pass" in slow["text/html"]
    assert "30 steps" in slow["text/plain"] and "\x1b" not in slow["text/plain"]
    assert "ZeroDivisionError" in cell("broken")["text/html"]
    assert "Where the time goes" in cell("torchwhy.load()")["text/html"]
    assert "From BASE to NEW" in cell("display(torchwhy.diff(fast, slow))")["text/html"]
    assert "Nothing has been recorded yet" in cell("torchwhy.record()")["text/plain"]
    state = "[one.result.steps for one in (fast, broken, slow)], torch.autograd.backward is untouched"
    assert cell(state)["text/plain"] == "([30, 30, 30], True)"


def test_the_magic_shows_a_report_when_a_cell_is_run_again_or_interrupted(cell):
    assert cell("%load_ext torchwhy") == [] and cell(DEFINITIONS) == []
    for _ in range(2):
        report, value = cell("%%torchwhy -o again\n\ntrain(0.01)\nanswer = 6 * 7\nanswer")
        assert "30 steps" in report["text/plain"] and value["text/plain"] == "42"
        assert "while time.perf_counter() &lt; end: pass" in report["text/html"]
    endless = "weight = torch.ones(1, requires_grad=True)\nfor step in range(10**9):\n    time.sleep(0.01)\n"
    endless += "    weight.backward()\n    if step == 40: print('interrupt me', flush=True)"
    report, error = cell(f"%%torchwhy --no-inspect\n{endless}")
    assert error == "KeyboardInterrupt" and "KeyboardInterrupt" in report["text/plain"]
    assert ".py:4   time.sleep(0.01)" in report["text/plain"]
    assert cell("%%torchwhy\nno python") == "SyntaxError" and cell("%%torchwhy --fast\nanswer = 0") == []
    assert "No training step" in cell("%%torchwhy\npass")["text/plain"]
    assert cell("answer, torch.autograd.backward is untouched")["text/plain"] == "(42, True)"
