"""How NumPy's types and DLPack's correspond to the C++ API's."""

from __future__ import annotations

import functools
import hashlib
import importlib
import operator
from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._errors import ArgumentMismatchError, InvalidArgumentError

DType = np.dtype[Any]
ShapeLike = SupportsIndex | Sequence[SupportsIndex]


def _find_bfloat16() -> DType:
    try:
        found: DType = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        return np.dtype([("bfloat16", np.uint16)])
    return found


#: The type of ml_dtypes where that is installed, and otherwise a record of the 16 bits.
bfloat16 = _find_bfloat16()

OPAQUE = "opaque"

# Our name, NumPy's type, DLPack's code, and device code's name.
_NUMBERS: list[tuple[str, DType, int, str]] = [
    ("bool", np.dtype("?"), 6, "bool"),
    ("i8", np.dtype("i1"), 0, "signed char"),
    ("i16", np.dtype("i2"), 0, "short"),
    ("i32", np.dtype("i4"), 0, "int"),
    ("i64", np.dtype("i8"), 0, "long long"),
    ("u8", np.dtype("u1"), 1, "unsigned char"),
    ("u16", np.dtype("u2"), 1, "unsigned short"),
    ("u32", np.dtype("u4"), 1, "unsigned"),
    ("u64", np.dtype("u8"), 1, "unsigned long long"),
    ("f16", np.dtype("f2"), 2, "__half"),
    ("f32", np.dtype("f4"), 2, "float"),
    ("f64", np.dtype("f8"), 2, "double"),
    ("bf16", bfloat16, 4, "__nv_bfloat16"),
    ("c64", np.dtype("c8"), 5, "float2"),
    ("c128", np.dtype("c16"), 5, "double2"),
]
_NAMES = {dtype: name for name, dtype, _, _ in _NUMBERS}
_DTYPES = {name: dtype for name, dtype, _, _ in _NUMBERS} | {OPAQUE: np.dtype("u1")}
_DEVICE_NAMES = {dtype: name for _, dtype, _, name in _NUMBERS}
DLPACK_CODES = {dtype: (code, 8 * dtype.itemsize) for _, dtype, code, _ in _NUMBERS}


def dtype_named(name: str) -> DType:
    return _DTYPES[name]


def name_of(dtype: DType) -> str:
    """Of a type that `device_dtype` gave."""
    return _NAMES.get(dtype, OPAQUE)


def shown(dtype: DType) -> str:
    return "bfloat16" if dtype == bfloat16 else str(dtype)


def fields_of(dtype: DType) -> list[tuple[str, DType, int]]:
    """The name, the type and the offset of each."""
    fields: Any = dtype.fields or {}
    return [(name, fields[name][0], fields[name][1]) for name in dtype.names or ()]


def numbers_in(dtype: DType, offset: int = 0) -> Iterator[tuple[int, DType]]:
    """The offset and the type of each number, at any depth."""
    if dtype in _NAMES:
        yield offset, dtype
    elif dtype.subdtype is not None:
        for start in range(0, dtype.itemsize, dtype.base.itemsize):
            yield from numbers_in(dtype.base, offset + start)
    elif dtype.names:
        for _, field, start in fields_of(dtype):
            yield from numbers_in(field, offset + start)
    else:
        raise ArgumentMismatchError(f"a device holds numbers and structs of them, not {dtype}")


def device_dtype(like: DTypeLike) -> DType:
    """That type in this machine's byte order, if a device can hold it."""
    if like is None:
        raise ArgumentMismatchError("a dtype is needed")
    dtype: DType = np.dtype(like)
    return dtype if dtype in _NAMES else _checked(dtype)


@functools.lru_cache(maxsize=256)
def _checked(dtype: DType) -> DType:
    native = dtype.newbyteorder("=")
    if native.subdtype is not None:
        raise ArgumentMismatchError(f"give the axes of {dtype} in the shape")
    for offset, number in numbers_in(native):
        if offset % number.alignment or native.itemsize % number.alignment:
            raise ArgumentMismatchError(
                f"{dtype} is packed, and a C struct is not; make the dtype with align=True"
            )
    return native


def shape_of(like: ShapeLike) -> tuple[int, ...]:
    lengths = like if isinstance(like, Sequence) else (like,)
    shape = tuple(operator.index(length) for length in lengths)
    if any(not 0 <= length < 2**63 for length in shape):
        raise InvalidArgumentError(f"{shape} is no shape")
    return shape


def reshaped(size: int, *like: Any) -> tuple[int, ...]:
    """The shape for that many elements, in which one length may be -1."""
    try:
        return tuple(np.broadcast_to(np.int8(0), (size,)).reshape(*like).shape)
    except ValueError as refusal:
        raise InvalidArgumentError(str(refusal)) from None


_CPP_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename union unsigned using virtual void volatile wchar_t while
    xor xor_eq"""


def _declaration(dtype: DType, name: str) -> str:
    name += "_" if name in _CPP_KEYWORDS.split() else ""
    base = dtype.base
    axes = "".join(f"[{length}]" for length in dtype.shape)
    return f"{_DEVICE_NAMES.get(base) or 'struct ' + _struct_body(base)} {name}{axes};"


def _struct_body(dtype: DType) -> str:
    members, end = [], 0
    for name, field, offset in sorted(fields_of(dtype), key=operator.itemgetter(2)):
        if offset < end or not (name.isascii() and name.isidentifier()):
            raise ArgumentMismatchError(f"the field {name!r} cannot be a member of a C struct")
        if offset > end:
            members.append(f"char gpubridge_gap_{end}[{offset - end}];")
        members.append(_declaration(field, name))
        end = offset + field.itemsize
    if dtype.itemsize > end:
        members.append(f"char gpubridge_gap_{end}[{dtype.itemsize - end}];")
    return "{ " + " ".join(members) + " }"


def element_of(dtype: DType) -> _core.Element:
    """With a struct's definition, so that expressions can name its members."""
    if dtype in _NAMES:
        return _core.Element(_NAMES[dtype], dtype.itemsize, "", "")
    body = _struct_body(dtype)
    name = "record_" + hashlib.sha256(body.encode()).hexdigest()[:16]
    return _core.Element(OPAQUE, dtype.itemsize, name, body)
