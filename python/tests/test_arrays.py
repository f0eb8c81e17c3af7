import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpubridge as gb

VALUES = np.random.default_rng(3).normal(size=(50_000, 6)).astype(np.float32)


@pytest.fixture(scope="module")
def table(cluster):
    return cluster.scatter(np.asfortranarray(VALUES))


def test_an_array_is_cut_into_rows_and_comes_back(table):
    assert (table.shape, table.dtype, len(table)) == (VALUES.shape, VALUES.dtype, len(VALUES))
    assert_array_equal(table.gather().get(), VALUES)
    first, second = table.shards(read_only=True)
    assert first.queue.device.info.node != second.queue.device.info.node
    assert_array_equal(second.data, VALUES[second.first_row :])


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (5, 1), (2, 3, 4)])
def test_any_shape_is_kept(cluster, shape):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    array = cluster.scatter(values)
    assert array.shape == shape
    assert_array_equal(array, values, strict=True)
    assert str(shape) in repr(array)


def test_empty_rows_are_refused(cluster):
    with pytest.raises(gb.InvalidArgumentError, match="first axis"):
        cluster.scatter(np.ones((3, 0)))


def test_reductions_agree_with_numpy(table):
    wide = VALUES.astype(float)
    assert table.reduce("max").get() == VALUES.max()
    assert table.reduce("argmin").get() == VALUES.argmin()
    assert table.reduce("sum", "x > 0").get() == (VALUES > 0).sum()
    assert table.reduce("quantile", q=0.9).get() == pytest.approx(np.quantile(wide, 0.9))
    assert table.statistics("mean", "stddev").get() == pytest.approx(
        {"mean": wide.mean(), "stddev": wide.std()}
    )
    assert_allclose(table.reduce_along(0, "max").get(), VALUES.max(axis=0))
    assert_array_equal(table.histogram(4, -2, 2).get(), np.histogram(VALUES, 4, (-2, 2))[0])
    assert table.top(1).get() == [(VALUES.argmax(), VALUES.max())]


def test_a_wrong_statistic_is_refused(table):
    for wrong, words in (
        (lambda: table.reduce("total"), "expected sum, min"),
        (lambda: table.reduce("quantile"), "needs q"),
        (lambda: table.reduce("sum", q=0.5), "takes no q"),
    ):
        with pytest.raises(gb.InvalidArgumentError, match=words):
            wrong()


def test_maps_scans_folds_filters_and_keys(cluster):
    values = np.arange(1, 11, dtype=np.int32)
    x = cluster.scatter(values)
    assert_array_equal(x.map("x * 0.5", np.float32), values / 2)
    assert_array_equal(x.scan().get(), values.cumsum())
    assert x.fold(1, "a * b").get() == values.prod()
    assert_array_equal(x.filter("x > 7").get(), [8, 9, 10])
    assert x.reshape(-1, 5).shape == x.reshape((2, 5)).shape == (2, 5)
    weighed = gb.Formula("x * w + y", x=x, y=x, w=2)
    keys, sums = weighed.reduce_by_key(gb.Formula("x % 2", x=x), "sum").get()
    assert (np.asarray(keys).tolist(), np.asarray(sums).tolist()) == ([0, 1], [90, 75])


def test_expressions_name_the_fields_of_a_structured_array(cluster):
    point = np.dtype([("x", "f4"), ("y", "f4")])
    body = np.dtype([("id", "i1"), ("mass", "f8"), ("path", point, (2,))], align=True)
    values = np.zeros(100, body)
    values["mass"] = np.arange(100)
    values["path"]["y"][:, 1] = 2
    bodies = cluster.scatter(values)
    assert bodies.reduce("sum", "x.mass * x.path[1].y").get() == 9900
    assert_array_equal(bodies.filter("x.mass > 97").get(), values[98:], strict=True)


def test_kernels_make_and_change_shards(cluster):
    program = cluster.compile("""
        __global__ void count(float* out, size_t rows, size_t first, float step) {
          const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
          if (i < rows) out[i] = step * (first + i);
        }
        __global__ void add(float* y, const float* x, const float* w, int a, size_t rows) {
          const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
          if (i < rows) y[i] += a * w[1] * x[i];
        }""")
    x = cluster.generate(program.kernel("count"), 1000, np.float32, 0.5)
    y = cluster.scatter(np.ones(1000, np.float32), like=x)
    weights = cluster.replicate([0, 2], np.float32)
    cluster.launch(program.kernel("add"), y, x, weights, 3, gb.shard_rows, only_reads=[x]).get()
    assert len(y.shards()) == 2
    assert_array_equal(y, 1 + 3 * np.arange(1000))
    assert weights.on(y.shards()[1].queue).numpy().tolist() == [0, 2]


def test_files_are_read_and_written_by_the_nodes(cluster, table, files):
    table.save(files / "table.npy").get()
    assert_array_equal(np.load(files / "table.npy"), VALUES)
    assert_array_equal(cluster.load(files / "table.npy").get(), VALUES, strict=True)
    VALUES.tofile(files / "table.bin")
    raw = cluster.load_raw(files / "table.bin", np.float32, row_length=6, offset_bytes=24)
    assert_array_equal(raw.get(), VALUES[1:], strict=True)


def test_buffers_are_assembled(cluster):
    queues = [device.queue() for device in cluster.devices()]
    parts = [(queue, queue.upload(VALUES[i * 2 : i * 2 + 2])) for i, queue in enumerate(queues)]
    assert_array_equal(cluster.assemble(parts), VALUES[:4], strict=True)


def test_several_statistics_come_from_one_call(cluster, table):
    high = ("quantile", 0.99)
    whole = table.statistics("min", high).get()
    assert whole == pytest.approx({"min": VALUES.min(), high: np.quantile(VALUES, 0.99)})
    columns = table.statistics_along(0, "max", high).get()
    assert_array_equal(columns["max"], VALUES.max(0))
    assert_allclose(columns[high], np.quantile(VALUES, 0.99, 0), rtol=1e-6)
    x = cluster.scatter(np.arange(10))
    keys, found = x.statistics_by_key(gb.Formula("x % 2", x=x), "sum", ("quantile", 0.25)).get()
    assert_array_equal(keys, [0, 1])
    assert_array_equal(found["sum"], [20, 25])
    assert_array_equal(found["quantile", 0.25], [2, 3])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
def test_a_python_float_compares_as_in_numpy(cluster, dtype):
    values = np.array([0.1, 0.3, 0.3, 0.7, 2], dtype)
    x = cluster.scatter(values)
    for limit in (0.1, 0.3, np.float64(0.3), 0.7):
        assert gb.Formula("x > t", x=x, t=limit).reduce("count").get() == (values > limit).sum()
        assert gb.Formula("x == t", x=x, t=limit).reduce("count").get() == (values == limit).sum()


def test_a_python_float_beside_integers_keeps_its_bits(cluster):
    times = cluster.scatter(np.arange(4) + 1_700_000_000)
    late = gb.Formula("x * (t > t0)", x=cluster.scatter(np.ones(4, "f4")), t=times, t0=1.7e9 + 1.5)
    assert late.reduce("sum").get() == 2


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x: x.reduce_by_key(VALUES, "sum"), r"keys must be an Array.*scatter\(\)"),
        (lambda x: x.filter(VALUES > 0), r"condition must be an Array.*scatter\(\)"),
        (lambda x: gb.Formula("x * y", x=x, y=VALUES), r"y must be an Array.*scatter\(\)"),
        (lambda x: x.reduce("quantile", q=[0.1, 0.9]), "q must be one number"),
        (lambda x: x.reduce(["sum", "min"]), "a statistic must be a name"),
        (lambda x: x.reduce_along("sum", 0), "first argument must be one axis"),
        (lambda x: x.reduce_along((0,), "sum"), "first argument must be one axis"),
    ],
)
def test_a_habit_from_numpy_is_told_what_to_pass(table, mistake, advice):
    with pytest.raises(gb.ArgumentMismatchError, match=advice):
        mistake(table)


def test_a_field_may_be_named_like_a_keyword(cluster):
    rows = np.array([(1, 10), (2, 20)], np.dtype([("class", "i4"), ("new", "i4")]))
    assert cluster.scatter(rows).reduce("sum", "x.class_ * x.new_").get() == 50
