"""Sources, programs and kernels."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from numpy.typing import DTypeLike

from . import _core
from ._buffer import Buffer
from ._errors import ArgumentMismatchError
from ._future import Future
from ._info import Compilation, KernelInfo, compilation_from
from ._types import ShapeLike, device_dtype, name_of, shape_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._queue import Device

Path = str | os.PathLike[str]


class CompileOptions(TypedDict, total=False):
    """As `compile_options` in C++."""

    optimization: int
    debug_info: bool
    line_info: bool
    fast_math: bool
    max_registers: int
    min_block_size: int
    #: Each macro's value, or None for one that is only defined.
    defines: Mapping[str, object]
    #: Each file's text, by the name that an `#include` spells.
    headers: Mapping[str, str]
    flags: Sequence[str]
    check_bounds: bool


def _options(
    *,
    optimization: int = 3,
    debug_info: bool = False,
    line_info: bool = False,
    fast_math: bool = False,
    max_registers: int = 0,
    min_block_size: int = 0,
    defines: Mapping[str, object] | None = None,
    headers: Mapping[str, str] | None = None,
    flags: Sequence[str] = (),
    check_bounds: bool = False,
) -> _core.CompileOptions:
    macros = [
        name if value is None else f"{name}={int(value) if isinstance(value, bool) else value}"
        for name, value in (defines or {}).items()
    ]
    return _core.CompileOptions(
        optimization,
        debug_info,
        line_info,
        fast_math,
        max_registers,
        min_block_size,
        macros,
        list((headers or {}).items()),
        flags.split() if isinstance(flags, str) else flags,
        check_bounds,
    )


class Source:
    """All that a compile reads, so that it can run on any node."""

    __slots__ = ("_core",)

    def __init__(
        self,
        text: str,
        *,
        name: str = "kernel.cu",
        language: Literal["cuda", "ptx", "opencl"] = "cuda",
        **options: Unpack[CompileOptions],
    ) -> None:
        if not isinstance(text, str):
            raise ArgumentMismatchError("a source is a str; read_source takes a file")
        self._core = _core.Source(text, name, language, _options(**options))

    def __repr__(self) -> str:
        return f"<Source {self._core.name}>"


def read_source(
    *files: Path, include_dirs: Sequence[Path] = (), **options: Unpack[CompileOptions]
) -> Source:
    """The files of one program, with the headers that they include. Binaries will do too."""
    source = Source.__new__(Source)
    source._core = _core.read_sources(
        [os.fspath(file) for file in files],
        _options(**options),
        [os.fspath(folder) for folder in include_dirs],
    )
    return source


class Kernel:
    """An entry point of a program. It runs on any device, and is built for each when needed."""

    __slots__ = ("_core", "_info", "_signature")

    def __init__(self, core: _core.Kernel) -> None:
        self._core = core
        self._info: KernelInfo | None = None
        self._signature: _core.Signature | None = None

    @property
    def name(self) -> str:
        return self._core.name

    def ready(self) -> Future[KernelInfo]:
        """The kernel as built for its program's own target."""
        return Future(self._core.ready(), self._note)

    def warm(self, device: Device) -> Future[KernelInfo]:
        """Builds and loads it on that device, ahead of its first launch."""
        return Future(self._core.warm(device._core), self._note)

    def best_device(self) -> Future[Device]:
        """The best device that can run it."""
        from ._queue import Device

        return Future(self._core.best_device(), Device)

    def _note(self, built: tuple[dict[str, Any], _core.Signature]) -> KernelInfo:
        self._info, self._signature = KernelInfo(**built[0]), built[1]
        return self._info

    def __repr__(self) -> str:
        if self._info is None:
            return f"<Kernel {self.name}>"
        info = self._info
        needs = f", {info.registers} registers" if info.registers else ""
        needs += f", {info.shared_bytes} shared bytes" if info.shared_bytes else ""
        return f"<Kernel {info.signature or info.name}{needs}>"


def signature_of(kernel: Kernel, device: Device | None) -> _core.Signature:
    """The first time, this waits for the compile, which tells the parameters' types."""
    if not isinstance(kernel, Kernel):
        raise ArgumentMismatchError(f"a Kernel is needed, not {type(kernel).__name__}")
    while kernel._signature is None:
        (kernel.ready() if device is None else kernel.warm(device)).get()
    return kernel._signature


class Program:
    """A source that the cluster has been asked to compile."""

    __slots__ = ("_core", "_kernels", "_name")

    def __init__(self, core: _core.Program, name: str) -> None:
        self._core = core
        self._name = name
        self._kernels: dict[str, Kernel] = {}

    def kernel(self, name: str) -> Kernel:
        """By its C++ name: "scale", "ns::sum<float, 256>", or "scale(float*, int)"."""
        if name not in self._kernels:
            self._kernels[name] = Kernel(self._core.entry(name))
        return self._kernels[name]

    def ready(self) -> Future[Compilation]:
        """The code for the program's own target."""
        return Future(self._core.ready(), compilation_from)

    def warm(self) -> Future[None]:
        """Builds and loads it on every device that speaks its language."""
        return Future(self._core.warm())

    def variable(
        self, device: Device, name: str, dtype: DTypeLike, shape: ShapeLike = ()
    ) -> Buffer:
        """That device's copy of a `__device__` or `__constant__` variable."""
        element, axes = device_dtype(dtype), shape_of(shape)
        count = math.prod(axes)
        memory = self._core.variable(device._core, name, name_of(element), element.itemsize, count)
        return Buffer(memory, element, axes)

    def __repr__(self) -> str:
        return f"<Program {self._name}>"
