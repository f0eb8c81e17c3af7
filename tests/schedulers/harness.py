"""What the scripts of this folder share: programs, a scratch folder, and a network of their own."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

ROOT = Path(__file__).resolve().parents[2]
# Far beyond what anything here takes, even on a loaded machine.
PATIENCE_S = 180
SKIPPED = 77

Word = str | Path
Environment = dict[str, str]

os.environ["PATH"] = "{BIN_DIR}:{PATH}:{ETCD_DIR}:/usr/sbin:/sbin".format_map(os.environ)
for inherited in list(os.environ):
    is_setting = inherited.startswith(("GPUBRIDGE_", "SLURM", "SBATCH_", "CUDA_VISIBLE_"))
    if is_setting and inherited != "GPUBRIDGE_CUDA_ROOT":
        del os.environ[inherited]


def skip(reason: str) -> NoReturn:
    print(f"skipped: {reason}")
    sys.exit(SKIPPED)


def stand_in_gpus(count: int) -> Environment:
    """Nothing in a build without CUDA."""
    folder = os.environ.get("STAND_IN_DIR")
    return {"LD_LIBRARY_PATH": folder, "GPUBRIDGE_STAND_IN_DEVICES": str(count)} if folder else {}


def eventually(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"waited in vain for {what}")
        time.sleep(0.05)


def run(*command: Word) -> str:
    done = subprocess.run(
        command, check=False, capture_output=True, text=True, timeout=2 * PATIENCE_S
    )
    if done.returncode != 0:
        raise AssertionError(f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


class Program:
    """One that runs beside the test, and prints to files."""

    def __init__(self, command: list[Word], log: Path, environment: Environment) -> None:
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=os.environ | environment,
            )

    def output(self) -> str:
        return self._out.read_text()

    def errors(self) -> str:
        return self._err.read_text(errors="replace")

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def finish(self) -> int:
        return self.process.wait(PATIENCE_S)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return self.finish()

    def address(self) -> str:
        """Of a node, once it serves."""
        eventually(lambda: "\n" in self.output() or self.has_ended(), "a node to start")
        if not self.output().startswith("listening on "):
            raise AssertionError(f"a node did not start: {self.errors()}")
        return self.output().split()[2]

    def answer(self) -> Any:
        """Of a command with --json."""
        if self.finish() != 0:
            raise AssertionError(f"{self.process.args!r} failed: {self.errors()}")
        return json.loads(self.output())


class Case(unittest.TestCase):
    """Runs in a folder of its own, ends its programs, and shows their logs if it fails."""

    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="gpubridge-")).resolve()
        self.addCleanup(shutil.rmtree, self.folder)
        os.chdir(self.folder)
        os.environ["XDG_STATE_HOME"] = str(self.folder / "home")
        os.environ["TMPDIR"] = str(self.folder)
        os.environ["GPUBRIDGE_CACHE_DIR"] = str(self.folder / "cache")
        self._programs: list[Program] = []

    def tearDown(self) -> None:
        for program in self._programs:
            program.stop(signal.SIGKILL)
            # CTest shows this only after a failure.
            if errors := program.errors():
                print(f"--- {program.process.args!r}\n{errors[-3000:]}", flush=True)

    def start(self, *command: Word, environment: Environment | None = None) -> Program:
        log = self.folder / f"program-{len(self._programs)}"
        self._programs.append(Program(list(command), log, environment or {}))
        return self._programs[-1]


def move_into_namespaces() -> None:
    """Runs this script again where it has no network, and takes all its processes with it."""
    if os.getpid() == 1:
        return
    command = ["unshare", "--net", "--mount", "--uts", "--pid", "--kill-child", "--mount-proc"]
    if os.geteuid() != 0:
        command.append("--map-root-user")
    if (
        tried := subprocess.run([*command, "true"], check=False, capture_output=True, text=True)
    ).returncode:
        skip(f"this machine allows no namespaces: {tried.stderr}")
    os.execvp(command[0], [*command, sys.executable, "-B", *sys.argv])


class Network:
    """Machines on one switch. Their names are in a hosts file, and no name server is asked."""

    OWN_ADDRESS = "10.0.0.1"
    _numbers = itertools.count(2)

    def __init__(self, case: Case) -> None:
        folder = case.folder
        self._names = {"localhost": ["127.0.0.1"]}
        self._hosts = folder / "hosts"
        self._hosts.touch()
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        run("mount", "--bind", self._hosts, "/etc/hosts")
        run("mount", "--bind", folder / "nsswitch.conf", "/etc/nsswitch.conf")
        run("mount", "-t", "tmpfs", "run", "/run")
        case.addCleanup(run, "umount", "--lazy", "/etc/hosts", "/etc/nsswitch.conf", "/run")
        case.addCleanup(self._ip, "link delete switch")
        self._ip("link set lo up")
        self._ip("link add switch address 02:00:00:00:00:01 up type bridge")
        self._ip(f"address add {self.OWN_ADDRESS}/24 dev switch")

    def add_machine(self) -> str:
        """Returns its address, which none has had before."""
        address = f"10.0.0.{next(self._numbers)}"
        self._ip(f"netns add {address}")
        self._ip(f"link add to{address} up master switch type veth peer eth0 netns {address}")
        for step in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
            self._ip(f"-netns {address} {step}")
        return address

    def unplug(self, address: str) -> None:
        self._ip(f"link delete to{address}")

    @staticmethod
    def enter(address: str, host_name: str) -> list[Word]:
        """Goes before a command."""
        named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host_name]
        return ["nsenter", f"--net=/run/netns/{address}", *named]

    def resolve(self, name: str, *addresses: str) -> None:
        self._names[name] = list(addresses)
        lines = [f"{one} {each}\n" for each, known in self._names.items() for one in known]
        # In place and in one write, so that a reader never finds the file empty.
        with self._hosts.open("r+") as hosts:
            hosts.write("".join(lines).ljust(4000, "\n"))

    @staticmethod
    def _ip(arguments: str) -> None:
        run("ip", *arguments.split())
