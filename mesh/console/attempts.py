"""From a job's history to the rows of its waterfall. No I/O."""

from collections import OrderedDict
from dataclasses import dataclass
from datetime import datetime

from mesh.client.history import HistoryEvent
from mesh.client.progress import Progress
from mesh.core.job.rows import FINISHED, UNDO_SUFFIX
from mesh.core.job.view import moment
from mesh.flow.model import Activity, Graph

MAX_ROWS = 100_000
"""Of steps, and of items. Older ones are in the history only."""
_RESULTS = frozenset({"succeeded", "failed", "cancelled", "skipped"})
_COMMANDS = frozenset({"paused", "resumed", "configured", "retried", "rewound"})


@dataclass(slots=True)
class Attempt:
    """One attempt or wait, all items of an `each`, or a command that the job obeyed."""

    number: int
    """Of its first event."""
    activity: str | None
    state: str
    began: datetime
    ended: datetime | None = None
    attempt: int = 1
    round: int | None = None
    topic: str | None = None
    child: str | None = None
    code: int | None = None
    retry_at: datetime | None = None
    items: int | None = None
    parent: int | None = None
    """Of an item: the number of its `each`."""
    index: int | None = None
    signalled: int | None = None
    last: int | None = None
    """The number of the event with its result, or its latest report."""


class Attempts:
    def __init__(self, graph: Graph) -> None:
        self.progress = Progress(graph)
        self.steps: OrderedDict[int, Attempt] = OrderedDict()
        self.items: OrderedDict[int, Attempt] = OrderedDict()
        self.is_partial = False
        """Whether early rows are missing."""
        self._graph = graph
        self._open: dict[tuple[str, str], Attempt] = {}
        self._last_number = 0

    def add(self, event: HistoryEvent) -> None:
        self.is_partial |= event.number != self._last_number + 1
        self._last_number = event.number
        if event.activity is None:
            self.progress.add(event)
            self._add_job_event(event)
            return
        # After a retry on another version, the history may name activities that are gone.
        activity = self._graph.activities.get(event.activity.removesuffix(UNDO_SUFFIX))
        if activity is not None:
            self.progress.add(event)
        key = (event.activity, event.address or "")
        is_late = bool(event.details.get("late"))
        attempt = None if is_late else self._open.get(key)
        if attempt is None and event.type == "cancelled":
            return
        if attempt is not None and event.type == "started":
            attempt.state, attempt.ended = "cancelled", event.at
        if attempt is None or event.type == "started":
            attempt = self._begin(event, key, activity)
            if not is_late:
                self._open[key] = attempt
        if event.type == "signalled":
            attempt.signalled = event.number
        elif event.type != "started":
            attempt.last, attempt.code = event.number, event.code
        if event.type in _RESULTS:
            attempt.state, attempt.ended = event.type, event.at
            if "retry_at" in event.details:
                attempt.retry_at = moment(event.details["retry_at"])
            if not is_late:
                del self._open[key]

    def _begin(
        self, event: HistoryEvent, key: tuple[str, str], activity: Activity | None
    ) -> Attempt:
        name, address = key
        state = "waiting" if activity and activity.type == "hook" else "running"
        attempt = Attempt(event.number, name, state, event.began or event.at, attempt=event.attempt)
        attempt.topic, attempt.child = event.details.get("topic"), event.details.get("child")
        attempt.items = event.details.get("items")
        if activity is not None:
            numbers = [int(each) for each in address.split(",")[1:]]
            loop = activity.place.loop
            if loop and len(numbers) > (depth := self._graph.activities[loop].place.depth):
                attempt.round = numbers[depth]
            if activity.each and len(numbers) > activity.place.depth + 1:
                each = self._open.get((name, address.rpartition(",")[0]))
                attempt.index, attempt.parent = numbers[-1], each.number if each else None
        self._keep(attempt)
        return attempt

    def _add_job_event(self, event: HistoryEvent) -> None:
        what = event.type.removeprefix("job_")
        if what in FINISHED or what == "rewound":
            for attempt in self._open.values():
                attempt.state, attempt.ended = "cancelled", event.at
            self._open.clear()
        if what == "rewound":
            for attempt in reversed(self.steps.values()):
                if attempt.number < event.details["to"]:
                    break
                if undone := self.progress.activities.get(attempt.activity or ""):
                    undone.state, undone.items, undone.undo = "pending", None, None
        if what in _COMMANDS:
            self._keep(Attempt(event.number, None, what, event.at, event.at))

    def _keep(self, attempt: Attempt) -> None:
        rows = self.steps if attempt.parent is None else self.items
        rows[attempt.number] = attempt
        if len(rows) > MAX_ROWS:
            rows.popitem(last=False)
            self.is_partial = True
