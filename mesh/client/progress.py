"""From a job's history to the state of each activity. No I/O, and no memory per finished run."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from mesh.client.history import HistoryEvent
from mesh.core.job.rows import FINISHED, UNDO_SUFFIX
from mesh.core.job.view import JobError, error_of, moment
from mesh.core.state import State
from mesh.flow.model import Activity, Graph
from mesh.flow.values.base import Constant
from mesh.jsondata import Object

OPEN = frozenset({"running", "waiting", "retrying"})
_UNSEEN = frozenset({"pending", "unreached"})
_STATES = {"hook": "waiting", "delay": "retrying"} | dict.fromkeys(
    ("task", "child", "each"), "running"
)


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
    has ended without it, unreached. It is unknown if only the pruned history could tell."""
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
        self._begun_at: dict[str, int] = {}
        self._last_number = 0
        self.is_pruned = False
        self.activities = {name: _unstarted(each) for name, each in graph.activities.items()}
        for event in events:
            self.add(event)

    def add(self, event: HistoryEvent) -> None:
        self.is_pruned |= event.number > self._last_number + 1
        self._last_number = event.number
        if event.activity is None:
            self._add_job_event(event)
            return
        name = event.activity.removesuffix(UNDO_SUFFIX)
        # After a retry on another version, the history may name activities that are gone.
        if (activity := self.activities.get(name)) is None:
            return
        if name != event.activity:
            activity.undo = activity.undo or ActivityProgress(event.activity, "worker", [])
            self._add_run_event(activity.undo, event)
        elif event.details.get("late"):
            return
        elif self._graph.activities[name].each is None:
            self._add_run_event(activity, event)
        elif "redo" in event.details:
            activity.undo = None
        elif _is_of_item(event):
            _add_item_event(activity, event)
        else:
            self._add_run_event(activity, event)
            if event.type == "succeeded":
                activity.items = _items_of(event.output or {}) or activity.items

    def complete_from(self, state: State) -> None:
        """Add what the job's state knows and its history may not: that may be pruned, and it does
        not tell which results a retry or a rewind has kept."""
        branches = [
            row
            for table in ("steps", "parked")
            for row in state.rows(table).values()
            if row.get("activity") in self.activities and "parent" not in row
        ]
        for row in (*branches, *state.rows("joins").values()):
            for name, number in row.get("sees", {}).items():
                if name in self.activities and self.activities[name].state in _UNSEEN:
                    self._add_cell(self.activities[name], state.get("cells", str(number)))
        for branch in branches:
            self._add_branch(self.activities[branch["activity"]], branch, state)
        if self.is_pruned:
            self._infer_pruned({branch["activity"] for branch in branches})

    def _infer_pruned(self, standing: set[str]) -> None:
        defined = self._graph.activities
        unseen = {name for name, each in self.activities.items() if each.state in _UNSEEN}
        reached = standing | (self.activities.keys() - unseen)
        passed = {self._graph.trigger}.union(*(defined[n].place.always_before for n in reached))
        for name in unseen - standing:
            ways = defined[name].transitions
            if name in passed and not any(w.on_error or w.on_pending or w.codes for w in ways):
                self.activities[name].state, self.activities[name].runs = "succeeded", 1
            elif not standing & defined[name].place.before:
                self.activities[name].state = "unknown"

    def _add_cell(self, activity: ActivityProgress, cell: Object) -> None:
        activity.runs, activity.error = max(activity.runs, 1), error_of(cell)
        activity.state = "failed" if activity.error else "succeeded"
        activity.began, activity.ended = moment(cell.get("began") or cell["at"]), moment(cell["at"])
        if self._graph.activities[activity.id].each is not None:
            activity.items = _items_of(cell["data"]) or activity.items

    def _add_branch(self, activity: ActivityProgress, branch: Object, state: State) -> None:
        if "kept" in branch:
            activity.items = _items_of(branch["kept"])
        if "kind" not in branch:
            return
        if activity.state not in OPEN:
            activity.runs, activity.ended = max(activity.runs, 1), None
            activity.began, activity.state = moment(branch["began"]), _STATES[branch["kind"]]
            activity.retries, activity.child = (
                branch.get("retries", 0),
                branch.get("child", [None])[0],
            )
            if branch["kind"] == "delay":
                activity.retry_at = moment(branch["wakes"])
        if branch["kind"] == "each":
            total = len(state.get("items", branch["activity"] + branch["address"]))
            done = branch["started"] - branch["running"]
            activity.items = Items(total, done - branch["failures"], branch["failures"])

    def _add_job_event(self, event: HistoryEvent) -> None:
        if event.type == "job_rewound":
            for name, activity in self.activities.items():
                if self._begun_at.get(name, 0) >= event.details["to"] or activity.state in OPEN:
                    self.activities[name] = _unstarted(self._graph.activities[name])
                    self.activities[name].runs = activity.runs
            self._open.clear()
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
            # It is of an item, or of a step whose beginning was pruned.
            if activity.state == "pending":
                activity.state, activity.began, activity.ended = "cancelled", event.began, event.at
            return
        if address not in addresses:
            addresses.add(address)
            activity.runs += 1
            activity.began, activity.ended = event.began or event.at, None
            activity.error = activity.report = activity.undo = None
            if "redo" not in event.details:
                self._begun_at[activity.id] = event.number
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


def _items_of(output: Object) -> Items | None:
    """None for any other output, such as one from a version in which the step had no `each`."""
    results, errors = output.get("results"), output.get("errors")
    if not (isinstance(results, list) and isinstance(errors, list)):
        return None
    return Items(len(results), sum(each is not None for each in results), len(errors))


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
