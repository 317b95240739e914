"""Hosts made of Linux namespaces, on a network that has no way out.

Nothing is added to the machine's own network or mounts. A host's first process reads a pipe from this one, so however
this one ends, the kernel ends all of the host's processes and frees the rest.
"""

import subprocess
from contextlib import ExitStack, contextmanager

# The first has the switch. No packet leaves the namespaces, so these cannot clash with a real network.
ADDRESSES = {"login": "10.77.0.1", "node1": "10.77.0.11", "node2": "10.77.0.12"}
# Ray finds its own address by looking up the route to this one. Here it is another address of the first host.
_RAYS_LANDMARK = "8.8.8.8"
PROGRAMS = ("unshare", "nsenter", "ip", "mount")
_SPACES = ("--net", "--uts", "--ipc", "--mount")
UNSHARE = ("unshare", *_SPACES, "--pid", "--fork", "--kill-child", "--mount-proc")
# A /run of its own hides the sockets of the machine's munge, SLURM and name service.
_BOOT = """
echo "$1" > /proc/sys/kernel/hostname
mount --bind "$2/hosts" /etc/hosts
for folder in "$2/local" /run /dev/shm; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
ip link set lo up
echo up
cat
exit
"""


class Host:
    def __init__(self, pid, environment):
        self.pid, self._environment = pid, environment

    def run(self, *command, cwd="/", check=True):
        """Give what it prints."""
        enter = ["nsenter", f"--target={self.pid}", *_SPACES, f"--pid=/proc/{self.pid}/ns/pid_for_children"]
        words = [*enter, "env", f"--chdir={cwd}", *map(str, command)]
        options = {"env": self._environment, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(words, check=check, **options).stdout.strip()

    def ip(self, line):
        """With the machine's process ids, by which it can name another host."""
        command = ["nsenter", f"--target={self.pid}", "--net", "ip", *line.split()]
        subprocess.run(command, check=True, capture_output=True, text=True)


@contextmanager
def _boot(name, state, environment):
    command = [*UNSHARE, "sh", "-ec", _BOOT, "sh", name, state]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as first:
        if not first.stdout.readline():
            raise subprocess.CalledProcessError(first.wait(), UNSHARE, stderr=f"{name} did not start.")
        yield Host(first.pid, environment)


@contextmanager
def network(state, environment):
    """The hosts by name. They share all files but `state`/local, where each has a disk that no other can see."""
    (state / "local").mkdir()
    names = {"localhost": "127.0.0.1", **ADDRESSES}
    (state / "hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
    with ExitStack() as stack:
        hosts = {name: stack.enter_context(_boot(name, state, environment)) for name in ADDRESSES}
        login = hosts["login"]
        login.ip("link add eth0 type bridge")
        for name, host in hosts.items():
            if host is not login:
                login.ip(f"link add {name} master eth0 up type veth peer name eth0 netns {host.pid}")
            host.ip(f"address add {ADDRESSES[name]}/24 dev eth0")
            host.ip("link set eth0 up")
            host.ip(f"route add {_RAYS_LANDMARK} dev eth0")
        login.ip(f"address add {_RAYS_LANDMARK} dev eth0")
        yield hosts
