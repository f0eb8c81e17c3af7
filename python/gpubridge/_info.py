"""Descriptions of nodes, devices and compiled code."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class DeviceInfo:
    """A device as its node described it when the handle was made."""

    #: Its name on its machine, such as "cpu" or "cuda:0".
    name: str
    model: str
    #: The address of the node that serves it.
    node: str
    #: Such as "sm_90" or "cpu".
    architecture: str
    memory_bytes: int
    #: The multiprocessors of a GPU, or the threads of the CPU device.
    compute_units: int
    max_threads_per_block: int
    max_shared_bytes: int
    is_lost: bool
    #: A CUDA GPU's, as nvidia-smi prints it.
    uuid: str


@dataclass(frozen=True)
class NodeInfo:
    """A member of the cluster."""

    address: str
    process_id: int
    #: Its compiler's versions. It is empty where the node has no toolkit.
    compiler: str
    devices: tuple[DeviceInfo, ...]
    #: Devices that are present but cannot be used, each with the reason.
    problems: tuple[str, ...]
    grain_types: tuple[str, ...]
    holds_store: bool
    is_draining: bool
    is_starting: bool
    #: For the process of one GPU, the address of the node that started it.
    parent: str


@dataclass(frozen=True)
class MemoryInfo:
    """A device's memory, and this client's part of it."""

    free_bytes: int
    pooled_bytes: int
    own_bytes: int
    own_buffers: int
    own_peak_bytes: int
    #: The bound on `own_bytes`, or 0 for none.
    quota_bytes: int


@dataclass(frozen=True)
class KernelInfo:
    """A kernel's needs, read from its compiled code. What a target cannot know is 0."""

    name: str
    signature: str
    registers: int
    shared_bytes: int
    max_threads_per_block: int
    preferred_block_size: int
    #: The features that keep it from running on the target.
    unsupported: tuple[str, ...]


@dataclass(frozen=True)
class Compilation:
    """A source, built for one target."""

    architecture: str
    kernels: tuple[KernelInfo, ...]
    #: The compiler's warnings and notes, each after its file and line.
    diagnostics: tuple[str, ...]
    #: Where it was found: "miss", "memory", "disk" or "cluster".
    cache: str
    compile_seconds: float
    ptx: str = field(repr=False)


def nodes_from(facts: tuple[dict[str, Any], ...]) -> list[NodeInfo]:
    return [
        replace(NodeInfo(**node), devices=tuple(DeviceInfo(**each) for each in node["devices"]))
        for node in facts
    ]


def compilation_from(facts: dict[str, Any]) -> Compilation:
    kernels = tuple(KernelInfo(**each) for each in facts["kernels"])
    return replace(Compilation(**facts), kernels=kernels)


def size_text(size_bytes: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size_bytes < 1024:
            return f"{size_bytes:.4g} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.4g} TiB"


def place_text(device: DeviceInfo) -> str:
    return f"{device.name} at {device.node}" if device.name else "no device"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
