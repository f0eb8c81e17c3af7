import asyncio
import gc
import os
import pickle
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpubridge as gb
from support import ROOT, connect, running_node


def test_a_timeout_ends_only_the_wait(stuck):
    queue, release = stuck
    future = queue.download(queue.upload([3]))
    for seconds in (0, 0.05):
        with pytest.raises(gb.TimedOutError):
            future.get(seconds)
    assert (future.done(), repr(future)) == (False, "<Future pending>")
    release()
    assert future.get() == [3]
    assert future.get() is future.get()


def test_a_deadline_or_a_cancel_fails_the_future(stuck):
    queue, _ = stuck
    late, unwanted = queue.flush().within(0.05), queue.flush()
    unwanted.cancel()
    for _ in range(2):
        with pytest.raises(gb.TimedOutError, match="after 50 ms"):
            late.get()
    with pytest.raises(gb.CancelledError):
        unwanted.get()
    assert "CancelledError" in repr(unwanted)
    with pytest.raises(TypeError, match="get"):
        bool(late)


def test_other_threads_run_while_one_waits_for_a_future_or_for_room(stuck):
    queue, release = stuck
    x = queue.allocate(1, np.int32)
    threading.Timer(0.5, release).start()
    for number in range(20_000):
        queue.fill(x, number)
    assert queue.download(x).get() == [19_999]


def test_threads_share_a_future_and_a_queue(program, stuck):
    queue, release = stuck
    flushed = queue.flush()

    def work(factor):
        flushed.get()
        x = queue.upload([1], np.float32)
        queue.launch(program.kernel("scale"), gb.over(1), x, factor, 1)
        return queue.download(x).get().item()

    with ThreadPoolExecutor(8) as pool:
        results = pool.map(work, range(200))
        release()
        assert list(results) == list(range(200))


def test_awaiting_leaves_the_loop_free(address, stuck):
    queue, release = stuck

    async def main():
        downloads = asyncio.gather(*(queue.download(queue.upload([n])) for n in range(300)))
        cluster = await gb.connect_async(address, node_timeout=60)
        assert len(await cluster.nodes()) == 2
        assert not downloads.done()
        release()
        return [each.item() for each in await downloads]

    assert asyncio.run(main()) == list(range(300))


def test_a_cancelled_task_cancels_its_future(stuck):
    queue, _ = stuck
    plain, shielded = queue.flush(), queue.flush()

    async def main():
        for waited in (plain, asyncio.shield(shielded)):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(waited, 0.02)
        assert (plain.done(), shielded.done()) == (True, False)
        with pytest.raises(gb.CancelledError):
            await plain

    asyncio.run(main())


def test_event_loops_leave_no_descriptors_behind(stuck):
    async def main():
        with pytest.raises(gb.TimedOutError):
            await stuck[0].flush().within(0.005)

    asyncio.run(main())
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(30):
        asyncio.run(main())
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) < before + 10


def test_each_error_code_has_its_class():
    header = (ROOT / "include/gpubridge/error.hpp").read_text()
    codes = re.findall(r"^  (\w+) = \d+,", header, re.MULTILINE)
    losses = re.findall(r"code == errc::(\w+)", header)
    assert "missed" in codes
    for code in codes:
        kind = getattr(gb, code.title().replace("_", "") + "Error")
        assert (kind.code, issubclass(kind, gb.LossError)) == (code, code in losses)
        copy = pickle.loads(pickle.dumps(kind("why", "where", True)))
        assert isinstance(copy, gb.Error)
        assert (type(copy), str(copy), copy.may_have_run) == (kind, "why (where)", True)


def test_failures_are_raised_where_they_show(cluster, program, queue):
    with pytest.raises(gb.CompileFailedError, match="nonsense"):
        queue.launch(cluster.compile("nonsense").kernel("k"), gb.over(1))
    with pytest.raises(gb.EntryNotFoundError, match="scale"):
        program.kernel("shrink").ready().get()
    with pytest.raises(gb.NoDeviceError):
        cluster.device("cuda:99")
    queue.launch(program.kernel("trap"), gb.grid(1, 1))
    with pytest.raises(gb.KernelFaultError) as raised:
        queue.flush().get()
    assert raised.value.may_have_run
    assert queue.device.info.node in raised.value.origin


def test_a_lost_node_is_a_loss():
    with running_node("gpubridge", "--in-memory") as node:
        queue = connect(node.address).device().queue()
        x = queue.upload([1])
        node.process.kill()
        node.process.wait()
        with pytest.raises(gb.LossError):
            queue.download(x).get()
        queue.upload(np.ones(2**20))
    with pytest.raises(gb.InvalidArgumentError):
        gb.connect("no port")


def test_a_client_waits_for_nodes_that_start_after_it(cluster):
    with pytest.raises(gb.TimedOutError):
        cluster.wait_for_nodes(3, timeout=0.1).get()
    with socket.socket() as holder, ThreadPoolExecutor() as pool:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        with pytest.raises(gb.UnreachableError):
            connect(address)
        connecting = pool.submit(connect, address, nodes=1)
        with running_node("gpubridge", "--in-memory", listen=address):
            assert connecting.result().device().info.node == address
