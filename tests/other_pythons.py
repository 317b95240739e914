"""Repeat the fault tests with the probe in other interpreters: python tests/other_pythons.py PYTHON...

Each needs torch and nothing else. The launcher, the reader and pytest stay in the interpreter that runs this file.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parent
FILES = ["test_faults_storage.py", "test_faults_processes.py", "test_faults_signals.py", "test_run_command.py"]
# The tests that start TORCHWHY_TEST_PYTHON.
CHOSEN = (
    "another_python or sigkill or disk_fills or vanishes or stalled or recovers or forkserver or busy_threads "
    "or tracers or terminal"
)
VERSIONS = "import platform, torch; print('Python', platform.python_version(), 'with torch', torch.__version__)"


def passes(name):
    python = shutil.which(name)
    if python is None or subprocess.run([python, "-c", VERSIONS], stderr=subprocess.DEVNULL).returncode:
        print(f"{name} is not a Python that can import torch.", flush=True)
        return False
    command = [sys.executable, "-m", "pytest", "--quiet", "-k", CHOSEN, *(TESTS / file for file in FILES)]
    return subprocess.run(command, env={**os.environ, "TORCHWHY_TEST_PYTHON": os.path.abspath(python)}).returncode == 0


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    failed = [name for name in sys.argv[1:] if not passes(name)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
