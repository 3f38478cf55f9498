"""What waits for a machine's next turn. Each input retains its in-flight message until then."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mesh.core.format.messages import Message
from mesh.core.values.cover import Parts
from mesh.router.in_flight import InFlight


@dataclass(slots=True, eq=False)
class Queued:
    """A message from the queue."""

    source: InFlight
    message: Message
    size: int = 0
    values: Sequence[Parts] = ()
    """The large values that came with it, which are stored under its job already."""


@dataclass(slots=True, eq=False)
class Passed:
    """A message from another machine, in memory; see `passing`."""

    source: InFlight
    message: Message


@dataclass(slots=True, eq=False)
class OutboxOnly:
    """In place of a message that is not applied. What it may have caused must still be sent."""

    source: InFlight


@dataclass(slots=True, eq=False)
class LocalAnswer:
    """A reply or a timer from memory, for an outbox entry that took the shortcut."""

    source: InFlight
    entry: int
    message: Message
    is_final: bool
    on_recorded: Callable[[], None] | None = None
    was_applied: bool = False
    """False too if another router has taken the entry over."""


@dataclass(slots=True, eq=False)
class LocalReturn:
    """An outbox entry that was to take the shortcut, and must go through the server after all."""

    source: InFlight
    entry: int
    is_running: bool = False
    """A worker still has its task, and is to be asked about it from now on."""
    may_have_started: bool = True


@dataclass(slots=True, eq=False)
class EarlyAnswer:
    """The reply to a task that ran early. It counts only if the first input of its group does."""

    source: InFlight
    message: Message


Input = Queued | Passed | OutboxOnly | LocalAnswer | LocalReturn | EarlyAnswer

Held = dict[int, InFlight]
"""The messages of a group that this router is to acknowledge, by sequence."""


def held_in(group: list[Input]) -> Held:
    held = {}
    for item in group:
        if (source := item.source).delivery is not None and not source.handed_back:
            held[source.sequence] = source
    return held
