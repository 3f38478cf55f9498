"""Where each activity of a job stands, as drawings of its graph show it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Self

from mesh.core.job.view import JobError
from mesh.flow.model import Activity
from mesh.flow.values.base import Constant
from mesh.history.events import Details, EventType, HistoryEvent
from mesh.jsondata import Object

State = Literal["pending", "running", "waiting", "retrying", "unreached", "unknown"] | EventType
OPEN: frozenset[State] = frozenset({"running", "waiting", "retrying"})


@dataclass(slots=True)
class Items:
    """The counts of an activity with `each`."""

    total: int
    succeeded: int = 0
    failed: int = 0


def items_of(output: Object) -> Items | None:
    """The counts in the output of an `each`. An older version's output may have another shape."""
    results, errors = output.get("results"), output.get("errors")
    if not (isinstance(results, list) and isinstance(errors, list)):
        return None
    return Items(len(results), sum(each is not None for each in results), len(errors))


@dataclass(slots=True)
class ActivityProgress:
    """An activity's latest run. Only `runs` counts the earlier ones."""

    id: str
    type: str
    next: list[str]
    topic: str | None = None
    state: State = "pending"
    """It is unreached once the job has ended without it, and unknown if only the pruned history
    could tell."""
    runs: int = 0
    retries: int = 0
    began: datetime | None = None
    ended: datetime | None = None
    retry_at: datetime | None = None
    error: JobError | None = None
    """The latest, even if a retry has since succeeded."""
    report: Object | None = None
    """The latest pending reply."""
    child: str | None = None
    items: Items | None = None
    undo: "ActivityProgress | None" = None

    @classmethod
    def unstarted(cls, activity: Activity, runs: int = 0) -> Self:
        following = list(dict.fromkeys(transition.to for transition in activity.transitions))
        topic = activity.topic.value if isinstance(activity.topic, Constant) else None
        return cls(activity.id, activity.type, following, topic, runs=runs)

    def begin_run(self, at: datetime) -> None:
        self.runs, self.retries, self.began, self.ended = self.runs + 1, 0, at, None
        self.error = self.report = self.undo = None

    def add(self, event: HistoryEvent, details: Details, open_state: State | None) -> None:
        """`open_state` is None if the activity has no open run after this event."""
        self.retry_at, self.error = details.retry_at, event.error or self.error
        if event.type == "started":
            self.topic, self.child = details.topic or self.topic, details.child
            self.items = self.items if details.items is None else Items(details.items)
        elif event.type == "progress":
            self.report = event.output
        if details.retry_at is not None:
            self.state, self.retries = "retrying", event.attempt
        elif open_state is not None:
            self.state = open_state
        else:
            self.state, self.ended = event.type, event.at

    def add_item(self, event: HistoryEvent, details: Details) -> None:
        if details.redo:
            self.undo = None
            return
        self.topic, self.error = details.topic or self.topic, event.error or self.error
        if details.retry_at is not None:
            self.retries += 1
        elif self.items is not None:
            self.items.succeeded += event.type == "succeeded"
            self.items.failed += event.type == "failed"
