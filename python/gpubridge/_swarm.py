"""Actors whose state and handlers are on the devices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._arrays import Array, counts_from
from ._errors import ArgumentMismatchError, Error, UnknownMethodError
from ._future import Future
from ._host import convert, pack, raw_bytes
from ._types import DType, device_dtype, dtype_named, numbers_in, shown

T = TypeVar("T")
Key = int | str | np.integer[Any]
Keys = Sequence[Key] | NDArray[Any]

_KEY = np.dtype(np.uint64)
_NOTHING: Any = object()


def key_of(text: str) -> int:
    """The key for which a text stands: the first 64 bits of its SHA-256."""
    return _core.key_of(text)


def _dtype_from(layout: tuple[int, list[tuple[str, int, int]]]) -> DType | None:
    """A number's type, or a field for each number of a struct."""
    size_bytes, runs = layout
    numbers = [
        (dtype_named(name), offset + index * dtype_named(name).itemsize)
        for name, offset, count in runs
        for index in range(count)
    ]
    if size_bytes == 0:
        return None
    if len(numbers) == 1 and numbers[0][0].itemsize == size_bytes:
        return numbers[0][0]
    return np.dtype(
        {
            "names": [f"f{index}" for index in range(len(numbers))],
            "formats": [dtype for dtype, _ in numbers],
            "offsets": [offset for _, offset in numbers],
            "itemsize": size_bytes,
        }
    )


def _is_laid_out_as(given: DType, wanted: DType) -> bool:
    return given.itemsize == wanted.itemsize and list(numbers_in(given)) == list(numbers_in(wanted))


@dataclass(frozen=True)
class HandlerInfo:
    """None stands for no message or no answer. A struct has a field for each of its numbers."""

    message: DType | None
    answer: DType | None


@dataclass(frozen=True)
class SwarmInfo:
    """A swarm at its last checkpoint."""

    partitions: int
    actors: int
    set_aside: int
    state: DType | None
    handlers: dict[str, HandlerInfo]


@dataclass(frozen=True)
class SetAsideMessage:
    """A message that had no effect, since its handler failed."""

    key: int
    handler: str
    message: bytes
    cause: Error


def _info_from(facts: dict[str, Any]) -> SwarmInfo:
    handlers = {
        name: HandlerInfo(*map(_dtype_from, layouts)) for name, layouts in facts["handlers"].items()
    }
    return replace(SwarmInfo(**facts), state=_dtype_from(facts["state"]), handlers=handlers)


class Handler:
    """Takes one key and its message, or a list or an array of each.

    A key is a number of 64 bits or a text. A struct is a tuple, a dict or a NumPy record.
    """

    __slots__ = ("_core", "_name", "_types")

    def __init__(self, core: _core.Handler, name: str, types: HandlerInfo) -> None:
        self._core = core
        self._name = name
        self._types = types

    def send(self, key: Key | Keys, message: object = _NOTHING) -> None:
        """One-way. A failure shows in the swarm's next `flush`."""
        self._core.send(*self._batch(key, message))

    def ask(
        self, key: Key | Keys, message: object = _NOTHING, *, at_once: bool = False
    ) -> Future[Any]:
        """The answer, or an array of them. `at_once` does not wait until no crash can undo it."""
        dtype, is_one = self._types.answer, isinstance(key, int | str | np.integer)

        def answers_in(raw: NDArray[np.uint8]) -> Any:
            if dtype is None:
                return None
            answers = raw.view(dtype)
            return answers if not is_one else answers[0] if dtype.names else answers.item()

        return Future(self._core.ask(*self._batch(key, message), at_once), answers_in)

    def broadcast(self, message: object = _NOTHING) -> None:
        """Sends to every actor that exists when the message reaches its partition."""
        dtype = self._type_of(message)
        bits = b"" if dtype is None else self._checked("message", pack, message, dtype)
        self._core.broadcast(bits)

    def _type_of(self, message: object) -> DType | None:
        dtype = self._types.message
        if (dtype is None) != (message is _NOTHING):
            wanted = "no message" if dtype is None else f"a message of {shown(dtype)}"
            raise ArgumentMismatchError(f"{self._name} takes {wanted}")
        return dtype

    def _checked(self, role: str, make: Callable[[Any, DType], T], value: Any, dtype: DType) -> T:
        try:
            return make(value, dtype)
        except ArgumentMismatchError as cause:
            raise ArgumentMismatchError(f"the {role} for {self._name}: {cause}") from None

    def _batch(self, key: Any, message: Any) -> tuple[object, object]:
        dtype = self._type_of(message)
        if isinstance(key, int | str | np.integer):
            number = key_of(key) if isinstance(key, str) else key
            return (
                self._checked("key", pack, number, _KEY),
                b"" if dtype is None else self._checked("message", pack, message, dtype),
            )
        if isinstance(key, list | tuple) or np.asarray(key).dtype.kind in "UO":
            key = [key_of(each) if isinstance(each, str) else each for each in key]
        keys = np.require(self._checked("keys", convert, key, _KEY), requirements=["C", "A"])
        if keys.ndim != 1:
            raise ArgumentMismatchError(f"the keys have the shape {keys.shape}, and not one axis")
        if dtype is None:
            return raw_bytes(keys), b""
        if isinstance(message, np.ndarray) and message.dtype.names:
            given = device_dtype(message.dtype)
            if _is_laid_out_as(given, dtype):
                message = np.ascontiguousarray(message, given).view(dtype)
        messages = self._checked("messages", convert, message, dtype)
        if messages.shape != keys.shape:
            raise ArgumentMismatchError(f"{len(keys)} keys have messages of {messages.shape}")
        return raw_bytes(keys), raw_bytes(np.ascontiguousarray(messages))

    def __repr__(self) -> str:
        types = (self._types.message, self._types.answer)
        message, answer = ("nothing" if each is None else shown(each) for each in types)
        return f"<Handler {self._name}: takes {message}, answers {answer}>"


class Swarm:
    """A named set of actors. This object is one sender, whose messages keep their order.

    An expression is CUDA C++ in the state `x` and its `key`.
    """

    __slots__ = ("_core", "_handlers", "_name")

    def __init__(self, core: _core.Swarm, name: str) -> None:
        self._core = core
        self._name = name
        self._handlers: dict[str, HandlerInfo] = {}

    def ready(self) -> Future[None]:
        """Whether the swarm exists, and has taken the source if one was given."""
        return Future(self._core.ready())

    def info(self) -> Future[SwarmInfo]:
        def note(facts: dict[str, Any]) -> SwarmInfo:
            info = _info_from(facts)
            self._handlers = dict(info.handlers)
            return info

        return Future(self._core.info(), note)

    def handler(
        self, name: str, *, message: DTypeLike | None = None, answer: DTypeLike | None = None
    ) -> Handler:
        """The first time, this waits for the swarm's types, unless `info` has.

        `message` and `answer` name a struct's fields, and are checked against the device's layout.
        """
        if name not in self._handlers:
            self.info().get()
        if name not in self._handlers:
            names = ", ".join(self._handlers)
            raise UnknownMethodError(f"the swarm {self._name} has no {name}, only {names}")
        own = self._handlers[name]
        types = [self._named(own.message, message), self._named(own.answer, answer)]
        sizes = [0 if each is None else each.itemsize for each in types]
        return Handler(self._core.handler(name, sizes[0], sizes[1]), name, HandlerInfo(*types))

    @staticmethod
    def _named(own: DType | None, like: DTypeLike | None) -> DType | None:
        if like is None:
            return own
        given = device_dtype(like)
        if own is None or not _is_laid_out_as(given, own):
            raise ArgumentMismatchError(f"the device has {own} where {given} is given")
        return given

    def flush(self) -> Future[None]:
        """Ready when the messages so far, and all that they caused, have taken effect for good."""
        return Future(self._core.flush())

    def credit(self) -> Future[None]:
        """Ready when there is room for more messages."""
        return Future(self._core.credit())

    def reduce(self, op: str, expression: str) -> Future[Any]:
        """The "sum", "min", "max" or "mean", or the key of the "argmin" or "argmax"."""
        return Future(self._core.reduce(op, expression))

    def top(self, count: int, expression: str) -> Future[list[tuple[int, Any]]]:
        """The key and the value of the greatest, first to last."""
        return Future(self._core.top(count, expression))

    def histogram(
        self, expression: str, bins: int, low: float, high: float
    ) -> Future[NDArray[np.int64]]:
        return Future(self._core.histogram(expression, bins, low, high), counts_from)

    def snapshot(self, expression: str) -> Future[tuple[Array, Array]]:
        """The keys and the values of all actors, in the same order."""
        taken = self._core.snapshot(expression)
        return Future(taken, lambda pair: (Array(pair[0]), Array(pair[1])))

    def set_aside(self) -> Future[list[SetAsideMessage]]:
        """The messages whose handlers have failed."""
        return Future(self._core.set_aside(), lambda all: [SetAsideMessage(*each) for each in all])

    def retry_set_aside(self) -> Future[None]:
        return Future(self._core.retry_set_aside())

    def drop_set_aside(self) -> Future[None]:
        return Future(self._core.drop_set_aside())

    def remove(self) -> Future[None]:
        """Deletes the swarm with all its actors."""
        return Future(self._core.remove())

    def __repr__(self) -> str:
        return f"<Swarm {self._name}>"
