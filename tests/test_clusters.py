"""What `make cluster` shows under SLURM, torchrun and Ray, held here with their variables and synthetic files."""

import json
import os
import runpy
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import execute, invoke, torchwhy, write_script

from torchwhy import load, record
from torchwhy.errors import TorchwhyError
from torchwhy.launch import child, record_command, slurm
from torchwhy.launch.folder import attempt_folder, create_folder, newest_recording, write_manifest
from torchwhy.launch.job import current_job
from torchwhy.launch.members import gathers_report
from torchwhy.probe import records

synthetic = runpy.run_path(str(Path(__file__).parent.parent / "benchmarks" / "many_ranks.py"))
C10D = "torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint a:1"


@contextmanager
def variables(**values):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in values.items():
            patch.setenv(name, str(value))
        yield


def task(number, tasks=2, step=0, job=7, restarts=0):
    values = {"SLURM_JOB_ID": job, "SLURM_STEP_ID": step, "SLURM_STEP_NUM_TASKS": tasks, "SLURM_PROCID": number}
    return {**values, "SLURM_RESTART_COUNT": restarts} if restarts else values


def enter(folder, command="python", **values):
    with variables(**values):
        return create_folder(folder and attempt_folder(Path(folder)), command.split())


def write_rank(folder, rank, windows=5, attempt="1/0", **header):
    synthetic["write_rank"](Path(folder), rank, 2, lambda *_: 0.0, windows=windows, hooks=0, attempt=attempt)
    path = Path(folder, f"process-{rank}-{attempt.replace('/', '-')}.jsonl")
    first, rest = path.read_text().split("\n", 1)
    path.unlink()
    Path(folder, f"process-{os.urandom(4).hex()}.jsonl").write_text(f"{json.dumps(json.loads(first) | header)}\n{rest}")


def steps(run):
    return [rank.steps for rank in run.ranks]


def test_each_attempt_of_a_requeued_job_is_kept_apart_and_named():
    for restarts, windows in enumerate([9, 5, None]):
        for rank in range(2):
            folder, _ = enter("out", **task(rank, restarts=restarts))
            if windows:
                write_rank(folder, rank, windows)
    latest, first = load("out"), load("out/manifest.json")
    assert (steps(latest), steps(first), steps(load("out/attempt-2"))) == ([100, 100], [180, 180], [100, 100])
    assert latest.warnings == (
        "This is attempt 2 of SLURM job 7, which was requeued.",
        "Other attempts of this job: out/attempt-3, out/manifest.json.",
    )
    assert first.warnings == ("This is attempt 1 of SLURM job 7, which was requeued.",)
    for path in Path("out").glob(records.PROCESS_FILES):
        os.utime(path, (0, 0))
    assert newest_recording() == Path("out/attempt-2")
    for other in (task(0, job=8, restarts=1), task(0, job=8), task(0, restarts=1)):
        with pytest.raises(TorchwhyError, match="never overwritten"):
            enter("out", **other)


def test_a_requeued_job_is_kept_out_of_another_jobs_later_attempt():
    enter("out", **task(0, tasks=1, restarts=1))
    with pytest.raises(TorchwhyError):
        enter("out", **{**task(0, tasks=1, restarts=2), "SLURM_JOB_ID": "9"})


def test_a_requeued_job_may_land_on_a_host_with_a_disk_of_its_own():
    for host, rank, restarts in [("a", 0, 0), ("b", 1, 0), ("a", 0, 1), ("c", 1, 1)]:
        write_rank(enter(f"hosts/{host}", **task(rank, restarts=restarts))[0], rank, 9 - 4 * restarts)
    for host in "abc":
        shutil.copytree(f"hosts/{host}", "flat", dirs_exist_ok=True)
    assert steps(load("hosts")) == steps(load("flat")) == [100, 100]


def test_the_command_and_the_api_both_survive_a_requeue():
    for restarts in range(2):
        with variables(**task(0, tasks=1, restarts=restarts)):
            assert invoke("run", "-o", "out", "--", "true").exit_code == 0
            with record("block") as recording:
                pass
    assert recording.path.match("block/attempt-2") and Path("out/attempt-2", records.MANIFEST).exists()


def test_a_damaged_attempt_number_gets_a_message():
    folder, manifest = enter("out", **task(0, tasks=1))
    write_manifest(folder, {**manifest, "attempt": "x"})
    assert "is damaged" in invoke("report", "out").stderr


def by_hand(command):
    return [
        (command.format(node=node, at=at), task(0, tasks=1, step=node)) for node, at in enumerate(["localhost", "a"])
    ]


@pytest.mark.parametrize(
    "launchers",
    [
        by_hand("torchrun --nnodes 2 --node-rank {node} --master-addr {at} train.py"),
        by_hand("torchrun --nnodes=2 --rdzv_backend=c10d --rdzv_endpoint={at}:1 --node_rank=0 train.py"),
        by_hand("torchrun --nnodes=2 --rdzv_backend=c10d --rdzv_endpoint={at} train.py"),
        by_hand("accelerate launch --num_machines 2 --machine_rank {node} --main_process_ip {at} train.py"),
        by_hand("deepspeed --hostfile h --no_ssh --node_rank {node} --master_addr {at} train.py"),
        [(C10D, {**task(number), "SLURM_TASK_PID": os.getpid(), "RANK": 0, "WORLD_SIZE": 8}) for number in range(2)],
    ],
    ids=["static", "c10d", "no port", "accelerate", "deepspeed", "the batch script's RANK"],
)
def test_launchers_that_differ_share_a_folder(launchers):
    assert [enter("out", command, **values)[1]["member"] for command, values in launchers] == [0, 1]


def test_jobs_that_meet_at_other_hosts_get_folders_of_their_own():
    command = "torchrun --nnodes 2 --node-rank {} --master-addr {}"
    assert enter(None, command.format(0, "a"))[0] != enter(None, command.format(1, "b"))[0]


def test_a_replacement_gets_in_only_if_the_job_is_elastic():
    elastic = f"{C10D} --max-restarts 10"
    for _ in range(2):
        enter("fixed", C10D)
    with pytest.raises(TorchwhyError, match="never overwritten"):
        enter("fixed", C10D)
    lost, survivor = enter("out", elastic), enter("out", elastic)
    write_manifest(lost[0], {**lost[1], "host": "lost", "ended": 1.0})
    replacement = enter("out", elastic)
    for folder, manifest in (survivor, replacement):
        write_manifest(folder, {**manifest, "ended": 1.0})
    assert (replacement[1]["member"], gathers_report(Path("out"))) == (2, True)
    with pytest.raises(TorchwhyError, match="never overwritten"):
        enter("out", elastic)

    restarted = [{"RANK": rank, "WORLD_SIZE": 2, "TORCHELASTIC_MAX_RESTARTS": 1} for rank in (0, 1, 1, 0)]
    assert [enter("block", **values)[1]["member"] for values in restarted] == [0, 1, 2, 3]


def test_what_is_not_a_member_of_a_job():
    for values in ({"SLURM_PROCID": 0, "SLURM_NTASKS": 4}, {**task(0), "SLURM_PTY_PORT": 1, "SLURM_TASK_PID": 0}):
        with variables(**values):
            assert current_job(["python"]) is None
    with variables(**task(0), SLURM_PTY_PORT=1, SLURM_TASK_PID=os.getpgrp()):
        assert current_job(["python"]).members == 2


def test_restarts_are_matched_though_each_agent_has_its_own_count():
    synthetic["write_manifest"](Path("out"))
    for rank, attempt, started, windows in [(0, "1/0", 10, 3), (1, "1/0", 90, 3), (0, "1/0", 20, 6), (1, "1/1", 95, 6)]:
        write_rank("out", rank, windows, attempt, started=started, host=f"node{rank}")
    run = load("out")
    assert (steps(run), run.warnings[0].endswith("which was number 2 to start.")) == ([120, 120], True)


def test_ranks_that_change_hosts_are_not_matched_by_the_hosts_clocks():
    synthetic["write_manifest"](Path("out"))
    for rank, host, started, windows in [(0, "a", 10, 3), (1, "b", 9000, 3), (0, "a", 20, 6), (1, "c", 20, 6)]:
        write_rank("out", rank, windows, started=started, host=host)
    assert steps(load("out")) == [120, 120]


def test_the_files_of_torchruns_agents_do_not_keep_copied_folders_apart():
    for rank in range(2):
        folder, _ = enter(f"hosts/{rank}", **task(rank))
        write_rank(folder, rank)
        header = {"type": "header", "format": 1, "pid": 1, "started": 1}
        (folder / "process-agent.jsonl").write_text(json.dumps(header) + "\n")
    assert steps(load("hosts")) == [100, 100]


@pytest.mark.parametrize("skew_s", [-3600, 3600])
def test_the_wait_for_other_ranks_ignores_the_file_servers_clock(skew_s, monkeypatch):
    Path("stop-1").write_text("2")
    os.utime("stop-1", (time.time() + skew_s,) * 2)
    limit = child._Limit(Path())
    assert not limit.is_reached()
    monkeypatch.setattr(child, "_OTHER_RANKS_WAIT_S", -1)
    assert limit.is_reached()


def test_srun_is_asked_to_end_its_tasks():
    Path("srun").symlink_to(shutil.which("sh"))
    script = "trap 'echo > asked; exit' TERM; echo 1 > $TORCHWHY_FOLDER/stop-1; while :; do sleep 0.05; done"
    assert record_command(["./srun", "-c", script], Path("out"), steps=1).stopped_at_limit
    assert Path("asked").exists()


@pytest.mark.parametrize(
    ("listed", "exported"),
    [
        ("NONE", "OURS,PYTHONPATH=shim"),
        ("A=1,B", "A=1,B,OURS,PYTHONPATH=shim"),
        ("PYTHONPATH", "OURS,PYTHONPATH=shim:theirs"),
        ("PYTHONPATH=given", "OURS,PYTHONPATH=shim:given"),
        ("ALL,A=1", None),
    ],
)
def test_srun_is_told_to_export_our_variables_and_no_others(listed, exported):
    with variables(SLURM_EXPORT_ENV=listed, PYTHONPATH="theirs"):
        assert slurm.exporting({"OURS": "1", "PYTHONPATH": "shim:theirs"}, "shim").get("SLURM_EXPORT_ENV") == exported


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("sbatch job.sh", "inside the batch script"),
        ("srun -n2 --export=NONE python train.py", "Put srun first"),
        ("srun --export=ALL,A=1 python train.py", "so far"),
    ],
)
def test_why_nothing_was_recorded_under_slurm(command, reason):
    enter("out", command)
    assert reason in invoke("report", "out").stderr


def test_a_host_without_the_folder_says_so():
    write_script("", "torch.py")
    done = execute(
        sys.executable,
        "-c",
        "import torch",
        PYTHONPATH=records.SHIM_FOLDER,
        TORCHWHY_FOLDER="elsewhere",
        TORCHWHY_STRICT="",
    )
    assert (done.returncode, "which has no elsewhere" in done.stderr) == (0, True), done.stderr


# The names that are hooked, and the order in which Ray calls them. `make cluster` runs Ray itself.
RAY = {
    "job_config.py": """
        class JobConfig:
            def set_runtime_env(self, runtime_env):
                self.runtime_env = runtime_env
    """,
    "_private/worker.py": "def connect(node, job_config=None): pass",
    "train/torch/config.py": """
        class TorchConfigContextManager:
            def __enter__(self): pass
            def __exit__(self, kind, error, traceback): pass
    """,
    "train/v2/_internal/execution/context.py": """
        class TrainContext:
            def _sync_checkpoint_dir_name_across_ranks(self, name): pass
    """,
    "train/v2/_internal/execution/collective_impl.py": "def barrier(): pass\ndef broadcast_from_rank_zero(data): pass",
}
RAY_JOB = """
    import json, os, threading, types
    import torch, torch.testing._internal.distributed.fake_pg
    from ray._private import worker
    from ray.job_config import JobConfig
    from ray.train.torch.config import TorchConfigContextManager
    from ray.train.v2._internal.execution import collective_impl, context

    for head, theirs in [(True, {}), (False, {}), (False, {"env_vars": {"PYTHONPATH": "lib", "A": "1"}})]:
        job, before = JobConfig(), json.dumps(theirs)
        job.set_runtime_env(theirs)
        worker.connect(types.SimpleNamespace(head=head), job_config=job)
        assert json.dumps(theirs) == before
        print(json.dumps(job.runtime_env), flush=True)

    def train():
        weight = torch.ones(1, requires_grad=True)
        with TorchConfigContextManager():
            for _ in range(5):
                weight.backward()
                context.TrainContext()._sync_checkpoint_dir_name_across_ranks(None)
                collective_impl.barrier()
            raise KeyError

    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=torch.distributed.HashStore())
    thread = threading.Thread(target=train)
    thread.start()
    thread.join()
    os._exit(0)
"""


def test_rays_workers_are_followed_and_end_before_they_are_killed():
    for name, text in RAY.items():
        write_script(text, f"ray/{name}")
    done = torchwhy("run", "-o", "out", write_script(RAY_JOB))
    own, running, with_path = map(json.loads, done.stdout.splitlines())
    assert (own, running["env_vars"][records.ENV_FOLDER]) == ({}, str(Path("out").resolve())), done.stderr
    assert running["env_vars"]["PYTHONPATH"] == records.SHIM_FOLDER + ":${PYTHONPATH}"
    assert (with_path["env_vars"]["PYTHONPATH"], with_path["env_vars"]["A"]) == (records.SHIM_FOLDER + ":lib", "1")
    run = load("out")
    assert (run.steps, run.complete, run.failure) == (5, True, "KeyError")
    waits = {row.name.partition(" at ")[0] for row in run.rows}
    assert waits >= {"[Collective]ray.train.report", "[Collective]ray.train.collective.barrier"}


def test_an_empty_entry_that_ray_leaves_hides_no_module():
    write_script("raise SystemExit(1)", "json.py")
    script = write_script("import json", "elsewhere/train.py")
    assert execute(sys.executable, script, PYTHONPATH=records.SHIM_FOLDER + os.pathsep).returncode == 0
