"""The hooks that are installed once a step has run on a GPU change nothing for the script."""

import subprocess
import sys
import textwrap

from gpu.recorder import with_device
from helpers import environment, write_script

PRELUDE = """
import gpu_device as device
import gc, os, pickle, sys, time, warnings
import torch, torchwhy

def train(steps=6):
    model = torch.nn.Linear(4, 1).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        model(torch.ones(2, 4).cuda()).sum().backward()
        optimizer.step()
"""


def check(source):
    script = write_script(PRELUDE + textwrap.dedent(source))
    result = subprocess.run([sys.executable, script], env=environment(**with_device()), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_subclasses_pickles_and_transforms_do_not_notice_the_hooks_on_tensors():
    check("""
        from torch.fx.experimental.proxy_tensor import make_fx

        def operators():
            graph = make_fx(lambda values: values.to("cuda") * 2)(torch.ones(3)).graph
            return [str(node.target) for node in graph.nodes]

        table, plain = {torch.Tensor.cpu: "read", torch.Tensor.to: "moved"}, operators()

        class Tabled(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                return table.get(function, False)

        with torchwhy.record() as run:
            train()
            assert {"cpu", "to"} <= vars(torch.Tensor).keys()
            tabled = torch.ones(1).as_subclass(Tabled)
            assert (tabled.cpu(), tabled.to("cuda")) == ("read", "moved")
            assert pickle.loads(pickle.dumps(torch.Tensor.tolist))(torch.ones(1)) == [1.0]
            torch.nn.LazyLinear(3).cpu()
            assert operators() == plain
            assert torch.vmap(lambda row: row.to("cuda"))(torch.ones(2, 3)).is_cuda
            with warnings.catch_warnings():
                warnings.simplefilter("error", torch.jit.TracerWarning)
                torch.jit.trace(lambda values: values.to("cuda"), torch.ones(3), check_trace=False)
        assert not [one for one in run.result.warnings if "turned off" in one]
        assert "to" not in vars(torch.Tensor)
    """)


def test_torch_compile_makes_the_same_graphs():
    check("""
        def graphs():
            def step(values):
                scale = values.to("cpu").sum().item()
                return values * 2 if values.mean() > scale else values + float(values[0])

            torch._dynamo.reset()
            made = []
            torch.compile(step, backend=lambda graph, _: made.append(graph) or graph)(torch.ones(3))
            return [[node.op for node in graph.graph.nodes] for graph in made]

        with torchwhy.record():
            train()
            assert "cpu" in vars(torch.Tensor)
            torch.compile(lambda x: torch.Tensor.cpu(x * 2), backend="eager", fullgraph=True)(torch.ones(1))
            assert "cpu" not in vars(torch.Tensor)
            recorded = graphs()
        assert recorded == graphs()
    """)


def test_no_event_is_freed_or_used_in_a_forked_child_and_later_recordings_reuse_them():
    """Either would be a call into CUDA, which a forked child does not survive."""
    check("""
        parent, made, original = os.getpid(), [], torch.cuda.Event.record

        def in_the_parent(*_):
            if os.getpid() != parent:
                os._exit(7)

        def record(event, stream=None):
            in_the_parent()
            made.append(id(event))
            original(event, stream)

        torch.cuda.Event.record, torch.cuda.Event.__del__ = record, in_the_parent

        def fork(work):
            if not (child := os.fork()):
                work()
                gc.collect()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0

        def update_on_the_cpu():
            optimizer = torch.optim.SGD([torch.ones(2, requires_grad=True)], lr=0.1)
            for _ in range(5):
                optimizer.step()

        with torchwhy.record():
            train()
            fork(update_on_the_cpu)
        fork(int)
        first = set(made)
        made.clear()
        with torchwhy.record():
            train(2)
        assert made and made[0] in first
    """)


def test_an_inspection_leaves_nothing_attached():
    check("""
        def attached():
            return sys.gettrace(), sys.getprofile(), torch.autograd._profiler_enabled()

        threads = len(sys._current_frames())
        with torchwhy.record() as run:
            train(20)
            assert attached() == (None, None, False)
        assert run.result.inspections
        for _ in range(200):
            time.sleep(0.05 * (len(sys._current_frames()) > threads))
        assert len(sys._current_frames()) == threads
    """)
