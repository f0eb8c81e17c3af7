"""Ray's side of main.cpp: calls to an actor that adds a number."""

import importlib
import os
import socket
import sys
import tempfile

from rounds import serve


class Adder:
    def __init__(self) -> None:
        self.total = 0

    def add(self, amount: int) -> int:
        self.total += amount
        return self.total


def call(count: int) -> None:
    global calls
    for _ in range(count):
        ray.get(adder.add.remote(1))
    calls += count


def pipeline(count: int) -> None:
    global calls
    ray.get([adder.add.remote(1) for _ in range(count)])
    calls += count


if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("Ray listens on every interface, so run this through scripts/bench")
# Ray and its processes print on the standard output.
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# Otherwise it looks for a route to the internet, to learn its own address.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
ray = importlib.import_module("ray")
calls = 0
with tempfile.TemporaryDirectory(prefix="ray-") as folder:
    os.environ["HOME"] = folder  # It leaves a file there.
    ray.init(address="local", include_dashboard=False, logging_level="error", _temp_dir=folder)
    try:
        adder = ray.remote(Adder).remote()
        work = {"call": call, "pipeline": pipeline}
        serve(answers, work, lambda: bool(ray.get(adder.add.remote(0)) == calls))
    finally:
        ray.shutdown()
