"""Commands that several queues take part in, and loops of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from . import _core
from ._buffer import Buffer, memory_of
from ._core import Buffer as CoreBuffer
from ._core import Group as CoreGroup
from ._errors import InvalidArgumentError, OutOfRangeError
from ._future import Future
from ._info import place_text
from ._queue import Queue, Recorder

Operation = Literal["sum", "product", "mean", "min", "max"]
Buffers = Sequence[Buffer]


class _Collectives:
    """A list of buffers has one for each member, on that member's device."""

    __slots__ = ("_core", "_queues")
    _core: CoreGroup
    _queues: tuple[Queue, ...]

    def __len__(self) -> int:
        return len(self._queues)

    def _member(self, member: int) -> int:
        if not 0 <= member < len(self):
            raise OutOfRangeError(f"there is no member {member} among {len(self)}")
        return member

    def _each(self, buffers: Buffers) -> list[CoreBuffer]:
        if isinstance(buffers, Buffer) or len(buffers) != len(self):
            raise InvalidArgumentError(f"each of the {len(self)} members needs one buffer")
        return [memory_of(each) for each in buffers]

    def _any(self, buffers: Buffers | None) -> list[CoreBuffer] | None:
        return None if buffers is None else self._each(buffers)

    def send(self, source: tuple[int, Buffer], target: tuple[int, Buffer]) -> None:
        """Copies from one member's buffer to another's, in order on both."""
        sender, receiver = self._member(source[0]), self._member(target[0])
        self._core.send(sender, memory_of(source[1]), receiver, memory_of(target[1]))

    def broadcast(self, data: Buffers, *, root: int = 0) -> None:
        """Gives every member the root's data."""
        self._core.broadcast(self._each(data), self._member(root))

    def reduce(self, data: Buffers, op: Operation = "sum", *, root: int = 0) -> None:
        """Gives the root the result over all members, element by element."""
        self._core.reduce(self._each(data), op, self._member(root))

    def all_reduce(
        self, data: Buffers, op: Operation = "sum", *, out: Buffers | None = None
    ) -> None:
        """The same for every member. All get the same bits."""
        self._core.all_reduce(self._each(data), op, self._any(out))

    def all_gather(self, data: Buffers, *, out: Buffers | None = None) -> None:
        """Gives every member all the data, back to back. In place, member N gives its block N."""
        wholes, parts = (data, None) if out is None else (out, data)
        self._core.all_gather(self._each(wholes), self._any(parts))

    def reduce_scatter(
        self, data: Buffers, op: Operation = "sum", *, out: Buffers | None = None
    ) -> None:
        """Reduces, and cuts the result into `out`. In place, member N gets block N."""
        self._core.reduce_scatter(self._each(data), op, self._any(out))

    def all_to_all(self, data: Buffers, *, out: Buffers | None = None) -> None:
        """Block N of member M becomes block M of member N."""
        self._core.all_to_all(self._each(data), self._any(out))

    def gather(self, parts: Buffers, whole: Buffer, *, root: int = 0) -> None:
        """Puts the parts back to back into `whole`, which is on the root's device."""
        self._core.gather(self._each(parts), memory_of(whole), self._member(root))

    def scatter(self, parts: Buffers, whole: Buffer, *, root: int = 0) -> None:
        """The reverse of `gather`."""
        self._core.scatter(self._each(parts), memory_of(whole), self._member(root))


class GroupRecorder(_Collectives):
    """Takes down the commands of a group's list, until `record` returns."""

    __slots__ = ()

    def __init__(self, core: _core.Group, queues: tuple[Queue, ...]) -> None:
        self._core = core
        self._queues = queues

    def on(self, member: int) -> Recorder:
        """For launches, fills and copies on that member's device."""
        return Recorder(self._core.on(self._member(member)), self._queues[member].device)


class GroupList:
    """Commands that several devices keep, for the queues that they were recorded for."""

    __slots__ = ("_core",)

    def __init__(self, core: _core.GroupList) -> None:
        self._core = core

    def repeat(self, at_most: int, *, until: Buffers = ()) -> Future[int]:
        """Runs the list again and again on the nodes, and gives the number of rounds.

        `until` has one integer for each member. The loop ends after a round that leaves none zero.
        """
        return Future(self._core.repeat(at_most, [memory_of(each) for each in until]))

    def rounds(self) -> Future[int]:
        """The rounds that all members have completed of the latest `repeat`."""
        return Future(self._core.rounds())


class Group(_Collectives):
    """Queues that work together, each in its own order. If one fails, all of them do.

    A list of buffers has one for each member, on that member's device.
    """

    __slots__ = ()

    def __init__(self, queues: Sequence[Queue]) -> None:
        self._queues = tuple(queues)
        self._core = _core.Group([each._core for each in self._queues])

    @property
    def queues(self) -> tuple[Queue, ...]:
        return self._queues

    def record(self, body: Callable[[GroupRecorder], object]) -> GroupList:
        """Calls `body` once, and keeps what it records on the members' devices."""
        queues = [each._core for each in self._queues]
        commands = _core.record_group(queues, lambda core: body(GroupRecorder(core, self._queues)))
        return GroupList(commands)

    def __repr__(self) -> str:
        return f"<Group on {', '.join(place_text(each.device.info) for each in self._queues)}>"
