"""Arrays that live on many devices, and their statistics."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._arguments import kernel_arguments, typed_value
from ._buffer import Buffer
from ._errors import ArgumentMismatchError, InvalidArgumentError
from ._future import Future
from ._info import place_text, plural, size_text
from ._program import Path
from ._queue import Queue
from ._types import DType, ShapeLike, device_dtype, dtype_named, element_of, reshaped, shown

#: For `Cluster.launch`: the rows of each shard, and the place of its first in the whole array.
shard_rows = _core.ShardFact.ROWS
shard_first_row = _core.ShardFact.FIRST_ROW

# These have a pass of their own over an array as it is.
_PLAIN_REDUCTIONS = frozenset({"sum", "min", "max", "mean", "argmin", "argmax"})


def _number(value: Any) -> _core.Value:
    """With its own type, or else with 64 bits."""
    array = np.asarray(value)
    if array.ndim != 0 or array.dtype.kind not in "biufcV" or array.dtype.names:
        raise ArgumentMismatchError(f"a number is needed, not {type(value).__name__}")
    return typed_value(array, device_dtype(array.dtype))


def counts_from(counts: list[int]) -> NDArray[np.int64]:
    return np.array(counts, np.int64)


class _Values:
    """What both an array and a formula can do.

    A statistic is "sum", "min", "max", "mean", "argmin", "argmax", "variance", "stddev", "median"
    or "quantile", any of those after "nan" to skip NaN, or "count", "size", "any" or "all". A
    quantile takes `q`, from 0 to 1.
    """

    __slots__ = ()

    def _formula(self) -> _core.Formula:
        raise NotImplementedError

    def reduce(self, statistic: str, *, q: float | None = None) -> Future[Any]:
        """One number, from all the values."""
        wanted = [_core.Statistic(statistic, q)]
        return Future(self._formula().statistics(wanted), lambda found: found[0])

    def statistics(self, *statistics: str) -> Future[dict[str, Any]]:
        """Several, from one pass."""
        found = self._formula().statistics([_core.Statistic(each, None) for each in statistics])
        return Future(found, lambda numbers: dict(zip(statistics, numbers, strict=True)))

    def reduce_along(self, axis: int, statistic: str, *, q: float | None = None) -> Future[Array]:
        """An array without that axis."""
        return Future(self._formula().reduce_along(axis, _core.Statistic(statistic, q)), Array)

    def reduce_by_key(
        self, keys: Array | Formula, statistic: str, *, q: float | None = None
    ) -> Future[tuple[Array, Array]]:
        """The different keys in rising order, and the statistic of each key's values."""
        found = self._formula().reduce_by_key(keys._formula(), _core.Statistic(statistic, q))
        return Future(found, lambda pair: (Array(pair[0]), Array(pair[1])))


class Formula(_Values):
    """A value for each element of some arrays, which is computed where it is used.

    The expression is CUDA C++, and the operands are arrays of one shape and numbers:

        gb.Formula("max(x - limit, 0.0) * y", x=prices, y=amounts, limit=2.5).reduce("sum")
    """

    __slots__ = ("_core", "_expression")

    def __init__(self, expression: str, /, **operands: Array | complex | np.generic) -> None:
        named: list[tuple[str, object]] = [
            (name, each._core if isinstance(each, Array) else _number(each))
            for name, each in operands.items()
        ]
        self._core = _core.Formula(expression, named)
        self._expression = expression

    def _formula(self) -> _core.Formula:
        return self._core

    def evaluate(self, dtype: DTypeLike) -> Array:
        """A new array of the values, with the shape and the shards of the first array."""
        element = device_dtype(dtype)
        return Array(self._core.evaluate(element_of(element)), element)

    def __repr__(self) -> str:
        return f"<Formula {self._expression}>"


class Shard(NamedTuple):
    """The part of an array that one device holds."""

    #: Work on this queue is in order with the array's own.
    queue: Queue
    data: Buffer
    first_row: int


class Array(_Values):
    """An array that is cut along its first axis, into a shard for each device.

    Work on it runs in the order asked. An expression is CUDA C++ in the element `x`.
    """

    __slots__ = ("_core", "_dtype")

    def __init__(self, core: _core.Array, dtype: DType | None = None) -> None:
        self._core = core
        self._dtype = dtype_named(core.type) if dtype is None else dtype

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._core.shape())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """In elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def _formula(self) -> _core.Formula:
        return _core.Formula("", [("x", self._core)])

    def ready(self) -> Future[None]:
        """Ready when the work so far is done, and the shards that were lost are made again."""
        return Future(self._core.ready())

    def gather(self) -> Future[NDArray[Any]]:
        """All of it, on the host."""
        dtype, shape = self._dtype, self.shape
        return Future(self._core.gather(), lambda raw: raw.view(dtype).reshape(shape))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidArgumentError("a sharded array comes to the host only as a copy")
        return np.asarray(self.gather().get(), dtype)

    def save(self, path: Path) -> Future[None]:
        """Has the nodes write a .npy file, each its own part, within their --write-dir."""
        return Future(self._core.save(os.fspath(path)))

    def reshape(self, *shape: ShapeLike) -> Array:
        """A new array with the same elements."""
        return Array(self._core.reshape(reshaped(self.size, *shape)), self._dtype)

    def map(self, expression: str, dtype: DTypeLike | None = None) -> Array:
        """A new array of the expression's values, by default of this one's type."""
        return Formula(expression, x=self).evaluate(self._dtype if dtype is None else dtype)

    def filter(self, condition: str | Array | Formula) -> Future[Array]:
        """The elements for which it is not zero. With one value a row, it picks whole rows."""
        test = Formula(condition, x=self) if isinstance(condition, str) else condition
        dtype = self._dtype
        return Future(test._formula().filter(self._core), lambda kept: Array(kept, dtype))

    def reduce(
        self, statistic: str, map: str | None = None, *, q: float | None = None
    ) -> Future[Any]:
        """One number, from the elements or from what the expression `map` gives for each.

        A statistic is "sum", "min", "max", "mean", "argmin", "argmax", "variance", "stddev",
        "median" or "quantile", any of those after "nan", or "count", "size", "any" or "all".
        """
        if statistic in _PLAIN_REDUCTIONS and q is None and self._core.type != "opaque":
            return Future(self._core.reduce(statistic, map or ""))
        if map is None:
            return super().reduce(statistic, q=q)
        return Formula(map, x=self).reduce(statistic, q=q)

    def fold(self, identity: float | np.uint64, combine: str, map: str = "x") -> Future[Any]:
        """Combines the values of `map` in their order, by an associative expression in a and b."""
        return Future(self._core.fold(_number(identity), combine, map))

    def histogram(self, bins: int, low: float, high: float) -> Future[NDArray[np.int64]]:
        """The counts in equal parts from `low` to `high`, of which the last includes `high`."""
        return Future(self._core.histogram(bins, low, high), counts_from)

    def scan(self) -> Future[Array]:
        """The sums of all elements up to and including each."""
        return Future(self._core.scan(), Array)

    def top(self, count: int) -> Future[list[tuple[int, Any]]]:
        """The index and the value of the greatest elements, first to last."""
        return Future(self._core.top(count))

    def shards(self, *, read_only: bool = False) -> list[Shard]:
        """Where they are now. An array that may have been written is not made again on a loss."""
        inner = self.shape[1:]
        row_length = max(math.prod(inner), 1)
        flat = [
            (Queue(queue), Buffer._flat(memory, self._dtype), first)
            for queue, memory, first in self._core.shards(not read_only)
        ]
        return [
            Shard(queue, data.reshape((data.size // row_length, *inner)), first // row_length)
            for queue, data, first in flat
        ]

    def __repr__(self) -> str:
        shards = self.shards(read_only=True)
        lines = [
            f"\n  rows {each.first_row}:{each.first_row + len(each.data)}"
            f" on {place_text(each.queue.device.info)}"
            for each in shards
        ]
        head = f"{shown(self._dtype)} {self.shape}, {size_text(self.nbytes)}"
        return f"<Array {head} in {plural(len(shards), 'shard')}{''.join(lines)}>"


class Replicated:
    """An array with a copy on each device that needs one."""

    __slots__ = ("_core", "dtype", "shape")

    def __init__(self, core: _core.Replicated, dtype: DType, shape: tuple[int, ...]) -> None:
        self._core = core
        self.dtype = dtype
        self.shape = shape

    def on(self, queue: Queue) -> Buffer:
        """The copy on that queue's device, for which its later commands wait."""
        return Buffer(self._core.on(queue._core), self.dtype, self.shape)

    def __repr__(self) -> str:
        return f"<Replicated {shown(self.dtype)} {self.shape}>"


def shard_arguments(
    given: Sequence[object], only_reads: Sequence[object]
) -> list[tuple[object, bool]]:
    """Each as the module takes it, with whether it may be written."""
    if any(isinstance(each, Buffer) for each in given):
        raise ArgumentMismatchError("a launch on every shard takes arrays, and no buffers")
    values = (each._core if isinstance(each, Array | Replicated) else each for each in given)
    is_written = (all(each is not read for read in only_reads) for each in given)
    return list(zip(kernel_arguments(values), is_written, strict=True))
