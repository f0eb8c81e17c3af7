"""Data on the host, on its way to a device."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _core
from ._errors import ArgumentMismatchError, UnsupportedError
from ._future import Future
from ._types import DLPACK_CODES, DType, device_dtype, fields_of, name_of, shown

DLPACK_CPU = 1
DLPACK_CUDA = 2
_DLPACK_PINNED = 3

# Up to here, a copy costs less than waiting until the data has left.
_LARGEST_COPY_BYTES = 256 * 1024


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> Any: ...


HostData = ArrayLike | SupportsDLPack


def export_of(source: Any, **how: object) -> object:
    # PyTorch keeps the sign of a view like z.conj().imag apart, and exports the memory without it.
    if hasattr(source, "is_neg") and source.is_neg():
        raise BufferError("the tensor is a negated view; call resolve_neg() first")
    try:
        return source.__dlpack__(max_version=(1, 0), **how)
    except TypeError:  # It is older than that version.
        if "dl_device" in how:
            raise UnsupportedError("the tensor cannot copy itself to the host; move it") from None
        return source.__dlpack__(**how)


def import_tensor(capsule: object) -> tuple[_core.Tensor, DType]:
    tensor = _core.Tensor(capsule)
    for dtype, code in DLPACK_CODES.items():
        if code == tensor.type_code:
            return tensor, dtype
    raise ArgumentMismatchError(f"gpubridge has no type for DLPack's {tensor.type_code}")


class _HostTensor:
    """Shows NumPy a tensor as bytes, since its own `from_dlpack` refuses bfloat16."""

    def __init__(self, tensor: _core.Tensor, item_bytes: int) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, True),
            "typestr": f"|V{item_bytes}",
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * item_bytes for stride in tensor.strides),
        }


def _as_numpy(values: Any) -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray):
        raise ArgumentMismatchError("a device knows no mask; call filled() or compressed() first")
    if isinstance(values, bytes):
        return np.frombuffer(values, np.uint8)
    if isinstance(values, np.ndarray) or not hasattr(values, "__dlpack_device__"):
        return np.asarray(values)
    is_on_host = values.__dlpack_device__()[0] in (DLPACK_CPU, _DLPACK_PINNED)
    capsule = export_of(values) if is_on_host else export_of(values, dl_device=(DLPACK_CPU, 0))
    tensor, dtype = import_tensor(capsule)
    if 0 in tensor.shape:
        return np.empty(tensor.shape, dtype)
    return np.asarray(_HostTensor(tensor, dtype.itemsize)).view(dtype)


def pack(value: object, dtype: DType) -> bytes:
    """One element. A Python number takes that type or is refused, and so does each in a struct."""
    if isinstance(value, np.generic | np.ndarray):
        if value.dtype == dtype and value.ndim == 0:
            return value.tobytes()
        value = value.tolist()
    if dtype.subdtype is not None:
        inner = np.dtype((dtype.base, dtype.shape[1:]))
        return b"".join(pack(each, inner) for each in _members(value, dtype.shape[0], dtype))
    if dtype in DLPACK_CODES:
        return _core.pack_number(value, name_of(dtype))
    fields = fields_of(dtype)
    if isinstance(value, dict) and set(value) == set(dtype.names or ()):
        value = [value[name] for name, _, _ in fields]
    bits = bytearray(dtype.itemsize)
    for (_, field, offset), each in zip(fields, _members(value, len(fields), dtype), strict=True):
        bits[offset : offset + field.itemsize] = pack(each, field)
    return bytes(bits)


def _members(value: object, count: int, dtype: DType) -> tuple[object, ...]:
    if not isinstance(value, tuple | list) or len(value) != count:
        raise ArgumentMismatchError(f"the value must be {dtype}, but is {value!r}")
    return tuple(value)


def convert(values: HostData, dtype: DType) -> NDArray[Any]:
    """As that type. Floats are rounded, but any other change of a number is refused."""
    if isinstance(values, list | tuple) and dtype.names:
        return np.frombuffer(b"".join(pack(each, dtype) for each in values), dtype)
    array = _as_numpy(values)
    if array.dtype.newbyteorder("=") == dtype or array.size == 0:
        return array.astype(dtype, copy=False)
    kinds = array.dtype.kind + dtype.kind
    if isinstance(values, list | tuple | range) and kinds in ("fu", "fi", "Ou", "Oi"):
        # NumPy takes integers on both sides of 2**63 for floats.
        numbers = np.asarray(values, object)
        bits = b"".join(pack(each, dtype) for each in numbers.flat)
        return np.frombuffer(bits, dtype).reshape(numbers.shape)
    if kinds[0] in "biufc" and kinds[1] in "iufcV" and not dtype.names:
        with np.errstate(all="ignore"):
            if kinds[0] in "biu":
                result = array.astype(dtype)
                same = result.real.astype(array.dtype) == array
                if (same & ((result.real < 0) == (array < 0))).all():
                    return result
            elif kinds in ("ff", "fc", "fV", "cc"):
                result = array.astype(dtype)
                if (np.isinf(result) == np.isinf(array)).all():
                    return result
    raise ArgumentMismatchError(
        f"the values are {shown(array.dtype)}, and would not all be the same as {shown(dtype)}"
    )


def raw_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view of an array that is in C order."""
    return array.reshape(-1).view(np.uint8)


class Outgoing:
    """An array in C order that the runtime reads until it is sent.

    The caller may change its own as soon as the call returns. So a small one is copied, and for a
    large one the call waits, unless the caller has promised to leave it alone.
    """

    __slots__ = ("_must_wait", "dtype", "raw", "shape")

    def __init__(self, values: HostData, dtype: DTypeLike | None, wait: bool) -> None:
        array = _as_numpy(values) if dtype is None else convert(values, device_dtype(dtype))
        self.dtype = device_dtype(array.dtype)
        self.shape: tuple[int, ...] = array.shape
        is_copied = (
            array.nbytes <= _LARGEST_COPY_BYTES
            or not array.flags.c_contiguous
            or array.dtype != self.dtype
        )
        self.raw = raw_bytes(np.array(array, self.dtype, order="C") if is_copied else array)
        self._must_wait = wait and not is_copied

    def finish(self, sent: _core.Future) -> None:
        if self._must_wait:
            Future(sent).get()
