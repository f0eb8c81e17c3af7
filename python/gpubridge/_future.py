"""Results that are on their way, for threads and for asyncio."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _core
from ._errors import Error, TimedOutError

if TYPE_CHECKING:
    import asyncio

T_co = TypeVar("T_co", covariant=True)

_NOT_TAKEN: Any = object()


class Future(Generic[T_co]):
    """A result that is on its way. Take it with `get()` or `await`, as often as you like.

    Every future has a deadline, which is the cluster's `timeout` unless `within` sets another.
    Dropping one does not cancel its work.
    """

    __slots__ = ("_convert", "_core", "_value")

    def __init__(self, core: _core.Future, convert: Callable[[Any], T_co] | None = None) -> None:
        self._core = core
        self._convert = convert
        self._value: T_co = _NOT_TAKEN

    def get(self, timeout: float | None = None) -> T_co:
        """Waits for the result, and raises its failure. Other threads run meanwhile.

        Ctrl-C, and `TimedOutError` after `timeout` seconds, end only this wait.
        """
        if not self._core.wait(timeout):
            raise TimedOutError(f"there was no result within {timeout} s", may_have_run=True)
        if self._value is _NOT_TAKEN:
            value: Any = self._core.take()
            self._value = value if self._convert is None else self._convert(value)
        return self._value

    def __await__(self) -> Generator[Any, None, T_co]:
        """Cancelling the task cancels this future, unless `asyncio.shield` stands between."""
        if not self.done():
            import asyncio  # Slow, and so left to the programs that use it.

            try:
                yield from _Watcher.of(asyncio.get_running_loop()).wait(self._core).__await__()
            except asyncio.CancelledError:
                self._give_up()
                raise
        return self.get()

    def done(self) -> bool:
        """Whether `get` would return or raise without waiting."""
        return self._core.done()

    def cancel(self) -> None:
        """Ends the wait with `CancelledError`, and drops the work if nobody else needs it."""
        self._core.cancel()

    def within(self, seconds: float) -> Future[T_co]:
        """Sets the deadline, at which the future is cancelled with `TimedOutError`."""
        self._core.expire_after(seconds)
        return self

    def _give_up(self) -> None:
        self.cancel()

    def __bool__(self) -> bool:
        raise TypeError("a future is neither true nor false; call get() or await it")

    def __repr__(self) -> str:
        if not self.done():
            return "<Future pending>"
        try:
            self._core.take()
        except Error as failure:
            return f"<Future failed: {failure!r}>"
        return "<Future done>"


class _Watcher:
    """Wakes the tasks of one event loop. It holds that loop only while some wait."""

    def __init__(self) -> None:
        self._notifier = _core.Notifier()
        self._tokens = itertools.count()
        self._waiting: dict[int, asyncio.Future[None]] = {}

    @classmethod
    def of(cls, loop: asyncio.AbstractEventLoop) -> _Watcher:
        watcher = _watchers.get(loop)
        if watcher is None:
            watcher = _watchers[loop] = cls()
            loop.add_reader(watcher._notifier.fileno(), watcher._wake)
        return watcher

    async def wait(self, future: _core.Future) -> None:
        import asyncio

        token = next(self._tokens)
        woken = self._waiting[token] = asyncio.get_running_loop().create_future()
        try:
            self._notifier.watch(future, token)
            await woken
        finally:
            del self._waiting[token]

    def _wake(self) -> None:
        for token in self._notifier.take():
            woken = self._waiting.get(token)
            if woken is not None and not woken.done():
                woken.set_result(None)


_watchers: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Watcher]
_watchers = weakref.WeakKeyDictionary()
