"""Calls to grains, and topics.

Their values are None, bools, numbers, text, lists, tuples, dicts with text for keys, bytes and
NumPy arrays. An array arrives as a list.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from . import _core
from ._buffer import Buffer
from ._errors import CancelledError, TimedOutError
from ._future import Future
from ._queue import Device


def _sendable(arguments: Sequence[object]) -> list[object]:
    return [each._core if isinstance(each, Buffer) else each for each in arguments]


def _answer(value: Any) -> Any:
    return Future(value, Buffer._flat).get() if isinstance(value, _core.Future) else value


class Grain:
    """A grain by its type's name and its key, wherever it is now. The first call activates it.

    Each call runs at most once, and one client's calls to one grain run in the order made.
    """

    __slots__ = ("_core", "_name")

    def __init__(self, core: _core.Grain, name: str) -> None:
        self._core = core
        self._name = name

    def call(self, method: str, *arguments: object) -> Future[Any]:
        """An argument, or the answer, may also be a buffer."""
        return Future(self._core.call(method, _sendable(arguments)), _answer)

    def send(self, method: str, *arguments: object) -> None:
        """A one-way call, whose failure shows in the next `flush`."""
        self._core.send(method, _sendable(arguments))

    def flush(self) -> Future[None]:
        """Ready when this client's calls so far have ended. Flush before the program ends."""
        return Future(self._core.flush())

    def credit(self) -> Future[None]:
        """Ready when there is room for more calls."""
        return Future(self._core.credit())

    def place_near(self, device: Device) -> None:
        """Tells placement where the grain's data is, should this client activate it."""
        self._core.place_near(device._core)

    def __repr__(self) -> str:
        return f"<Grain {self._name}>"


class _Message(Future[Any]):
    """When a wait for it is given up, the feed's next reader gets it, so no message is lost."""

    __slots__ = ("_unclaimed",)

    def __init__(self, core: _core.Future, unclaimed: collections.deque[_core.Future]) -> None:
        super().__init__(core)
        self._unclaimed = unclaimed

    def get(self, timeout: float | None = None) -> Any:
        if self._core in self._unclaimed:
            self._unclaimed.remove(self._core)
        is_settled = False
        try:
            is_settled = self._core.wait(timeout)
        finally:
            if not is_settled:
                self._give_up()
        if not is_settled:
            raise TimedOutError(f"no message came within {timeout} s")
        return super().get()

    def _give_up(self) -> None:
        if self._core not in self._unclaimed:
            self._unclaimed.append(self._core)


class Feed:
    """A subscription to a topic, which ends with this object. Use `for`, `async for` or `next`.

    `MissedError` stands in the place of a gap, and the feed goes on after it.
    """

    __slots__ = ("_core", "_is_closed", "_name", "_unclaimed")

    def __init__(self, core: _core.Feed, name: str) -> None:
        self._core = core
        self._name = name
        self._is_closed = False
        self._unclaimed: collections.deque[_core.Future] = collections.deque()

    def next(self) -> Future[Any]:
        """The next message."""
        try:
            waiting = self._unclaimed.popleft()
        except IndexError:
            waiting = self._core.next()
        return _Message(waiting, self._unclaimed)

    def close(self) -> None:
        """Ends the subscription, and the loops over it."""
        self._is_closed = True
        self._core.cancel()

    def __iter__(self) -> Feed:
        return self

    def __next__(self) -> Any:
        while not self._is_closed:
            try:
                return self.next().get()
            except (TimedOutError, CancelledError) as ended:
                self._check_goes_on(ended)
        raise StopIteration

    def __aiter__(self) -> Feed:
        return self

    async def __anext__(self) -> Any:
        while not self._is_closed:
            try:
                return await self.next()
            except (TimedOutError, CancelledError) as ended:
                self._check_goes_on(ended)
        raise StopAsyncIteration

    def _check_goes_on(self, ended: Exception) -> None:
        """A deadline only means that the topic is quiet."""
        if not self._is_closed and not isinstance(ended, TimedOutError):
            raise ended

    def __enter__(self) -> Feed:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Feed of {self._name}>"


class Topic:
    """A topic, which exists from its first use."""

    __slots__ = ("_core", "_name")

    def __init__(self, core: _core.Topic, name: str) -> None:
        self._core = core
        self._name = name

    def publish(self, message: object) -> None:
        """A failure shows in the next `flush`."""
        self._core.publish(message)

    def subscribe(self) -> Feed:
        """Waits until the subscription stands, so it hears all that is published afterwards."""
        feed = self._core.subscribe()
        Future(feed.ready()).get()
        return Feed(feed, self._name)

    def flush(self) -> Future[None]:
        """Ready when the topic has this client's messages so far."""
        return Future(self._core.flush())

    def credit(self) -> Future[None]:
        """Ready when there is room for more messages."""
        return Future(self._core.credit())

    def __repr__(self) -> str:
        return f"<Topic {self._name}>"
