"""A client of a cluster, and all that it makes."""

from __future__ import annotations

import html
import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from numpy.typing import DTypeLike

from . import _core
from ._arrays import Array, Replicated, shard_arguments
from ._buffer import Buffer, SharedBuffer, memory_of
from ._errors import ArgumentMismatchError, InvalidArgumentError
from ._future import Future
from ._grains import Feed, Grain, Topic
from ._host import HostData, Outgoing
from ._info import NodeInfo, nodes_from, place_text, plural, size_text
from ._program import CompileOptions, Kernel, Path, Program, Source, signature_of
from ._queue import Device, Queue
from ._swarm import Swarm
from ._types import DType, ShapeLike, device_dtype, element_of, name_of, shape_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ClientOptions(TypedDict, total=False):
    """As `client_options` in C++, with times in seconds."""

    #: The deadline of each future. It is 600 by default.
    timeout: float
    #: How long a node may stay silent before it counts as lost. It is 5 by default.
    node_timeout: float
    #: How long calls wait for a grain that no node can run. It is 30 by default.
    grain_patience: float
    #: For mutual TLS, a folder that `gpubridge certs` has made.
    tls_dir: Path


def _options(
    *, timeout: float = 600, node_timeout: float = 5, grain_patience: float = 30, tls_dir: Path = ""
) -> _core.ClientOptions:
    return _core.ClientOptions(timeout, node_timeout, grain_patience, os.fspath(tls_dir))


def _sharding(shape: tuple[int, ...], devices: str, like: Array | None) -> _core.Sharding:
    row_length = math.prod(shape[1:])
    if row_length == 0:
        raise InvalidArgumentError(f"only an array's first axis may be empty, unlike in {shape}")
    chosen = _core.DeviceFilter(devices, "", 0)
    return _core.Sharding(row_length, chosen, None if like is None else like._core)


def _shaped(core: _core.Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    return Array(core if tuple(core.shape()) == shape else core.reshape(shape), dtype)


class Cluster:
    """A client of one cluster, from `connect` or `embedded`.

    It stays connected while it, or anything made from it, lives. When the last of those goes, the
    nodes cancel its work and free its memory.

    Arrays go to every GPU, or to every CPU device where there is none. `devices` chooses others, as
    in "cpu" or "cuda:1". `like` is an array with as many rows, whose partition to take.
    """

    __slots__ = ("_core",)

    def __init__(self, core: _core.Cluster) -> None:
        self._core = core

    def nodes(self) -> Future[list[NodeInfo]]:
        """Asks for the current members, and brings this client's view of them up to date."""
        return Future(self._core.nodes(), nodes_from)

    def wait_for_nodes(self, count: int, timeout: float = 300) -> Future[None]:
        """Ready once that many nodes serve. A node and its GPUs' processes count as one."""
        return Future(self._core.wait_for_nodes(count, timeout))

    def devices(self, name: str = "", *, node: str = "", min_memory_bytes: int = 0) -> list[Device]:
        """Those that match, best first. `name` is a kind or a name, such as "cuda" or "cuda:1"."""
        found = self._core.devices(_core.DeviceFilter(name, node, min_memory_bytes))
        return [Device(each) for each in found]

    def device(self, name: str = "", *, node: str = "", min_memory_bytes: int = 0) -> Device:
        """The first of those. It raises `NoDeviceError` if there is none."""
        best = Device(self._core.device(_core.DeviceFilter(name, node, min_memory_bytes)))
        if not best.info.name:
            best.ready().get()
        return best

    def compile(
        self,
        source: str | Source,
        *,
        entries: Sequence[str] = (),
        architecture: str = "",
        **options: Unpack[CompileOptions],
    ) -> Program:
        """Starts a compile of CUDA C++, or finds it in a cache.

        `entries` names template instances that share the source's variables. `architecture` is
        the program's own target, such as "sm_90", and by default that of the best device.
        """
        if not isinstance(source, Source):
            source = Source(source, **options)
        elif options:
            raise InvalidArgumentError("a Source has its options already")
        return Program(self._core.compile(source._core, entries, architecture), source._core.name)

    def adopt(self, claim: SharedBuffer) -> Buffer:
        """The buffer that `Queue.share` gave a claim on, in this process or another."""
        memory = _core.adopt(self._core, name_of(claim.dtype), claim._claim)
        return Buffer(memory, claim.dtype, claim.shape)

    def scatter(
        self,
        values: HostData,
        dtype: DTypeLike | None = None,
        *,
        devices: str = "",
        like: Array | None = None,
        wait: bool = True,
    ) -> Array:
        """Cuts an array of the host into shards. `wait` is as in `Queue.upload`."""
        data = Outgoing(values, dtype, wait)
        how = _sharding(data.shape, devices, like)
        array, sent = _core.scatter(self._core, element_of(data.dtype), data.raw, how)
        data.finish(sent)
        return _shaped(array, data.dtype, data.shape)

    def replicate(
        self, values: HostData, dtype: DTypeLike | None = None, *, devices: str = ""
    ) -> Replicated:
        """A copy on each device, for a kernel's pointer to const."""
        data = Outgoing(values, dtype, True)
        chosen = _core.DeviceFilter(devices, "", 0)
        copies, sent = _core.replicate(self._core, name_of(data.dtype), data.raw, chosen)
        data.finish(sent)
        return Replicated(copies, data.dtype, data.shape)

    def generate(
        self,
        kernel: Kernel,
        shape: ShapeLike,
        dtype: DTypeLike,
        *arguments: object,
        devices: str = "",
        like: Array | None = None,
    ) -> Array:
        """An array that `kernel(out, rows, first_row, *arguments)` fills, with a thread a row.

        The kernel only reads other arrays, and runs again for a shard whose device is lost.
        """
        element, axes = device_dtype(dtype), shape_of(shape)
        made = _core.generate(
            self._core,
            element_of(element),
            signature_of(kernel, None),
            math.prod(axes[:1]),
            _sharding(axes, devices, like),
            shard_arguments(arguments, arguments),
        )
        return _shaped(made, element, axes)

    def launch(
        self, kernel: Kernel, *arguments: object, only_reads: Sequence[Array] = ()
    ) -> Future[None]:
        """Launches on every shard, with a thread for each of its rows.

        A pointer takes an array, and a `size_t` may take `shard_rows` or `shard_first_row`. An
        array counts as written unless it is among `only_reads`.
        """
        given = shard_arguments(arguments, only_reads)
        return Future(_core.launch_on_shards(self._core, signature_of(kernel, None), given))

    def load(
        self, path: Path, *, tensor: str = "", devices: str = "", like: Array | None = None
    ) -> Future[Array]:
        """A .npy file, or one tensor of a safetensors file. Each node reads its own part."""
        how = _sharding((), devices, like)
        return Future(_core.load(self._core, os.fspath(path), tensor, how), Array)

    def load_raw(
        self,
        path: Path,
        dtype: DTypeLike,
        *,
        row_length: int = 1,
        offset_bytes: int = 0,
        devices: str = "",
        like: Array | None = None,
    ) -> Future[Array]:
        """The same for a file of plain numbers in this machine's byte order."""
        if (element := device_dtype(dtype)) != dtype:
            raise ArgumentMismatchError(f"{dtype} is not in this machine's byte order")
        how, name = _sharding((0, row_length), devices, like), name_of(element)
        return Future(_core.load_raw(self._core, os.fspath(path), name, how, offset_bytes), Array)

    def assemble(self, parts: Sequence[tuple[Queue, Buffer]]) -> Array:
        """An array of buffers of numbers, joined along their first axis. They are not copied."""
        given = [(queue._core, memory_of(data)) for queue, data in parts]
        rows = {data.shape[1:] for _, data in parts}
        if len(rows) != 1 or any(name_of(data.dtype) == "opaque" for _, data in parts):
            raise ArgumentMismatchError("the parts must be of numbers, with rows of one shape")
        return Array(_core.assemble(self._core, given, math.prod(rows.pop())))

    def grain(self, type_name: str, key: str = "") -> Grain:
        """A grain of a type that some node's program hosts."""
        return Grain(_core.Grain(self._core, type_name, key), f"{type_name}/{key}")

    def topic(self, name: str) -> Topic:
        return Topic(_core.Topic(self._core, name), name)

    def publish(self, topic: str, message: object) -> None:
        """Short for `topic(name).publish(message)`."""
        self.topic(topic).publish(message)

    def subscribe(self, topic: str) -> Feed:
        """Short for `topic(name).subscribe()`."""
        return self.topic(topic).subscribe()

    def swarm(
        self,
        name: str,
        source: str | Source | None = None,
        *,
        partitions: int = 0,
        max_hops: int = 10_000,
        waiting_bytes: int = 128 << 20,
        handler_time: float = 30,
    ) -> Swarm:
        """A new sender to a swarm. With a source, it makes the swarm or replaces its source."""
        if source is None:
            return Swarm(_core.find_swarm(self._core, name), name)
        code = source if isinstance(source, Source) else Source(source)
        options = (partitions, max_hops, waiting_bytes, handler_time)
        return Swarm(_core.define_swarm(self._core, name, code._core, *options), name)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a cluster stays in its process; connect anew in the other one")

    def __repr__(self) -> str:
        devices = [each.info for each in self.devices()]
        lines = "".join(
            f"\n  {place_text(each)}: {each.model}, {size_text(each.memory_bytes)}"
            for each in devices
        )
        return f"<Cluster with {plural(len(devices), 'device')}{lines}>"

    def _repr_html_(self) -> str:
        def row(tag: str, *cells: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in cells) + "</tr>"

        rows = [row("th", "Device", "Node", "Model", "Architecture", "Memory")]
        for info in (each.info for each in self.devices()):
            memory = size_text(info.memory_bytes)
            rows.append(row("td", info.name, info.node, info.model, info.architecture, memory))
        return f"<table>{''.join(rows)}</table>"


def connect_async(address: str, **options: Unpack[ClientOptions]) -> Future[Cluster]:
    """As `connect`, without waiting."""
    return Future(_core.connect(address, _options(**options)), Cluster)


def connect(
    address: str, *, nodes: int = 0, nodes_timeout: float = 300, **options: Unpack[ClientOptions]
) -> Cluster:
    """Connects to the cluster that has a node at HOST:PORT, or whose rendezvous is file:PATH.

    With `nodes`, it keeps trying until that many serve, as a job that starts with them needs.
    """
    if not nodes:
        return connect_async(address, **options).get()
    cluster = Cluster(_core.connect_or_fail_later(address, _options(**options)))
    cluster.wait_for_nodes(nodes, nodes_timeout).get()
    return cluster


def embedded(
    *,
    devices: Sequence[str] = (),
    cache_dir: Path = "",
    data_dir: Path = "",
    in_memory: bool = False,
    plugins: Sequence[Path] = (),
    **options: Unpack[ClientOptions],
) -> Cluster:
    """A cluster of one node inside this process, which opens no port.

    By default it has every GPU and the CPU device. A swarm needs `data_dir` or `in_memory`.
    """
    core = _core.embedded(
        [devices] if isinstance(devices, str) else devices,
        os.fspath(cache_dir),
        os.fspath(data_dir),
        in_memory,
        [os.fspath(each) for each in plugins],
        _options(**options),
    )
    Future(core.ready()).get()
    return Cluster(core)
