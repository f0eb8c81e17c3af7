import gc
import pickle
import sys
import time
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpubridge as gb
from support import PATIENCE_SECONDS, connect, output_of

CUBE = np.arange(2 * 3 * 4, dtype=np.float32).reshape(2, 3, 4)
LARGE = 2**20
PARTICLE = np.dtype([("id", "i1"), ("place", "f4", (3,)), ("mass", "f8")], align=True)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
)
def test_every_number_type_keeps_its_bits(queue, dtype):
    bits = np.random.default_rng(1).integers(0, 2 if dtype == "?" else 256, 4096, np.uint8)
    back = queue.download(queue.upload(bits.view(dtype))).get()
    assert back.dtype == dtype
    assert back.tobytes() == bits.tobytes()


@pytest.mark.parametrize(
    "values",
    [
        CUBE,
        np.asfortranarray(CUBE),
        CUBE[::-1, :, ::2],
        CUBE.transpose(1, 2, 0),
        CUBE.astype(">f4"),
        np.broadcast_to(np.float32(7), (3, 5)),
        np.arange(2 * LARGE, dtype=">i4")[::2],
        np.arange(LARGE).reshape(1024, -1).T,
        np.frombuffer(bytes(range(9)) * LARGE, np.uint32, LARGE, offset=1),
        np.float32(3),
        np.empty((0, 3), np.int16),
    ],
)
def test_any_order_or_stride_arrives_in_c_order(queue, values):
    buffer = queue.upload(values)
    assert buffer.shape == values.shape
    raw = queue.download(buffer.reshape(-1).view(np.uint8)).get()
    assert raw.tobytes() == values.astype(values.dtype.newbyteorder("=")).tobytes("C")


def test_structs_reach_a_kernel_and_packed_ones_are_refused(cluster, queue):
    source = """struct particle { signed char id; float place[3]; double mass; };
        __global__ void weigh(particle* all) {
          particle& p = all[threadIdx.x];
          p.mass = p.id * p.place[2];
        }"""
    buffer = queue.upload([(2, (0, 0, 1.5), 0), (-3, (0, 0, 2), 0)], PARTICLE)
    queue.launch(cluster.compile(source).kernel("weigh"), gb.grid(1, 2), buffer)
    assert queue.download(buffer).get()["mass"].tolist() == [3, -6]
    with pytest.raises(gb.ArgumentMismatchError, match="align=True"):
        queue.upload(np.zeros(2, [("id", "i1"), ("mass", "f8")]))


@pytest.mark.parametrize(
    "values",
    [["text"], [object()], np.zeros(1, "M8[s]"), np.zeros(1, np.longdouble), np.ma.zeros(2)],
)
def test_what_a_device_cannot_hold_is_refused(queue, values):
    with pytest.raises(gb.ArgumentMismatchError):
        queue.upload(values)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1.5], "i4"),
        ([256], "u1"),
        ([-1], "u8"),
        ([2**63], "i8"),
        ([1e39], "f4"),
        ([2**24 + 1], "f4"),
        ([1j], "f8"),
        ([2], "?"),
    ],
)
def test_a_write_never_changes_a_number_but_by_rounding(queue, values, dtype):
    with pytest.raises(gb.ArgumentMismatchError):
        queue.write(queue.allocate(1, dtype), values)


def test_writes_and_fills_take_the_buffers_type(queue):
    x = queue.allocate((3, 2), np.float32)
    queue.fill(x, 7)
    queue.write(x[1], [0.1, 2])
    queue.copy(x[1][:1], x[-1][1:])
    assert_array_equal(x.numpy(), np.float32([[7, 7], [0.1, 2], [7, 0.1]]))
    assert queue.upload([1, 2**64 - 1], np.uint64).numpy().tolist() == [1, 2**64 - 1]
    with pytest.raises(gb.OutOfRangeError):
        queue.write(x[0], [1, 2, 3])
    with pytest.raises(gb.InvalidArgumentError):
        x[::2]
    with pytest.raises(IndexError):
        x[3]


def test_a_download_fills_the_array_that_it_is_given(queue):
    x = queue.upload(CUBE)
    out = np.empty_like(CUBE)
    assert queue.download(x, out=out).get() is out
    assert_array_equal(out, CUBE)
    out.flags.writeable = False
    for wrong in (out, np.empty_like(CUBE, order="F"), np.empty(3, "f4"), np.empty(CUBE.shape)):
        with pytest.raises((gb.InvalidArgumentError, gb.ArgumentMismatchError)):
            queue.download(x, out=wrong)


@pytest.mark.parametrize("where", ["cluster", "embedded"])
@pytest.mark.parametrize("count", [100, 8 * LARGE])
def test_an_array_may_change_as_soon_as_it_was_given(request, where, count):
    cluster = request.getfixturevalue(where)
    for give in (cluster.device().queue().upload, cluster.scatter):
        values = np.ones(count, np.float32)
        made = give(values)
        values[::-1] = 0
        assert np.asarray(made).all()


def test_an_upload_that_does_not_wait_keeps_its_array_until_it_is_sent(stuck):
    queue, release = stuck
    values = np.arange(4 * LARGE)
    alive = weakref.ref(values)
    x = queue.upload(values, wait=False)
    del values
    gc.collect()
    assert alive() is not None
    release()
    assert_array_equal(queue.download(x).get(), np.arange(4 * LARGE))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while alive() is not None:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_python_makes_no_copy_of_a_large_array(queue):
    values = np.ones(8 * LARGE, np.float32)
    references = sys.getrefcount(values)
    tracemalloc.start()
    try:
        queue.download(queue.upload(values), out=values).get()
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 16
    finally:
        tracemalloc.stop()
    queue.flush().get()
    assert sys.getrefcount(values) == references


@pytest.mark.parametrize("shared_memory", ["on", "off"])
def test_nor_does_the_runtime(address, shared_memory):
    script = f"""
        def peak_mib():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
        queue = gb.connect({address!r}, node_timeout=60).device().queue()
        values = np.ones(256 << 20, np.uint8)
        before = peak_mib()
        queue.download(queue.upload(values), out=values).get()
        print(peak_mib() - before)"""
    environment = {"GPUBRIDGE_SHARED_MEMORY": "off"} if shared_memory == "off" else {}
    assert int(output_of(script, **environment)) < 64


def test_a_buffer_is_freed_with_its_last_handle(address):
    device = connect(address).device()
    x = device.queue().allocate(LARGE, np.uint8)[10:20]
    x.ready().get()
    assert device.memory().get().own_bytes >= LARGE
    del x
    assert device.memory().get().own_bytes == 0


def test_another_client_adopts_a_pickled_claim(queue, address):
    x = queue.upload(CUBE)
    with pytest.raises(TypeError, match=r"Queue\.share"):
        pickle.dumps(x)
    claim = pickle.loads(pickle.dumps(queue.share(x[1])))
    assert_array_equal(connect(address).adopt(claim), CUBE[1])


def test_too_much_memory_is_a_memory_error(queue):
    with pytest.raises(MemoryError):
        queue.allocate(2**50, np.uint8).ready().get()
    with pytest.raises(gb.OutOfMemoryError):
        queue.allocate((2**40, 2**40), np.uint8)
