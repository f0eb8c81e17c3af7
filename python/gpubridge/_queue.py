"""Devices, their queues, and command lists."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._arguments import Slot, Struct, kernel_arguments, own_value, typed_value
from ._buffer import Buffer, SharedBuffer, borrow, memory_of
from ._core import Queue as CoreQueue
from ._core import Recorder as CoreRecorder
from ._errors import (
    ArgumentMismatchError,
    InvalidArgumentError,
    InvalidLaunchError,
    OutOfMemoryError,
    OutOfRangeError,
)
from ._future import Future
from ._host import HostData, Outgoing, SupportsDLPack, pack, raw_bytes
from ._info import DeviceInfo, MemoryInfo, place_text, size_text
from ._program import Kernel, signature_of
from ._types import OPAQUE, DType, ShapeLike, device_dtype, name_of, shape_of, shown

#: The threads of a launch, from `over` or `grid`.
Shape = _core.Shape


def over(threads: SupportsIndex, *, shared_bytes: int = 0) -> Shape:
    """At least that many threads along x, in blocks of the kernel's preferred size."""
    count = operator.index(threads)
    if not (0 <= count < 2**64 and 0 <= shared_bytes < 2**32):
        raise InvalidLaunchError(f"no launch has {count} threads and {shared_bytes} shared bytes")
    return Shape(count, shared_bytes)


def grid(
    blocks: ShapeLike, threads: ShapeLike, *, shared_bytes: int = 0, cluster: ShapeLike = 1
) -> Shape:
    """As CUDA's `<<<blocks, threads, shared_bytes>>>`. Each size is a number, or up to three."""

    def extent(like: ShapeLike) -> tuple[int, ...]:
        sizes = shape_of(like)
        if len(sizes) > 3 or max(sizes, default=0) >= 2**32:
            raise InvalidLaunchError(f"{sizes} is not up to three sizes of 32 bits")
        return (*sizes, 1, 1, 1)[:3]

    if not 0 <= shared_bytes < 2**32:
        raise InvalidLaunchError(f"no launch has {shared_bytes} shared bytes")
    return Shape(extent(blocks), extent(threads), extent(cluster), shared_bytes)


class Event:
    """A point in a queue's work."""

    __slots__ = ("_core",)

    def __init__(self, core: _core.Event) -> None:
        self._core = core

    def ready(self) -> Future[None]:
        """Ready when all the work before that point is done."""
        return Future(self._core.ready())

    def since(self, earlier: Event) -> Future[float]:
        """The seconds on the device's clock between two events of `Queue.timestamp`."""
        return Future(self._core.since(earlier._core))


class _Commands:
    """What both a queue and a command list take."""

    __slots__ = ("_core", "_device")
    _core: CoreQueue | CoreRecorder
    _device: Device

    @property
    def device(self) -> Device:
        return self._device

    def launch(self, kernel: Kernel, shape: Shape, *arguments: object) -> None:
        """Runs a kernel. A pointer takes a buffer or None, and a vector a tuple.

        A Python number takes its parameter's type, or is refused. A kernel's first launch waits
        for its compile, unless `Kernel.ready` or `Kernel.warm` has.
        """
        if type(shape) is not Shape:
            raise ArgumentMismatchError(f"a launch's shape is over() or grid(), not {shape!r}")
        self._core.launch(signature_of(kernel, self._device), shape, kernel_arguments(arguments))

    def call(self, function: str, *arguments: object) -> None:
        """Runs a native function of the node. Give its numbers as NumPy scalars."""
        self._core.call(function, [own_value(each) for each in arguments])

    def copy(self, source: Buffer, target: Buffer) -> None:
        """To the start of `target`. On a queue, either may be on any device of the cluster."""
        self._core.copy(memory_of(source), memory_of(target))

    def fill(self, buffer: Buffer, value: object) -> None:
        """Sets every element."""
        self._core.fill(memory_of(buffer), typed_value(value, buffer.dtype))


class Recorder(_Commands):
    """Takes down the commands of a list, until `record` returns."""

    __slots__ = ()

    def __init__(self, core: CoreRecorder, device: Device) -> None:
        self._core = core
        self._device = device


class CommandList:
    """Commands that a device keeps, with their buffers and kernels, for `Queue.replay`."""

    __slots__ = ("_core", "_slots")

    def __init__(self, core: _core.CommandList, slots: Sequence[DType]) -> None:
        self._core = core
        self._slots = slots

    def __repr__(self) -> str:
        return f"<CommandList ({', '.join(map(shown, self._slots))})>"


class Queue(_Commands):
    """Runs commands on a device in the order given. Different queues overlap.

    Commands return before they have run, and wait only while the queue is full. The first failure
    on the device fails the queue for good, and every later future carries it.
    """

    __slots__ = ()
    _core: CoreQueue

    def __init__(self, core: CoreQueue, device: Device | None = None) -> None:
        self._core = core
        self._device = device or Device(core.device())

    def allocate(self, shape: ShapeLike, dtype: DTypeLike) -> Buffer:
        """Memory that reads as zeros."""
        element, axes = device_dtype(dtype), shape_of(shape)
        name, count = name_of(element), math.prod(axes)
        if count * element.itemsize >= 2**63:
            raise OutOfMemoryError(f"no device holds {axes} elements of {shown(element)}")
        count *= element.itemsize if name == OPAQUE else 1
        return Buffer(self._core.allocate(name, count), element, axes)

    def upload(
        self, values: HostData, dtype: DTypeLike | None = None, *, wait: bool = True
    ) -> Buffer:
        """A new buffer with a copy of a NumPy array, a DLPack tensor or a list.

        A large array is sent from where it lies, and the call returns when it has left. With
        `wait=False` it returns at once, and the array must not change until a later future of
        this queue is ready.
        """
        data = Outgoing(values, dtype, wait)
        buffer = self.allocate(data.shape, data.dtype)
        data.finish(self._core.write(buffer._core, data.raw))
        return buffer

    def write(self, buffer: Buffer, values: HostData, *, wait: bool = True) -> None:
        """As `upload`, to the start of a buffer and in its type. A slice gives an offset."""
        memory = memory_of(buffer)
        data = Outgoing(values, buffer.dtype, wait)
        if data.raw.size > buffer.nbytes:
            raise OutOfRangeError(f"the shape {data.shape} does not fit {buffer!r}")
        data.finish(self._core.write(memory, data.raw))

    def download(self, buffer: Buffer, *, out: NDArray[Any] | None = None) -> Future[NDArray[Any]]:
        """A copy of the buffer, as the commands so far leave it. Cancelling fails the queue.

        `out` is an array in C order with the buffer's shape and type, which gets the data.
        """
        memory = memory_of(buffer)
        array = np.empty(buffer.shape, buffer.dtype) if out is None else out
        if (array.shape, array.dtype) != (buffer.shape, buffer.dtype):
            raise ArgumentMismatchError(f"out is {array.dtype} {array.shape}, unlike {buffer!r}")
        if not array.flags.c_contiguous:
            raise InvalidArgumentError("out is not in C order")
        return Future(self._core.read(memory, raw_bytes(array)), lambda _: array)

    def table(self, entries: Sequence[Buffer | Struct | None]) -> Buffer:
        """A new buffer of pointers, for a `T**`, or of structs. It keeps their buffers alive."""
        memory = self._core.table([own_value(each) for each in entries])
        first = entries[0] if entries else None
        return Buffer._flat(
            memory, first.dtype if isinstance(first, Struct) else np.dtype(np.uintp)
        )

    def assign(self, variable: Buffer, value: object) -> None:
        """Sets the start of a program's variable to a value, a struct or a buffer's address."""
        memory = memory_of(variable)
        is_address = value is None or isinstance(value, Buffer)
        given = own_value(value) if is_address else typed_value(value, variable.dtype)
        self._core.assign(memory, given)

    def replay(self, commands: CommandList, *values: object) -> None:
        """Runs a list of this device's by one message, with a value for each of its slots."""
        if len(values) != len(commands._slots):
            raise ArgumentMismatchError(f"{commands!r} is given {len(values)} values")
        self._core.replay(commands._core, b"".join(map(pack, values, commands._slots)))

    def share(self, buffer: Buffer, *, keep_for: float = 60) -> SharedBuffer:
        """A claim with which another client adopts the buffer, within `keep_for` seconds."""
        claim = self._core.share(memory_of(buffer), keep_for)
        return SharedBuffer(buffer.dtype, buffer.shape, claim)

    def barrier(self) -> Event:
        """The point after all the commands so far."""
        return Event(self._core.barrier())

    def timestamp(self) -> Event:
        """The same, with a reading of the device's clock for `Event.since`."""
        return Event(self._core.timestamp())

    def wait(self, event: Event) -> None:
        """Holds later commands until that point, of any queue on any node, is reached."""
        self._core.wait(event._core)

    def flush(self) -> Future[None]:
        """Ready when all the commands so far are done."""
        return Future(self._core.flush())

    def credit(self) -> Future[None]:
        """Ready when the queue has room for more commands."""
        return Future(self._core.credit())

    def cancel(self) -> None:
        """Fails the queue with `CancelledError`, and drops what has not started."""
        self._core.cancel()

    def __repr__(self) -> str:
        return f"<Queue {self._core.id} on {place_text(self._device.info)}>"


class Device:
    """A device somewhere in the cluster. The handle is tied to one run of the device's node."""

    __slots__ = ("_core",)

    def __init__(self, core: _core.Device) -> None:
        self._core = core

    @property
    def info(self) -> DeviceInfo:
        facts: Any = self._core.info()
        return DeviceInfo(**facts)

    def queue(self) -> Queue:
        """A new queue. Queues are cheap."""
        return Queue(self._core.queue(), self)

    def default_queue(self) -> Queue:
        """The queue that all of this client's handles to the device share."""
        return Queue(self._core.default_queue(), self)

    def ready(self) -> Future[None]:
        """Ready once the device's node answers."""
        return Future(self._core.ready())

    def synchronize(self) -> Future[None]:
        """Flushes all of this client's queues on the device."""
        return Future(self._core.synchronize())

    def memory(self) -> Future[MemoryInfo]:
        return Future(self._core.memory(), lambda facts: MemoryInfo(**facts))

    def from_dlpack(self, tensor: SupportsDLPack, *, copy: bool | None = None) -> Buffer:
        """On an embedded node's GPU, the tensor's own memory, and otherwise a copy.

        With `copy=False` it raises `BufferError` in place of copying. Any queue may use the result.
        """
        borrowed = "a copy was asked for" if copy else borrow(self, tensor)
        if isinstance(borrowed, Buffer):
            return borrowed
        if copy is False:
            raise BufferError(f"the tensor cannot be used without a copy: {borrowed}")
        queue = self.queue()
        buffer = queue.upload(tensor)
        queue.flush().get()
        return buffer

    def record(self, body: Callable[..., object], *slots: DTypeLike) -> CommandList:
        """Calls `body(recorder, *slots)` once, with a `Slot` of each type, and keeps the list."""
        dtypes = [device_dtype(each) for each in slots]
        offsets = itertools.accumulate((each.itemsize for each in dtypes), initial=0)
        made = list(map(Slot, dtypes, offsets))
        commands = _core.record(self._core, lambda core: body(Recorder(core, self), *made))
        return CommandList(commands, dtypes)

    def __repr__(self) -> str:
        info = self.info
        return f"<Device {place_text(info)}: {info.model}, {size_text(info.memory_bytes)}>"


Transposition = bool | Literal["conjugate"]


def gemm(
    queue: Queue | Recorder,
    a: Buffer,
    b: Buffer,
    c: Buffer | None = None,
    *,
    alpha: float | Slot = 1.0,
    beta: float | Slot = 0.0,
    transpose_a: Transposition = False,
    transpose_b: Transposition = False,
) -> Buffer:
    """Gives `c = alpha * a @ b + beta * c`. Without `c`, a queue allocates one.

    A third axis in front makes a batch, in which a matrix without one is used for every product.
    """
    codes: dict[Transposition, int] = {False: 0, True: 1, "conjugate": 2}
    if transpose_a not in codes or transpose_b not in codes:
        raise InvalidArgumentError('a transposition is False, True or "conjugate"')
    factors = [memory_of(a), memory_of(b)]
    mismatch = ArgumentMismatchError(f"cannot multiply the shapes {a.shape} and {b.shape}")
    if not {a.ndim, b.ndim} <= {2, 3}:
        raise mismatch
    m, k = a.shape[:-3:-1] if transpose_a else a.shape[-2:]
    rows_of_b, n = b.shape[:-3:-1] if transpose_b else b.shape[-2:]
    batch = a.shape[:-2] or b.shape[:-2]
    if k != rows_of_b or b.shape[:-2] not in ((), batch):
        raise mismatch
    if c is None:
        if not isinstance(queue, Queue):
            raise InvalidArgumentError("a product in a command list needs its c")
        c = queue.allocate((*batch, m, n), a.dtype)
    product = memory_of(c)
    if c.shape != (*batch, m, n):
        raise ArgumentMismatchError(f"the product is {(*batch, m, n)}, but c is {c.shape}")
    shape = _core.gemm_shape(
        m, n, k, codes[transpose_a], codes[transpose_b], math.prod(batch), a.ndim == 2, b.ndim == 2
    )
    scales = [typed_value(each, np.dtype(np.float64)) for each in (alpha, beta)]
    queue._core.call("gemm", [*factors, product, shape, *scales])
    return c
