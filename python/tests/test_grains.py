import asyncio
import math
import threading

import numpy as np
import pytest

import gpubridge as gb


@pytest.fixture
def probe(cluster, request):
    return cluster.grain("probe", request.node.name)


@pytest.mark.parametrize(
    "value",
    [None, True, -(2**63), 2**64 - 1, 0.1, -math.inf, "naïve\0", list(range(20)), {"a": [{}, []]}],
)
def test_values_come_back_as_they_went(probe, value):
    answer = probe.call("echo", value).get()
    assert (answer, type(answer)) == (value, type(value))


def test_numpy_values_arrive_as_numbers_and_lists(probe):
    assert probe.call("sum", np.arange(1000, dtype=np.float32)).get() == 499500
    assert probe.call("sum", np.arange(10)[::-3]).get() == 18
    sent = (np.eye(2), np.float32(1.5), np.bool_(True), b"ab", np.array([1, 2], ">i4"))
    assert probe.call("echo", sent).get() == [[[1, 0], [0, 1]], 1.5, True, [97, 98], [1, 2]]


def test_what_cannot_travel_is_refused(probe):
    endless = []
    endless.append(endless)
    for value in (2**64, {1: 2}, {1, 2}, 1j, np.longdouble(1)):
        with pytest.raises(gb.ArgumentMismatchError):
            probe.call("echo", value)
    with pytest.raises(gb.LimitExceededError):
        probe.call("echo", endless)


def test_calls_keep_their_order_and_failures_their_type(cluster, probe):
    for _ in range(1000):
        probe.send("add", 1)
    assert probe.call("add", 0).get() == 1000
    with pytest.raises(gb.ThrewError, match="as it was asked to"):
        probe.call("fail").get()
    with pytest.raises(gb.ArgumentMismatchError):
        probe.call("add", 0.5).get()
    probe.send("nonsense")
    with pytest.raises(gb.UnknownMethodError):
        probe.flush().get()
    with pytest.raises(gb.UnknownTypeError):
        cluster.grain("nonsense").call("add").get()


def test_a_buffer_goes_with_a_call_and_an_answer(probe, queue):
    answer = probe.call("bounce", queue.upload([1, 2], np.float32)).get()
    assert answer.numpy().tolist() == [1, 2]


def test_a_feed_hears_clients_and_grains(cluster, probe):
    feed = cluster.subscribe("news")
    probe.call("announce", "news").get()
    assert feed.next().get() == 0
    for message in (None, {"a": 1}):
        cluster.publish("news", message)
    assert [next(feed), next(feed)] == [None, {"a": 1}]


def test_a_wait_that_is_given_up_takes_no_message(cluster):
    topic = cluster.topic("patient")
    feed = topic.subscribe()
    with pytest.raises(gb.TimedOutError):
        feed.next().get(timeout=0.01)

    async def listen():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(feed.next(), 0.01)
        for number in range(3):
            topic.publish(number)
        return [await anext(feed) for _ in range(3)]

    assert asyncio.run(listen()) == [0, 1, 2]


def test_closing_a_feed_ends_the_loop_over_it(cluster):
    feed = cluster.subscribe("closing")
    threading.Timer(0.1, feed.close).start()
    assert list(feed) == []
