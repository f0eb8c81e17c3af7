"""One bash, into which a page's commands are typed."""

import os
import select
import shlex
import signal
import subprocess
import time
from pathlib import Path

PATIENCE_SECONDS = 600


class Terminal:
    """Keeps each command's output apart, so that a job's later lines spoil no other."""

    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        self._folder = folder
        self._commands = 0
        self._shell = subprocess.Popen(
            ["bash", "-o", "pipefail"],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        )
        # If the test is killed, the shell's input ends, and it takes its own process group along.
        self.run("trap 'kill -KILL 0' EXIT")

    def close(self) -> None:
        os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.wait()

    def run(self, command: str) -> tuple[int, str]:
        """The exit status, and both stdout and stderr."""
        status, log = self._enter(command, "$?")
        return status, log.read_text(encoding="utf-8")

    def start(self, command: str, lines: int) -> tuple[int, str]:
        """The process id of a command that ends in &, and its output once that has `lines`."""
        job, log = self._enter(command, "$!")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while log.read_bytes().count(b"\n") < lines and time.monotonic() < deadline:
            if self._enter(f"kill -0 {job}", "$?")[0] != 0:
                break
            time.sleep(0.05)
        return job, log.read_text(encoding="utf-8")

    def _enter(self, command: str, answer: str) -> tuple[int, Path]:
        assert self._shell.stdin
        assert self._shell.stdout
        self._commands += 1
        log = self._folder / f".output-{self._commands}"
        self._shell.stdin.write(
            f"{{ {command}\n}} </dev/null >{shlex.quote(str(log))} 2>&1; echo {answer}\n"
        )
        self._shell.stdin.flush()
        if not select.select([self._shell.stdout], [], [], PATIENCE_SECONDS)[0]:
            raise TimeoutError(f"{command} has not ended:\n{log.read_text(encoding='utf-8')}")
        return int(self._shell.stdout.readline()), log
