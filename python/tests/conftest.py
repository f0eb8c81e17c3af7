import os

import pytest

import gpubridge as gb
from support import KERNELS, connect, running_node


@pytest.fixture(scope="session", autouse=True)
def _own_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("GPUBRIDGE_") and name != "GPUBRIDGE_CUDA_ROOT":
                patch.delenv(name)
        patch.setenv("GPUBRIDGE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """A folder that the nodes may read and write."""
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="session")
def address(tmp_path_factory, files):
    """Of a cluster of two nodes."""
    folder = tmp_path_factory.mktemp("cluster")
    common = ("--state-dir", folder / "state", "--write-dir", files)
    with (
        running_node("probe_node", "--data-dir", folder / "data", *common) as first,
        running_node("gpubridge", "--join", first.address, *common),
    ):
        yield first.address


@pytest.fixture(scope="session")
def cluster(address):
    return connect(address)


@pytest.fixture(scope="session")
def embedded():
    return gb.embedded(devices=["cpu"])


@pytest.fixture
def queue(cluster, address):
    return cluster.device(node=address).queue()


@pytest.fixture(scope="session")
def program(cluster):
    return cluster.compile(KERNELS)


@pytest.fixture
def stuck(queue, program):
    """A queue behind a kernel that runs until the function beside it is called."""
    flag = queue.allocate(1, "int32")
    queue.launch(program.kernel("spin"), gb.grid(1, 1), flag)

    def release():
        other = queue.device.queue()
        other.write(flag, [1])
        other.flush().get()

    yield queue, release
    queue.cancel()
