"""A SLURM of two nodes, with its own configuration, key and state."""

import os
import time

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "scancel", "scontrol", "sinfo", "squeue")
NODES = ("node1", "node2")
_MUNGE_SOCKET = "/run/munge.socket"
# It uses no cgroups, which belong to the machine. A requeued job is held back until its credentials have expired.
_CONFIGURATION = """\
ClusterName=torchwhy
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={socket},cred_expire=10
StateSaveLocation={state}/local
SlurmdSpoolDir={state}/local
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldLogFile={logs}/slurmctld.log
SlurmdLogFile={logs}/slurmd-%n.log
PlugStackConfig=/dev/null
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
SlurmdParameters=config_overrides
NodeName={nodes} CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""


def variables(state):
    return {"SLURM_CONF": str(state / "slurm.conf")}


def start(hosts, state, logs):
    text = _CONFIGURATION.format(state=state, logs=logs, socket=_MUNGE_SOCKET, nodes=",".join(NODES))
    (state / "slurm.conf").write_text(text)
    key = state / "munge.key"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    for name, host in hosts.items():
        files = [f"--{kind}-file=/run/munge.{kind}" for kind in ("log", "pid", "seed")]
        host.run("munged", "--force", f"--key-file={key}", f"--socket={_MUNGE_SOCKET}", *files)
        host.run("slurmd" if name in NODES else "slurmctld")
    _wait("SLURM's nodes to come up", 30, lambda: hosts["login"].run("sinfo", "-h", "-o%T", check=False) == "idle")


def run_job(login, script, folder, longest_s):
    """Until it has left the queue, which a requeued job has not."""
    login.run("sbatch", "--output=log.txt", "--open-mode=append", script, cwd=folder)
    _wait("the job to end", longest_s, lambda: not login.run("squeue", "-h"))


def _wait(what, seconds, condition):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.5)
