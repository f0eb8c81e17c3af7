import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpubridge as gb
from support import BUILD, KERNELS, output_of

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)


class Foreign:
    """Offers nothing but DLPack, as it was before its version 1."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


@pytest.mark.parametrize(
    "values", [VALUES, VALUES.T, VALUES[::-1, 1::2], VALUES[:0], VALUES > 3, np.array(1j)]
)
def test_a_tensor_of_any_strides_is_uploaded(queue, values):
    assert_array_equal(queue.upload(Foreign(values)), values, strict=True)


def test_a_view_whose_sign_would_be_lost_is_refused(queue):
    tensor = Foreign(VALUES)
    tensor.is_neg = lambda: True
    with pytest.raises(BufferError, match="resolve_neg"):
        queue.upload(tensor)


def test_an_embedded_buffer_is_given_without_a_copy(embedded):
    queue = embedded.device().queue()
    x = queue.upload(VALUES)
    queue.launch(embedded.compile(KERNELS).kernel("scale"), gb.over(12), x, 2, 12)
    view, own = np.from_dlpack(x[1:]), np.from_dlpack(x, copy=True)
    assert_array_equal(view, 2 * VALUES[1:])
    view[0, 0] = -1
    assert (x.numpy()[1, 0], own[1, 0]) == (-1, 8)
    del x
    gc.collect()
    for _ in range(10):
        queue.upload(np.zeros_like(VALUES)).numpy()
    assert view[1, 3] == 22


def test_a_remote_buffer_is_given_as_a_copy(queue):
    x = queue.upload(VALUES)
    assert_array_equal(np.from_dlpack(x), VALUES, strict=True)
    with pytest.raises(BufferError, match="only be copied"):
        np.from_dlpack(x, copy=False)
    with pytest.raises(BufferError, match="no structs"):
        np.from_dlpack(queue.allocate(1, "i4,f4"))


def test_bfloat16_passes_both_ways(embedded, queue):
    x = embedded.device().queue().allocate(2, gb.bfloat16)
    x.device.queue().fill(x, 1.5)
    y = queue.upload(Foreign(x))
    assert y.dtype == gb.bfloat16
    assert y.view(np.uint16).numpy().tolist() == [0x3FC0] * 2


def on_the_stand_in_gpu(script):
    if not (BUILD / "stand_in").exists():
        pytest.skip("this build has no CUDA back end")
    return output_of(script, LD_LIBRARY_PATH=BUILD / "stand_in", GPUBRIDGE_STAND_IN_DEVICES=2)


def test_a_gpu_gives_the_address_that_its_kernels_see():
    script = """
        cluster = gb.embedded(devices=["cuda:1"])
        queue = cluster.device().queue()
        x = queue.allocate(4, np.uint64)
        source = "__global__ void mark(size_t* x) { *x = size_t(x); }"
        queue.launch(cluster.compile(source).kernel("mark"), gb.grid(1, 1), x)
        tensor = gb._core.Tensor(x.__dlpack__(stream=1))
        print(x.__dlpack_device__(), tensor.address == np.from_dlpack(x, device="cpu")[0])
        print(gb.embedded(devices=["cpu"]).scatter(x).reduce("max").get() == tensor.address)"""
    assert on_the_stand_in_gpu(script) == "(2, 1) True\nTrue\n"


def test_a_tensor_on_an_embedded_gpu_is_used_in_place():
    script = """
        import gc, weakref

        class Tensor:
            def __init__(self, buffer):
                self.buffer = buffer

            def __dlpack_device__(self):
                return self.buffer.__dlpack_device__()

            def __dlpack__(self, stream=None, **how):
                if "dl_device" in how:
                    return self.buffer.__dlpack__(**how)
                print("stream", stream)
                address = gb._core.Tensor(self.buffer.__dlpack__()).address
                place = self.__dlpack_device__()
                shape = self.buffer.shape
                return gb._core.export_tensor(self, address, shape, (0, 32), place).__dlpack__()

        cluster = gb.embedded(devices=["cuda:0", "cuda:1"])
        other, gpu = cluster.devices()
        queue = gpu.queue()
        theirs = queue.upload(np.arange(6, dtype=np.int32).reshape(3, 2))
        tensor = Tensor(theirs[1:])
        ours, watched = gpu.from_dlpack(tensor, copy=False), weakref.ref(tensor)
        copies = gpu.from_dlpack(tensor, copy=True), other.from_dlpack(tensor)
        del tensor
        gc.collect()
        queue.fill(ours[1], 9)
        queue.flush().get()
        print(watched() is not None, theirs.numpy().tolist())
        print([each.numpy().tolist() for each in copies])"""
    assert on_the_stand_in_gpu(script).splitlines() == [
        "stream 1",
        "True [[0, 1], [2, 3], [9, 9]]",
        "[[[2, 3], [4, 5]], [[2, 3], [4, 5]]]",
    ]


def test_a_tensor_elsewhere_is_copied_unless_that_is_forbidden(embedded, queue):
    for device in (queue.device, embedded.device()):
        assert_array_equal(device.from_dlpack(Foreign(VALUES.T)), VALUES.T, strict=True)
        with pytest.raises(BufferError, match="needs an embedded node, and a tensor on its GPU"):
            device.from_dlpack(VALUES, copy=False)


def test_a_read_only_tensor_is_told_apart():
    frozen = VALUES.copy()
    assert gb._core.Tensor(frozen.__dlpack__(max_version=(1, 0))).is_writable
    frozen.flags.writeable = False
    assert not gb._core.Tensor(frozen.__dlpack__(max_version=(1, 0))).is_writable


def test_pytorch(embedded, queue):
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.complex64):
        tensor = torch.arange(12).reshape(3, 4).to(dtype).T
        for each in (queue, embedded.device().queue()):
            assert torch.equal(torch.from_dlpack(each.upload(tensor)), tensor)
    x = embedded.device().queue().upload(torch.ones(3))
    torch.from_dlpack(x).mul_(5)
    assert x.numpy().tolist() == [5, 5, 5]
    assert embedded.scatter(torch.arange(5)).reduce("sum").get() == 10
    negated = torch.tensor([1j, 2j]).conj().imag
    with pytest.raises(BufferError, match="resolve_neg"):
        embedded.scatter(negated)
    assert embedded.scatter(negated.resolve_neg()).reduce("sum").get() == -3


def test_jax(embedded, queue):
    jnp = pytest.importorskip("jax.numpy")
    for dtype in (jnp.float32, jnp.bfloat16, jnp.int32):
        array = jnp.arange(12, dtype=dtype).reshape(3, 4)
        for each in (queue, embedded.device().queue()):
            back = jnp.from_dlpack(each.upload(array))
            assert back.dtype == dtype
            assert (back == array).all()
