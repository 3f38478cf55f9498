"""A turn: messages applied to one machine, whose change and effects go into one record.

Effects are plain objects, because they are stored in the outbox. Each has a `kind`:

task      run the current attempt of a step
withdraw  take a task that has timed out from its queue
start     start a job
send      a message to a machine, through the queue
timer     the same, at a time
cancel    withdraw a timer
signal    a signal, as a service would send it
event     publish on a `publishes` topic
done      tell whoever waits for the result
dead      keep something as a dead letter
trim      remove the records below a sequence, or move them to object storage
expire    purge this machine, once that is safe
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mesh.core.state import State
from mesh.flow.model import Flow
from mesh.jsondata import Json, Object

Message = Object
"""Has a `type`, and the key of its machine in `to`."""
Effect = Object

SHORT_WAIT_MS = 250
"""The server's timers are no finer than this, so shorter waits are held in the process."""


class FlowNeeded(Exception):
    """The turn must be taken again once this version is loaded."""

    def __init__(self, version: str) -> None:
        self.version = version


@dataclass(slots=True)
class Turn:
    key: str
    state: State
    now: int
    flows: Mapping[str, Flow]
    active_version: str | None
    carrier: int = 0
    """The queue sequence of the message being applied."""
    is_heavy: bool = False
    """The state is so large that the job should keep only the outputs that it will read."""
    gives_way: bool = False
    """The job is to park its next branches and ask to be woken, as if its work were used up."""
    effects: list[Effect] = field(default_factory=list)
    events: list[Object] = field(default_factory=list)

    def flow(self, version: str | None) -> Flow:
        assert version is not None, "an app with jobs has an active version"
        if version not in self.flows:
            raise FlowNeeded(version)
        return self.flows[version]

    def effect(self, kind: str, **fields: Json) -> None:
        fields["kind"], fields["carrier"] = kind, self.carrier
        self.effects.append(fields)

    def send(self, to: str, type: str, **fields: Json) -> None:
        self.effect("send", message={"type": type, "to": to, **fields})

    def set_timer(self, owner: str, at: int, **fields: Json) -> str:
        """Have a `timehook` come back to this machine. `owner` makes its id unique in the app."""
        timer = f"{owner}-{self.state.count()}"
        message = {"type": "timehook", "to": self.key, "timer": timer, **fields}
        self.effect("timer", at=at, message=message)
        return timer

    def first_time(self, identity: str) -> bool:
        """Remember an id until no copy of its message can still arrive; say if it is new."""
        if identity in self.state.rows("seen"):
            return False
        self.state.put("seen", identity, self.carrier)
        return True

    def retire(self, at: int | None) -> None:
        """Let the machine be purged from this time on; with None, keep it."""
        if at is None:
            self.state.head.pop("expires", None)
        else:
            self.state.head["expires"] = at
            self.effect("expire", at=at)
