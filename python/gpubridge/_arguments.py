"""What kernels and native functions take."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._buffer import Buffer
from ._errors import ArgumentMismatchError
from ._host import pack
from ._types import OPAQUE, DType, device_dtype, fields_of, name_of, shown

# The module gives these their parameter's type.
_UNTYPED = frozenset({bool, int, float, complex, type(None)})


class Slot:
    """Stands, in a command list, for a value that each replay gives."""

    __slots__ = ("_core", "dtype")

    def __init__(self, dtype: DType, offset_bytes: int) -> None:
        self.dtype = dtype
        self._core = _core.Value(name_of(dtype), bytes(dtype.itemsize), offset_bytes)

    def __repr__(self) -> str:
        return f"<Slot {shown(self.dtype)}>"


class Struct:
    """A struct whose pointers lead to buffers, which it keeps alive.

    A pointer is a field of `np.uintp`, which takes a buffer or None. A field that is not named is
    zero, and one that is a struct takes a dict.
    """

    __slots__ = ("_core", "dtype")

    def __init__(self, dtype: DTypeLike, /, **fields: object) -> None:
        self.dtype = device_dtype(dtype)
        bits = bytearray(self.dtype.itemsize)
        pointers = list(_lay_out(fields, self.dtype, bits, 0))
        self._core = _core.Value(OPAQUE, bytes(bits))
        for offset, target in pointers:
            self._core.point(offset, target._core)

    def __repr__(self) -> str:
        return f"<Struct {self.dtype}>"


def _lay_out(value: object, dtype: DType, bits: bytearray, at: int) -> Iterator[tuple[int, Buffer]]:
    """Writes the numbers, and gives the place of each buffer."""
    if dtype == np.uintp and (value is None or isinstance(value, Buffer)):
        yield from [] if value is None else [(at, value)]
    elif isinstance(value, dict):
        fields = {name: (field, at + offset) for name, field, offset in fields_of(dtype)}
        for name, each in value.items():
            if name not in fields:
                raise ArgumentMismatchError(f"{dtype} has no field {name!r}")
            yield from _lay_out(each, fields[name][0], bits, fields[name][1])
    elif isinstance(value, list | tuple) and dtype.shape == (len(value),):
        for index, each in enumerate(value):
            yield from _lay_out(each, dtype.base, bits, at + index * dtype.base.itemsize)
    else:
        bits[at : at + dtype.itemsize] = pack(value, dtype)


def typed_value(value: object, dtype: DType) -> _core.Value:
    """One element of a buffer of that type."""
    if isinstance(value, Slot | Struct):
        if value.dtype != dtype:
            raise ArgumentMismatchError(f"the value must be {shown(dtype)}, but is {value!r}")
        return value._core
    return _core.Value(name_of(dtype), pack(value, dtype))


def own_value(value: Any) -> object:
    """As the module takes it, with the type that it has by itself, if any."""
    if isinstance(value, Buffer | Slot | Struct):
        return value._core
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        return typed_value(value, device_dtype(value.dtype))
    if hasattr(value, "__dlpack__"):
        raise ArgumentMismatchError("an array is no argument; upload it, and give the buffer")
    if isinstance(value, tuple | list):
        return tuple(each.item() if isinstance(each, np.generic) else each for each in value)
    return value


def kernel_arguments(given: Iterable[Any]) -> list[object]:
    # A float64 is a Python float, and so takes its parameter's type too.
    return [
        each
        if type(each) in _UNTYPED or type(each) is np.float64
        else each._core
        if type(each) is Buffer
        else own_value(each)
        for each in given
    ]
