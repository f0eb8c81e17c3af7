import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpubridge as gb

TYPES = {
    "bool": "?",
    "signed char": "i1",
    "unsigned short": "u2",
    "int": "i4",
    "long long": "i8",
    "size_t": "u8",
    "__half": "f2",
    "__nv_bfloat16": gb.bfloat16,
    "float": "f4",
    "double": "f8",
    "float2": "c8",
    "int3": [("x", "i4"), ("y", "i4"), ("z", "i4")],
    "colour": "i4",
    "pair": [("a", "i4"), ("b", "f4")],
}
SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
enum colour { red, green };
struct pair { int a; float b; };
struct view { const float* data; int count; };
__constant__ float weights[2];
__global__ void total(view v, const float* const* rows, float* out) {
  *out = weights[1] * (v.data[v.count - 1] + rows[1][0] + (rows[0] == nullptr));
}
__global__ void is_null(int* out, const float* p) { *out = p == nullptr; }
__global__ void place(int* out) {
  out[(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.z + threadIdx.z] = 1;
}
""" + "".join(
    f"__global__ void put{index}(void* out, {name} value) {{ *({name}*)out = value; }}\n"
    for index, name in enumerate(TYPES)
)


@pytest.fixture(scope="module")
def kernels(cluster):
    return cluster.compile(SOURCE)


def passed(kernels, queue, type_name, value):
    out = queue.allocate((), TYPES[type_name])
    queue.launch(kernels.kernel(f"put{list(TYPES).index(type_name)}"), gb.grid(1, 1), out, value)
    return queue.download(out).get()


@pytest.mark.parametrize(
    ("type_name", "value", "expected"),
    [
        ("bool", True, True),
        ("signed char", -128, -128),
        ("unsigned short", 65535, 65535),
        ("int", True, 1),
        ("int", np.int64(-5), -5),
        ("long long", -(2**63), -(2**63)),
        ("size_t", 2**64 - 1, 2**64 - 1),
        ("__half", 0.1, np.float16(0.1)),
        ("float", 0.1, np.float32(0.1)),
        ("float", np.float64(0.1), np.float32(0.1)),
        ("float", 2, 2),
        ("float", -np.inf, -np.inf),
        ("double", 5e-324, 5e-324),
        ("float2", 1 - 2j, 1 - 2j),
        ("float2", (1, -2.0), 1 - 2j),
        ("int3", (1, -2, np.int64(3)), (1, -2, 3)),
        ("colour", np.int32(1), 1),
        ("pair", np.array((4, 0.5), TYPES["pair"])[()], (4, 0.5)),
    ],
)
def test_a_number_takes_its_parameters_type(kernels, queue, type_name, value, expected):
    assert passed(kernels, queue, type_name, value).item() == expected


def test_bits_are_kept(kernels, queue):
    signalling_nan = np.uint32(0x7FA00001).view(np.float32)
    assert passed(kernels, queue, "float", signalling_nan).view(np.uint32) == 0x7FA00001
    assert passed(kernels, queue, "__nv_bfloat16", 1.5).view(np.uint16) == 0x3FC0


@pytest.mark.parametrize(
    ("type_name", "value", "words"),
    [
        ("bool", 1, "must be bool, but is 1"),
        ("signed char", 128, "outside that range"),
        ("int", 2.0, "must be i32, but is 2.0"),
        ("int", np.int64(2**31), "outside that range"),
        ("size_t", -1, "outside that range"),
        ("size_t", 2**64, "outside that range"),
        ("__half", 70000.0, "outside that range"),
        ("float", 2**24 + 1, "cannot hold exactly"),
        ("double", 10**400, "outside that range"),
        ("float", 1j, "must be f32"),
        ("float", "2", "must be f32, but is '2'"),
        ("float", np.ones(2), "upload it"),
        ("int3", (1, 2), "a vector of 3 i32"),
        ("pair", 3, "give a NumPy scalar"),
    ],
)
def test_or_is_refused_and_the_queue_goes_on(kernels, queue, type_name, value, words):
    with pytest.raises(gb.ArgumentMismatchError, match=re.escape(words)):
        passed(kernels, queue, type_name, value)
    assert passed(kernels, queue, "int", 7) == 7


def test_the_wrong_arguments_are_named(program, queue):
    scale, x = program.kernel("scale"), queue.allocate(4, np.float64)
    wrong_count = r"scale takes 3 arguments \(a buffer of f32, f32, u64\), but the launch has 1$"
    with pytest.raises(TypeError, match=wrong_count):
        queue.launch(scale, gb.over(4), x)
    with pytest.raises(TypeError, match="argument 1 of scale must be a buffer of f32, but is 0"):
        queue.launch(scale, gb.over(4), 0, 2.0, 4)
    with pytest.raises(TypeError, match=r"over\(\) or grid\(\)"):
        queue.launch(scale, 4, x, 2.0, 4)
    queue.launch(scale, gb.over(4), x, 2.0, 4)
    with pytest.raises(gb.ArgumentMismatchError, match="a buffer of f64"):
        queue.flush().get()


def test_pointers_in_structs_tables_and_variables(kernels, queue):
    x, out = queue.upload([1, 2, 3], np.float32), queue.allocate((), np.float32)
    view = gb.Struct(np.dtype([("data", np.uintp), ("count", "i4")], align=True), data=x, count=3)
    queue.write(kernels.variable(queue.device, "weights", np.float32, 2), [0, 10])
    queue.launch(kernels.kernel("total"), gb.grid(1, 1), view, queue.table([None, x[1:]]), out)
    assert out.numpy() == 10 * (3 + 2 + 1)
    flag = queue.allocate((), np.int32)
    queue.launch(kernels.kernel("is_null"), gb.grid(1, 1), flag, None)
    assert flag.numpy() == 1


def test_a_grid_has_three_axes(kernels, queue):
    out = queue.allocate(40, np.int32)
    queue.launch(kernels.kernel("place"), gb.grid((2, 3), (1, 1, 5)), out)
    assert out.numpy().tolist() == [1] * 30 + [0] * 10
    with pytest.raises(gb.InvalidLaunchError):
        gb.over(-1)


def test_options_and_files_reach_the_compiler(cluster, queue, tmp_path):
    (tmp_path / "base.cuh").write_text("constexpr int base = 40;")
    text = '#include "base.cuh"\n__global__ void answer(int* out) { *out = base + EXTRA; }'
    (tmp_path / "answer.cu").write_text(text)
    for program in (
        cluster.compile(gb.read_source(tmp_path / "answer.cu", defines={"EXTRA": 2})),
        cluster.compile(text, defines={"EXTRA": True}, headers={"base.cuh": "#define base 41"}),
    ):
        out = queue.allocate((), np.int32)
        queue.launch(program.kernel("answer"), gb.grid(1, 1), out)
        assert out.numpy() == 42
        assert [each.name for each in program.ready().get().kernels] == ["answer"]
    with pytest.raises(TypeError, match="fast_maths"):
        cluster.compile(text, fast_maths=True)


def test_a_list_is_replayed_with_new_values(program, queue):
    x, y = queue.allocate(3, np.float32), queue.allocate(3, np.float32)
    kept = []

    def body(commands, start, factor):
        commands.fill(x, start)
        commands.launch(program.kernel("scale"), gb.over(3), x, factor, 2)
        commands.copy(x, y)
        kept.append(commands)

    step = queue.device.record(body, np.float32, np.float32)
    for start, factor in ((1, 2.5), (3, -1)):
        queue.replay(step, start, factor)
        assert queue.download(y).get().tolist() == [start * factor] * 2 + [start]
    with pytest.raises(gb.ArgumentMismatchError):
        queue.replay(step, 1)
    with pytest.raises(gb.InvalidArgumentError, match="only until record"):
        kept[0].copy(x, y)
    with pytest.raises(ZeroDivisionError):
        queue.device.record(lambda _: 1 / 0)


def test_an_event_holds_another_nodes_queue(cluster, stuck):
    queue, release = stuck
    x = queue.upload([5])
    other = next(each for each in cluster.devices() if each.info != queue.device.info).queue()
    start = other.timestamp()
    other.wait(queue.barrier())
    y = other.allocate(1, x.dtype)
    other.copy(x, y)
    copied = other.download(y)
    with pytest.raises(TimeoutError):
        copied.get(timeout=0.1)
    release()
    assert copied.get() == [5]
    assert other.timestamp().since(start).get() > 0


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_gemm_takes_its_sizes_from_the_buffers(queue, transposed, batch):
    random = np.random.default_rng(2)
    a, b, c = (random.random(shape) for shape in ((*batch, 3, 4), (4, 5), (*batch, 3, 5)))
    stored_a, stored_b = (queue.upload(m.swapaxes(-1, -2) if transposed else m) for m in (a, b))
    how = {"transpose_a": transposed, "transpose_b": transposed}
    assert_allclose(gb.gemm(queue, stored_a, stored_b, **how), a @ b)
    result = gb.gemm(queue, stored_a, stored_b, queue.upload(c), alpha=2, beta=0.5, **how)
    assert_allclose(result, 2 * a @ b + 0.5 * c)
    with pytest.raises(gb.ArgumentMismatchError, match="cannot multiply"):
        gb.gemm(queue, stored_b, stored_b)


def test_gemm_in_a_list(queue):
    a, c = queue.upload(np.eye(2)), queue.allocate((2, 2), float)
    step = queue.device.record(lambda to, alpha: gb.gemm(to, a, a, c, alpha=alpha), float)
    queue.replay(step, 3)
    assert_array_equal(c, 3 * np.eye(2))


def test_a_native_function_takes_typed_numbers(queue):
    x = queue.upload([1, 5], np.float32)
    with pytest.raises(gb.ArgumentMismatchError, match="NumPy scalar"):
        queue.call("cap", x, 2.0)
    queue.call("cap", x, np.float32(2))
    assert x.numpy().tolist() == [1, 2]
