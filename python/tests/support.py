"""What the tests share: the build's programs, nodes in other processes, and some kernels."""

import os
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import gpubridge as gb

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(gb.__file__).parents[2]
# Only a hang takes this long, however busy the machine is.
PATIENCE_SECONDS = 180

KERNELS = r"""
__global__ void scale(float* x, float factor, size_t count) {
  const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
  if (i < count) x[i] *= factor;
}
__global__ void spin(volatile int* flag) { while (*flag == 0) {} }
__global__ void trap() { __trap(); }
"""


@dataclass
class Node:
    process: subprocess.Popen
    address: str


@contextmanager
def running_node(program: str, *flags: object, listen: str = "127.0.0.1:0") -> Iterator[Node]:
    command = [BUILD / "bin" / program, *(["node"] if program == "gpubridge" else [])]
    command += ["--listen", listen, "--devices", "cpu", "--node-timeout", "1m"]
    with subprocess.Popen(
        [*command, *map(str, flags)], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("listening on "), f"{program} did not start"
            yield Node(process, line.split()[-1])
        finally:
            process.kill()


def connect(address: str, **options: float) -> gb.Cluster:
    return gb.connect(address, **{"node_timeout": 60, "timeout": PATIENCE_SECONDS} | options)


def script_command(script: str) -> list[str]:
    """A program that starts with the usual imports."""
    head = f"import os, sys, time\nimport numpy as np, gpubridge as gb\nKERNELS = {KERNELS!r}\n"
    return [sys.executable, "-B", "-c", head + textwrap.dedent(script)]


def run_script(script: str, **environment: object) -> subprocess.CompletedProcess:
    return subprocess.run(
        script_command(script),
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


def output_of(script: str, **environment: object) -> str:
    """It must succeed, and say nothing on its standard error."""
    done = run_script(script, **environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
