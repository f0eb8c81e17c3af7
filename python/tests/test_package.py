"""The stubs, the names, the reprs and the manual."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpubridge as gb
from support import PATIENCE_SECONDS, ROOT, running_node

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_stub_is_that_of_the_module(tmp_path):
    command = [sys.executable, "-B", "-m", "nanobind.stubgen", "-q", "-m", "gpubridge._core", "-o"]
    subprocess.run([*command, tmp_path / "_core.pyi"], check=True)
    stub = ROOT / "python/gpubridge/_core.pyi"
    assert stub.read_text() == (tmp_path / "_core.pyi").read_text(), (
        f"renew it: {' '.join(command)} {stub}"
    )


def test_the_version_and_the_public_names_are_declared():
    assert f'\nversion = "{gb.__version__}"\n' in (ROOT / "pyproject.toml").read_text()
    public = {name for name, value in vars(gb).items() if not inspect.ismodule(value)}
    assert {name for name in public if not name.startswith("_")} == set(gb.__all__)


def test_handles_print_what_and_where_they_are(cluster, address, program, queue):
    assert repr(cluster).startswith("<Cluster with 2 devices\n  cpu at 127.0.0.1:")
    assert f"<td>cpu</td><td>{address}</td>" in cluster._repr_html_()
    assert (
        repr(queue.allocate((2, 3), np.float32)) == f"<Buffer float32 (2, 3) on cpu at {address}>"
    )
    scale = program.kernel("scale")
    scale.ready().get()
    assert repr(scale).startswith("<Kernel scale(float*, float, unsigned long)")
    assert re.fullmatch(
        r"<Array float64 \(300000,\), 2.289 MiB in 2 shards\n"
        r"  rows 0:(\d+) on cpu at \S+\n  rows \1:300000 on cpu at \S+>",
        repr(cluster.scatter(np.zeros(300_000))),
    )


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search(r"```py(thon|con)\n", page.read_text())],
    ids=lambda page: page.name,
)
def test_the_snippets_of_the_manual_run(page, tmp_path):
    state = ("--state-dir", tmp_path / "state")
    with (
        running_node("sample_tally", "--data-dir", tmp_path / "data", *state) as first,
        running_node("gpubridge", "--join", first.address, *state),
    ):
        runner = Path(__file__).with_name("run_snippets.py")
        command = [sys.executable, "-B", runner, page, first.address]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=2 * PATIENCE_SECONDS)
