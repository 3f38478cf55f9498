"""From a job's history to the state of each activity. No I/O, and no memory per finished run."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from mesh.client.history import HistoryEvent
from mesh.core.job.rows import FINISHED, UNDO_SUFFIX
from mesh.core.job.view import JobError, moment
from mesh.flow.model import Activity, Graph
from mesh.flow.values.base import Constant
from mesh.jsondata import Object

OPEN = frozenset({"running", "waiting", "retrying"})


@dataclass(slots=True)
class Items:
    """Of an activity with `each`."""

    total: int
    succeeded: int = 0
    failed: int = 0


@dataclass(slots=True)
class ActivityProgress:
    """An activity's latest run. Only `runs` counts the earlier ones."""

    id: str
    type: str
    next: list[str]
    topic: str | None = None
    state: str = "pending"
    """pending, running, waiting, retrying, succeeded, failed, cancelled, skipped or, once the job
    has ended without it, unreached."""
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


class Progress:
    def __init__(self, graph: Graph, events: Iterable[HistoryEvent] = ()) -> None:
        self._graph = graph
        self._open: dict[str, set[str]] = {}
        self.activities = {name: _unstarted(each) for name, each in graph.activities.items()}
        for event in events:
            self.add(event)

    def add(self, event: HistoryEvent) -> None:
        if event.activity is None:
            self._add_job_event(event)
            return
        name = event.activity.removesuffix(UNDO_SUFFIX)
        activity = self.activities[name]
        if name != event.activity:
            activity.undo = activity.undo or ActivityProgress(event.activity, "worker", [])
            self._add_run_event(activity.undo, event)
        elif event.details.get("late"):
            return
        elif self._graph.activities[name].each is not None and _is_of_item(event):
            _add_item_event(activity, event)
        else:
            self._add_run_event(activity, event)

    def _add_job_event(self, event: HistoryEvent) -> None:
        if event.type.removeprefix("job_") in FINISHED:
            self._open.clear()
            renamed = {"pending": "unreached"} | dict.fromkeys(OPEN, "cancelled")
        elif event.type in ("job_retried", "job_rewound"):
            renamed = {"unreached": "pending"}
        else:
            return
        for activity in self.activities.values():
            if activity.state in OPEN and activity.state in renamed:
                activity.ended = event.at
            activity.state = renamed.get(activity.state, activity.state)

    def _add_run_event(self, activity: ActivityProgress, event: HistoryEvent) -> None:
        addresses, address = self._open.setdefault(activity.id, set()), event.address or ""
        if event.type == "cancelled" and address not in addresses:
            return
        if address not in addresses:
            addresses.add(address)
            activity.runs += 1
            activity.began, activity.ended = event.began or event.at, None
            activity.error = activity.report = None
            activity.retries = 0
        activity.retry_at = None
        activity.error = event.error or activity.error
        if event.type == "started":
            activity.topic = event.details.get("topic", activity.topic)
            activity.child = event.details.get("child")
            if "items" in event.details:
                activity.items = Items(event.details["items"])
        if event.type == "progress":
            activity.report = event.output
        if "retry_at" in event.details:
            activity.state, activity.retry_at = "retrying", moment(event.details["retry_at"])
            activity.retries = event.attempt
            return
        if event.type in ("succeeded", "failed", "cancelled", "skipped"):
            addresses.remove(address)
        if addresses:
            activity.state = "waiting" if activity.type == "hook" else "running"
        else:
            activity.state, activity.ended = event.type, event.at


def _unstarted(activity: Activity) -> ActivityProgress:
    following = list(dict.fromkeys(transition.to for transition in activity.transitions))
    topic = activity.topic.value if isinstance(activity.topic, Constant) else None
    return ActivityProgress(activity.id, activity.type, following, topic)


def _is_of_item(event: HistoryEvent) -> bool:
    if event.type == "started":
        return "items" not in event.details
    return event.type == "progress" or "index" in event.details or "retry_at" in event.details


def _add_item_event(activity: ActivityProgress, event: HistoryEvent) -> None:
    activity.topic = event.details.get("topic", activity.topic)
    activity.error = event.error or activity.error
    if "retry_at" in event.details:
        activity.retries += 1
    elif activity.items is not None:
        activity.items.succeeded += event.type == "succeeded"
        activity.items.failed += event.type == "failed"
