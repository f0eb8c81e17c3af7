"""One exception for each error code of the C++ API."""

from typing import Any


class Error(Exception):
    """A failure of gpubridge. Each code has a subclass."""

    code = "internal"

    def __init__(self, message: str, origin: str = "", may_have_run: bool = False) -> None:
        super().__init__(f"{message} ({origin})" if origin else message)
        self.message = message
        #: The node or device where it arose. It is empty for this process.
        self.origin = origin
        #: False where it is safe to send the work again.
        self.may_have_run = may_have_run

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "gpubridge"  # As tracebacks should show it.
            if "code" in vars(cls):
                _BY_CODE[cls.code] = cls

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.origin, self.may_have_run), vars(self)


_BY_CODE: dict[str, type[Error]] = {}


def from_code(code: str, message: str, origin: str, may_have_run: bool) -> Error:
    error = _BY_CODE.get(code, Error)(message, origin, may_have_run)
    error.code = code
    return error


class LossError(Error):
    """A device or a node was lost. The same work may succeed on another, or later."""


class InvalidArgumentError(Error, ValueError):
    """A bad option, name or value, or a buffer on the wrong device."""

    code = "invalid_argument"


class EmptySourceError(Error, ValueError):
    """The source is nothing but white space."""

    code = "empty_source"


class EmptyEntryError(Error, ValueError):
    """The kernel's name is nothing but white space."""

    code = "empty_entry"


class UnsupportedLanguageError(Error):
    """The device does not speak the source's language."""

    code = "unsupported_language"


class CompileFailedError(Error):
    """The message holds the compiler's errors."""

    code = "compile_failed"


class EntryNotFoundError(Error, LookupError):
    """There is no kernel or native function of that name."""

    code = "entry_not_found"


class AmbiguousEntryError(Error, LookupError):
    """Several kernels have that name."""

    code = "ambiguous_entry"


class UnsupportedError(Error):
    """It is valid, but this device or this package cannot do it."""

    code = "unsupported"


class ArgumentMismatchError(Error, TypeError):
    """An argument does not fit its parameter."""

    code = "argument_mismatch"


class InvalidLaunchError(Error, ValueError):
    """The device refuses the grid, the block or the shared memory."""

    code = "invalid_launch"


class OutOfRangeError(Error, IndexError):
    """A slice or a transfer reaches outside its buffer, or a sum does not fit."""

    code = "out_of_range"


class OutOfMemoryError(Error, MemoryError):
    """The device or the client's quota has no room."""

    code = "out_of_memory"


class LimitExceededError(Error):
    """One request is too large, too deep or too slow for a limit."""

    code = "limit_exceeded"


class OverloadedError(Error):
    """Too many requests are waiting."""

    code = "overloaded"


class KernelFaultError(Error):
    """The kernel made a wild access, trapped or failed an assert."""

    code = "kernel_fault"


class DeviceLostError(LossError):
    """The device can do no more until its process restarts."""

    code = "device_lost"


class NoDeviceError(Error):
    """No device matches, or one cannot be opened."""

    code = "no_device"


class NoCompilerError(Error):
    """The CUDA Toolkit or the compiler's worker program is missing."""

    code = "no_compiler"


class CompilerCrashedError(Error):
    """The compiler's worker process died."""

    code = "compiler_crashed"


class UnreachableError(LossError, ConnectionError):
    """No connection could be made."""

    code = "unreachable"


class NodeLostError(LossError, ConnectionError):
    """A connection ended or fell silent."""

    code = "node_lost"


class ProtocolError(Error):
    """The peer does not speak this version of gpubridge's protocol."""

    code = "protocol"


class StaleHandleError(LossError):
    """What the handle named has gone, or the handle was made before a fork."""

    code = "stale_handle"


class DisposedError(Error):
    """The kernel has been disposed."""

    code = "disposed"


class CancelledError(Error):
    """The future or its queue was cancelled."""

    code = "cancelled"


class TimedOutError(Error, TimeoutError):
    """A deadline passed."""

    code = "timed_out"


class WouldBlockError(Error):
    """A call would have had to wait, on a thread that runs actors."""

    code = "would_block"


class IoError(Error):
    """A call to the operating system failed, as on a file."""

    code = "io"


class CorruptError(Error):
    """A binary or stored data is damaged."""

    code = "corrupt"


class InternalError(Error):
    """A failure that has no code of its own."""

    code = "internal"


class UnknownTypeError(Error, LookupError):
    """No node has ever had this grain type."""

    code = "unknown_type"


class UnknownMethodError(Error, LookupError):
    """The grain has no such method, or the swarm no such handler."""

    code = "unknown_method"


class CallCycleError(Error):
    """Grains wait for each other's answers."""

    code = "call_cycle"


class ThrewError(Error):
    """A grain's method threw an exception."""

    code = "threw"


class UnavailableError(LossError):
    """The cluster cannot do it now, as while its store is down."""

    code = "unavailable"


class SupersededError(Error):
    """The grain has, or may have, a later activation."""

    code = "superseded"


class ShardLostError(Error):
    """A part of an array went with its device, and cannot be made again."""

    code = "shard_lost"


class NotTrustedError(Error):
    """A certificate is missing or refused, or only one side speaks TLS."""

    code = "not_trusted"


class RolledBackError(Error):
    """The grain went back to a save from before a call that it had answered."""

    code = "rolled_back"


class MissedError(Error):
    """A subscriber has not had some of its topic's messages, or may not have."""

    code = "missed"
