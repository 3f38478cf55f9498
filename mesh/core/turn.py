"""A turn: messages applied to one machine, whose change and effects go into one record."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic

from mesh.core.format.base import replace
from mesh.core.format.effects import Effect, Expire, OutboxEntry, Send, SetTimer
from mesh.core.format.events import Event
from mesh.core.format.job import JobHead
from mesh.core.format.messages import Message, Timer
from mesh.core.journal import StateType_co
from mesh.flow.model import Flow

SHORT_WAIT_MS = 250
"""The server's timers are no finer than this, so shorter waits are held in the process."""


class FlowNeeded(Exception):
    """The turn must be taken again once this version is loaded."""

    def __init__(self, version: str) -> None:
        self.version = version


@dataclass(slots=True)
class Turn(Generic[StateType_co]):
    key: str
    state: StateType_co
    now: int
    flows: Mapping[str, Flow]
    active_version: str | None
    sequence: int = 0
    """Of the message being applied."""
    must_yield: bool = False
    """The job is to park its next branches and ask to be woken, so that other jobs can run."""
    entries: list[OutboxEntry] = field(default_factory=list)
    """The effects so far."""
    events: list[Event] = field(default_factory=list)

    def flow(self, version: str | None) -> Flow:
        assert version is not None, "an app with jobs has an active version"
        if version not in self.flows:
            raise FlowNeeded(version)
        return self.flows[version]

    def require_own_flow(self) -> None:
        """Raises `FlowNeeded` for a job's version, which the tasks in its outbox are made from."""
        head = self.state.head
        if type(head) is JobHead and head.version not in self.flows and head.exists:
            self.flow(head.version)

    def effect(self, effect: Effect) -> None:
        self.entries.append(OutboxEntry(self.sequence, effect))

    def move_effects(self, first: int, sequence: int) -> None:
        """Have those from this position on sent for another message."""
        self.entries[first:] = [replace(each, sequence=sequence) for each in self.entries[first:]]

    def send(self, message: Message) -> None:
        self.effect(Send(message))

    def set_timer(
        self, owner: str, at: int, step: str | None = None, *, by_server: bool = False
    ) -> str:
        """Have a `Timer` come back to this machine. `owner` makes its id unique in the app."""
        timer = f"{owner}-{self.state.next_serial()}"
        self.effect(SetTimer(timer, at, Timer(self.key, timer, step), by_server))
        return timer

    def first_time(self, identity: str) -> bool:
        """Remember an id until no copy of its message can still arrive; say if it is new."""
        if identity in self.state.seen:
            return False
        self.state.seen.put(identity, self.sequence)
        return True

    def expire(self, at: int | None) -> None:
        """Let the machine be purged from this time on; with None, keep it."""
        self.state.head.expires = at
        if at is not None:
            self.effect(Expire(at))
