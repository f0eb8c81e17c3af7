"""Arrays that live on many devices, and their statistics."""

from __future__ import annotations

import math
import numbers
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


#: A statistic's name, or "quantile" or "nanquantile" with its q.
Statistic = str | tuple[str, float]


def _misfit(what: str, wanted: str, given: object) -> ArgumentMismatchError:
    needs_scatter = "Array" in wanted and isinstance(given, np.ndarray | list)
    hint = "; cluster.scatter() makes an Array" if needs_scatter else ""
    return ArgumentMismatchError(f"{what} must be {wanted}, not {type(given).__name__}{hint}")


def _number(value: Any, what: str, wanted: str = "a number") -> _core.Value:
    """With its own type, or else with 64 bits."""
    array = np.asarray(value)
    if array.ndim != 0 or array.dtype.kind not in "biufcV" or array.dtype.names:
        raise _misfit(what, wanted, value)
    return typed_value(array, device_dtype(array.dtype))


def _beside(value: Any, arrays: Sequence[Array]) -> Any:
    """As in NumPy 2, a Python float among arrays of floats has their precision."""
    types = [each.dtype for each in arrays if each.dtype.kind != "b"]
    if type(value) is not float or not types or any(each.kind not in "fc" for each in types):
        return value
    return np.finfo(np.result_type(*types)).dtype.type(value)


def _statistic(name: object, q: object = None) -> _core.Statistic:
    if not isinstance(name, str):
        raise _misfit("a statistic", 'a name such as "sum"', name)
    if q is None:
        return _core.Statistic(name, None)
    if not isinstance(q, numbers.Real):
        raise _misfit("q", 'one number (statistics() takes several ("quantile", q))', q)
    return _core.Statistic(name, float(q))


def _statistics(wanted: Sequence[Statistic]) -> list[_core.Statistic]:
    pairs = (each if isinstance(each, tuple) and len(each) == 2 else (each,) for each in wanted)
    return [_statistic(*each) for each in pairs]


def _axis(axis: object) -> int:
    if not isinstance(axis, numbers.Integral):
        raise _misfit("the first argument", "one axis", axis)
    return int(axis)


def _formula_of(values: object, what: str) -> _core.Formula:
    if not isinstance(values, _Values):
        raise _misfit(what, "an Array or a Formula", values)
    return values._formula()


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
        return Future(self._formula().statistics([_statistic(statistic, q)]), lambda each: each[0])

    def statistics(self, *wanted: Statistic) -> Future[dict[Statistic, Any]]:
        """Several, from one pass. A quantile is a pair, such as ("quantile", 0.99)."""
        found = self._formula().statistics(_statistics(wanted))
        return Future(found, lambda each: dict(zip(wanted, each, strict=True)))

    def reduce_along(self, axis: int, statistic: str, *, q: float | None = None) -> Future[Array]:
        """An array without that axis."""
        found = self._formula().statistics_along(_axis(axis), [_statistic(statistic, q)])
        return Future(found, lambda each: Array(each[0]))

    def statistics_along(self, axis: int, *wanted: Statistic) -> Future[dict[Statistic, Array]]:
        """Several such arrays."""
        found = self._formula().statistics_along(_axis(axis), _statistics(wanted))
        return Future(found, lambda each: dict(zip(wanted, map(Array, each), strict=True)))

    def reduce_by_key(
        self, keys: Array | Formula, statistic: str, *, q: float | None = None
    ) -> Future[tuple[Array, Array]]:
        """The different keys in rising order, and the statistic of each key's values."""
        wanted = [_statistic(statistic, q)]
        found = self._formula().statistics_by_key(_formula_of(keys, "keys"), wanted)
        return Future(found, lambda each: (Array(each[0]), Array(each[1])))

    def statistics_by_key(
        self, keys: Array | Formula, *wanted: Statistic
    ) -> Future[tuple[Array, dict[Statistic, Array]]]:
        """The same with several statistics."""
        found = self._formula().statistics_by_key(_formula_of(keys, "keys"), _statistics(wanted))
        return Future(
            found,
            lambda each: (Array(each[0]), dict(zip(wanted, map(Array, each[1:]), strict=True))),
        )


class Formula(_Values):
    """A value for each element of some arrays, which is computed where it is used.

    The expression is CUDA C++, and the operands are arrays of one shape and numbers:

        gb.Formula("max(x - limit, 0.0) * y", x=prices, y=amounts, limit=2.5).reduce("sum")
    """

    __slots__ = ("_core", "_expression")

    def __init__(self, expression: str, /, **operands: Array | complex | np.generic) -> None:
        arrays = [each for each in operands.values() if isinstance(each, Array)]
        named: list[tuple[str, object]] = [
            (name, each._core)
            if isinstance(each, Array)
            else (name, _number(_beside(each, arrays), name, "an Array or a number"))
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
        found = _formula_of(test, "the condition").filter(self._core)
        return Future(found, lambda kept: Array(kept, dtype))

    def reduce(
        self, statistic: str, map: str | None = None, *, q: float | None = None
    ) -> Future[Any]:
        """One number, from the elements or from what the expression `map` gives for each.

        A statistic is "sum", "min", "max", "mean", "argmin", "argmax", "variance", "stddev",
        "median" or "quantile", any of those after "nan", or "count", "size", "any" or "all".
        """
        is_plain = isinstance(statistic, str) and statistic in _PLAIN_REDUCTIONS
        if is_plain and q is None and self._core.type != "opaque":
            return Future(self._core.reduce(statistic, map or ""))
        if map is None:
            return super().reduce(statistic, q=q)
        return Formula(map, x=self).reduce(statistic, q=q)

    def fold(self, identity: float | np.uint64, combine: str, map: str = "x") -> Future[Any]:
        """Combines the values of `map` in their order, by an associative expression in a and b."""
        return Future(self._core.fold(_number(identity, "the identity"), combine, map))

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
