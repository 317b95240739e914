"""Jobs that are looked at while they run."""

import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from helpers import environment, wait_until


class Job:
    def __init__(self, process, log):
        self.process, self.pid, self._log = process, process.pid, log

    @property
    def said(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.said or self.process.poll() is not None)
        assert text in self.said, self.said

    def family(self):
        with suppress(psutil.Error):
            return psutil.Process(self.pid).children(recursive=True)
        return []

    def kill_the_script(self):
        for process in self.family():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait(60)


@contextmanager
def running(*command, **variables):
    log = Path("job.log")
    with log.open("w") as file:
        words = list(map(str, command))
        process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=file, stderr=file, env=environment(**variables))
    job = Job(process, log)
    with process:
        try:
            yield job
        finally:
            for one in (*job.family(), process):
                with suppress(psutil.Error):
                    one.kill()


def in_one_line(text):
    return " ".join(text.split())
