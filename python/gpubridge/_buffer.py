"""Memory on a device."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._errors import ArgumentMismatchError, InvalidArgumentError, OutOfRangeError
from ._future import Future
from ._host import DLPACK_CPU, DLPACK_CUDA, SupportsDLPack, export_of, import_tensor
from ._info import place_text
from ._types import (
    DLPACK_CODES,
    DType,
    ShapeLike,
    device_dtype,
    dtype_named,
    name_of,
    reshaped,
    shown,
)

if TYPE_CHECKING:
    from ._queue import Device

# DLPack's name for CUDA's, whose work a borrowed buffer waits for.
_DEFAULT_STREAM = 1


class Buffer:
    """An array in C order on one device, usable on all of that device's queues.

    It is freed with its last handle, but never under work in flight. Slices and views share it.
    """

    __slots__ = ("_core", "_dtype", "_shape")

    def __init__(self, core: _core.Buffer, dtype: DType, shape: tuple[int, ...]) -> None:
        self._core = core
        self._dtype = dtype
        self._shape = shape

    @classmethod
    def _flat(cls, core: _core.Buffer, dtype: DType | None = None) -> Buffer:
        dtype = dtype_named(core.type) if dtype is None else dtype
        return cls(core, dtype, (core.size_bytes // dtype.itemsize,))

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        """In elements."""
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self._core.size_bytes

    @property
    def device(self) -> Device:
        from ._queue import Device

        return Device(_core.device_of(self._core))

    def ready(self) -> Future[None]:
        """Ready once the memory exists, which says nothing of the commands that fill it."""
        return Future(self._core.ready())

    def reshape(self, *shape: ShapeLike) -> Buffer:
        return Buffer(self._core, self._dtype, reshaped(self.size, *shape))

    def view(self, dtype: DTypeLike) -> Buffer:
        """The same bytes as another type. As in NumPy, the last axis takes the change of size."""
        other = device_dtype(dtype)
        shape = self._shape
        if other.itemsize != self._dtype.itemsize:
            length, rest = divmod(math.prod(shape[-1:]) * self._dtype.itemsize, other.itemsize)
            if rest:
                raise InvalidArgumentError(f"the last axis is no whole number of {shown(other)}")
            shape = (*shape[:-1], length)
        return Buffer(self._core.reinterpret(name_of(other)), other, shape)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a buffer without axes has no length")
        return self._shape[0]

    def __getitem__(self, rows: int | slice) -> Buffer:
        """A row or consecutive rows, along the first axis."""
        try:
            chosen = range(len(self))[rows]
        except IndexError:
            raise OutOfRangeError(f"there is no row {rows} among {len(self)}") from None
        except TypeError:
            chosen = None
        inner = self._shape[1:]
        if isinstance(chosen, int):
            first, count, shape = chosen, 1, inner
        elif chosen is not None and chosen.step == 1:
            first, count, shape = chosen.start, len(chosen), (len(chosen), *inner)
        else:
            raise InvalidArgumentError("a buffer is cut only along its first axis, with no step")
        row_bytes = math.prod(inner) * self._dtype.itemsize
        part = self._core.slice_bytes(first * row_bytes, count * row_bytes)
        return Buffer(part, self._dtype, shape)

    def numpy(self) -> NDArray[Any]:
        """Waits for all the commands so far that use the buffer, and gives a copy."""
        Future(_core.last_use(self._core)).get()
        return self.device.queue().download(self).get()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidArgumentError("only from_dlpack can give a buffer without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack_device_of(self.device) or (DLPACK_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The memory itself on an embedded node, and otherwise a copy on the host.

        It waits for the commands so far that use the buffer, so any `stream` may read it.
        """
        if self._dtype not in DLPACK_CODES:
            raise BufferError("DLPack has no structs; call view() or numpy()")
        own = dlpack_device_of(self.device)
        wanted = dl_device or own or (DLPACK_CPU, 0)
        owner: Buffer | NDArray[Any]
        if wanted == own:
            owner = self
            Future(_core.last_use(self._core)).get()
            if copy:
                queue = self.device.queue()
                owner = queue.allocate(self._shape, self._dtype)
                queue.copy(self, owner)
                queue.flush().get()
            address: int = Future[int](_core.address_of(owner._core)).get()
        elif wanted == (DLPACK_CPU, 0) and copy is not False:
            owner = self.numpy()
            address = owner.ctypes.data
        else:
            place = place_text(self.device.info)
            raise BufferError(f"a buffer on {place} can only be copied to the host")
        code = DLPACK_CODES[self._dtype]
        tensor: Any = _core.export_tensor(owner, address, self._shape, code, wanted)
        return tensor.__dlpack__(max_version=max_version)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a buffer stays in its process; send what Queue.share gives instead")

    def __repr__(self) -> str:
        return f"<Buffer {shown(self._dtype)} {self._shape} on {place_text(self.device.info)}>"


@dataclass(frozen=True)
class SharedBuffer:
    """A claim from `Queue.share`, which one `Cluster.adopt` can redeem. It can be pickled."""

    dtype: DType
    shape: tuple[int, ...]
    _claim: tuple[int, int, int, int, int, int] = field(repr=False)


def dlpack_device_of(device: Device) -> tuple[int, int] | None:
    """None where this process has no addresses for the device's memory."""
    kind, _, ordinal = device.info.name.partition(":")
    if not _core.is_in_process(device._core) or kind not in ("cpu", "cuda"):
        return None
    return (DLPACK_CUDA, int(ordinal)) if kind == "cuda" else (DLPACK_CPU, 0)


def borrow(device: Device, source: SupportsDLPack) -> Buffer | str:
    """A buffer that is the tensor's own memory, or else why there can be none."""
    kind, ordinal = source.__dlpack_device__()
    if kind != DLPACK_CUDA or (kind, ordinal) != dlpack_device_of(device):
        return "that needs an embedded node, and a tensor on its GPU"
    tensor, dtype = import_tensor(export_of(source, stream=_DEFAULT_STREAM))
    shape = tuple(tensor.shape)
    if 0 in shape:
        return device.queue().allocate(shape, dtype)
    if not tensor.is_writable:
        return "it is read-only"
    for axis, stride in enumerate(tensor.strides):
        if shape[axis] > 1 and stride != math.prod(shape[axis + 1 :]):
            return "it is not in C order"
    return Buffer(_core.borrow(device._core, tensor, name_of(dtype)), dtype, shape)


def memory_of(buffer: Buffer) -> _core.Buffer:
    if not isinstance(buffer, Buffer):
        raise ArgumentMismatchError(f"a Buffer is needed, not {type(buffer).__name__}")
    return buffer._core
