import numpy as np
import pytest

import gpubridge as gb


@pytest.fixture
def group(cluster):
    return gb.Group([device.queue() for device in cluster.devices()])


def upload(group, *rows):
    return [queue.upload(row, np.int32) for queue, row in zip(group.queues, rows, strict=True)]


CASES = {
    "broadcast": (lambda g, x, _: g.broadcast(x, root=1), [[30, 40], [30, 40]], None),
    "reduce": (lambda g, x, _: g.reduce(x, "max"), [[30, 40], [30, 40]], None),
    "all_reduce": (lambda g, x, _: g.all_reduce(x), [[31, 42], [31, 42]], None),
    "all_reduce out": (
        lambda g, x, y: g.all_reduce(x, "product", out=[each[:2] for each in y]),
        None,
        [[30, 80, 0, 0]] * 2,
    ),
    "all_gather": (lambda g, x, _: g.all_gather(x), [[1, 40], [1, 40]], None),
    "all_gather out": (lambda g, x, y: g.all_gather(x, out=y), None, [[1, 2, 30, 40]] * 2),
    "reduce_scatter": (lambda g, x, _: g.reduce_scatter(x), [[31, 2], [30, 42]], None),
    "reduce_scatter out": (
        lambda g, x, y: g.reduce_scatter(x, out=[each[:1] for each in y]),
        None,
        [[31, 0, 0, 0], [42, 0, 0, 0]],
    ),
    "all_to_all": (lambda g, x, _: g.all_to_all(x), [[1, 30], [2, 40]], None),
    "all_to_all out": (
        lambda g, x, y: g.all_to_all(x, out=[each[2:] for each in y]),
        None,
        [[0, 0, 1, 30], [0, 0, 2, 40]],
    ),
    "gather": (lambda g, x, y: g.gather(x, y[1], root=1), None, [[0] * 4, [1, 2, 30, 40]]),
    "scatter": (
        lambda g, x, y: g.scatter([each[:1] for each in y], x[0]),
        None,
        [[1, 0, 0, 0], [2, 0, 0, 0]],
    ),
    "send": (lambda g, x, y: g.send((1, x[1]), (0, y[0])), None, [[30, 40, 0, 0], [0] * 4]),
}


@pytest.mark.parametrize("in_a_list", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_each_collective(group, name, in_a_list):
    command, expected_x, expected_y = CASES[name]
    x, y = upload(group, [1, 2], [30, 40]), upload(group, [0] * 4, [0] * 4)
    if in_a_list:
        assert group.record(lambda to: command(to, x, y)).repeat(1).get() == 1
    else:
        command(group, x, y)
    assert [each.numpy().tolist() for each in x] == (expected_x or [[1, 2], [30, 40]])
    assert [each.numpy().tolist() for each in y] == (expected_y or [[0] * 4] * 2)


def test_a_loop_ends_on_the_nodes(cluster, group):
    check = cluster.compile("__global__ void check(int* d, const int* x, int n) { *d = *x >= n; }")
    x, done = upload(group, [1], [1]), upload(group, [0], [0])

    def body(commands):
        commands.all_reduce(x)
        for member in range(len(commands)):
            commands.on(member).launch(
                check.kernel("check"), gb.grid(1, 1), done[member], x[member], 1000
            )

    loop = group.record(body)
    assert loop.repeat(100, until=done).get() == 10
    assert loop.rounds().get() == 10
    assert x[1].numpy() == [1024]


def test_members_that_do_not_fit_are_refused(group):
    x = upload(group, [1], [2])
    with pytest.raises(gb.InvalidArgumentError, match="each of the 2 members"):
        group.all_reduce(x[:1])
    with pytest.raises(gb.InvalidArgumentError, match="'total' is not sum"):
        group.all_reduce(x, "total")
    with pytest.raises(gb.OutOfRangeError):
        group.broadcast(x, root=2)
