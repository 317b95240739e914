"""Record real jobs under a SLURM of our own, on two hosts made of namespaces, and check each report.

docs/clusters.md says what is run, and how to add a job.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from field.run import FIELD, install

from . import hosts, slurm
from .checks import EXPECTED, check

CLUSTER = Path(__file__).resolve().parent
_PACKAGES = "On Debian: apt-get install slurmctld slurmd slurm-client munge iproute2 faketime g++"
_LONGEST_S = 180
# Only a folder with this file in it is ever emptied.
_OURS = "made-by-make-cluster"


def why_not_here():
    if sys.platform != "linux" or os.geteuid():
        return "it needs root on Linux, to make namespaces and to start SLURM in them."
    if missing := [name for name in (*hosts.PROGRAMS, *slurm.PROGRAMS, "faketime", "g++") if not shutil.which(name)]:
        return f"it needs {', '.join(missing)} on the PATH. {_PACKAGES}"
    trial = subprocess.run([*hosts.UNSHARE, "true"], capture_output=True, text=True)
    return f"namespaces are not allowed here ({trial.stderr.strip()})." if trial.returncode else None


def programs_for(name, envs):
    """A job that is named after a library has that library's Python. torchwhy is always this one's."""
    pins, own = CLUSTER / "pins" / f"{name.partition('-')[0]}.txt", Path(sys.executable).parent
    if not pins.exists():
        return [own]
    install(envs / "base", FIELD / "base.txt")
    install(envs / pins.stem, pins, envs / "base")
    return [envs / pins.stem / "bin", own]


def environment(state, programs):
    """Only the PATH is inherited, so that no variable can lead to another SLURM or Ray, or to a proxy."""
    # Without this file Ray asks the clouds' metadata services where it is, even with usage statistics off.
    (state / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        **slurm.variables(state),
        "PATH": os.pathsep.join(map(str, [*programs, os.environ["PATH"]])),
        "HOME": str(state),
        "TMPDIR": str(state / "local"),
        "LANG": "C.UTF-8",
        "OMP_NUM_THREADS": "1",
        "MASTER_ADDR": slurm.NODES[0],
        "MASTER_PORT": "29500",
        "RAY_USAGE_STATS_ENABLED": "0",
        # ray.train.report waits for the next of these checks, which is otherwise up to 2 s away.
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.02",
    }


def run_job(name, programs, folder):
    """On a new cluster, so that nothing is left of the job before. The folder is its shared disk."""
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(CLUSTER / "scripts", folder)
    (folder / _OURS).touch()
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch)
        with hosts.network(state, environment(state, programs)) as cluster:
            slurm.start(cluster, state, folder)
            slurm.run_job(cluster["login"], CLUSTER / "jobs" / f"{name}.sh", folder, _LONGEST_S)


def try_job(name, envs, folder):
    if folder.exists() and not (folder / _OURS).exists():
        return [f"{folder} is in the way, and is not an earlier run's"]
    try:
        programs = programs_for(name, envs)
    except subprocess.CalledProcessError:
        return ["its environment could not be installed"]
    try:
        run_job(name, programs, folder)
    except subprocess.CalledProcessError as error:
        return [f"the cluster failed: {' '.join(error.stderr.split())}"]
    except TimeoutError as error:
        return [str(error)]
    return list(check(folder, EXPECTED[name]))


def main():
    parser = argparse.ArgumentParser(prog="python -m cluster", description=__doc__)
    parser.add_argument("names", nargs="*", help="jobs, such as requeue; by default all")
    parser.add_argument("--envs", type=Path, default=CLUSTER.parent / ".venv-field", help="folder of environments")
    parser.add_argument("--out", type=Path, default=CLUSTER / "out", help="folder of logs, recordings and reports")
    args = parser.parse_args()
    if unknown := set(args.names) - set(EXPECTED):
        parser.error(f"no job is named {', '.join(sorted(unknown))}. There are: {', '.join(EXPECTED)}")
    if reason := why_not_here():
        sys.exit(f"The cluster cannot run: {reason}")

    names, failed = args.names or list(EXPECTED), 0
    for name in names:
        started = time.monotonic()
        faults = try_job(name, args.envs.resolve(), args.out.resolve() / name)
        line = f"{'FAIL' if faults else 'ok':4}  {name:22}  {time.monotonic() - started:3.0f} s  {'; '.join(faults)}"
        print(line.rstrip(), flush=True)
        failed += bool(faults)
    print(f"{len(names) - failed} of {len(names)} passed. The logs and reports are in {args.out}.")
    return 1 if failed else 0


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted. The cluster has been taken down.")
