"""From a job's history to the rows of its waterfall, for the console and `mesh trace`. No I/O."""

from collections import OrderedDict
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime

from mesh.client.history import HistoryEvent
from mesh.client.progress import ActivityProgress, Progress
from mesh.core.job.rows import FINISHED, UNDO_SUFFIX
from mesh.core.job.view import JobError, error_of, moment
from mesh.core.state import State
from mesh.flow.model import Activity, Graph

MAX_ROWS = 100_000
"""Of steps, and of items. Older ones are in the history only."""
_RESULTS = frozenset({"succeeded", "failed", "cancelled", "skipped"})
_COMMANDS = frozenset({"paused", "resumed", "configured", "retried", "rewound"})


@dataclass(slots=True)
class Attempt:
    """One attempt or wait, all items of an `each`, or a command that the job obeyed."""

    number: int
    """Of its first event. Negative for an `each` that is known only by one of its items."""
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
    is_each: bool = False
    items: int | None = None
    parent: int | None = None
    """Of an item: the number of its `each`."""
    index: int | None = None
    signalled: int | None = None
    last: int | None = None
    """The number of the event with its result, or its latest report."""


@dataclass(frozen=True, slots=True)
class FailedStep:
    activity: str
    error: JobError
    """The step's own result may be a success, as when a condition after it failed the job."""
    attempt: int | None
    """The number of its row, unless that is no longer kept."""


class Attempts:
    def __init__(self, graph: Graph) -> None:
        self.steps: OrderedDict[int, Attempt] = OrderedDict()
        self.items: OrderedDict[int, Attempt] = OrderedDict()
        self.is_partial = False
        """Whether early rows are missing."""
        self._graph, self._progress = graph, Progress(graph)
        self._open: dict[tuple[str, str], Attempt] = {}
        self._latest_results: dict[str, int] = {}
        """The number of a row, for each activity that has had a result since the last repair."""
        self._failed_undo: FailedStep | None = None
        self._last_number = 0

    def add(self, event: HistoryEvent) -> None:
        if event.number != self._last_number + 1:
            self.is_partial = True
            self._latest_results.clear()
        self._last_number = event.number
        self._progress.add(event)
        if event.activity is None:
            self._add_job_event(event)
            return
        # After a retry on another version, the history may name activities that are gone.
        activity = self._graph.activities.get(event.activity.removesuffix(UNDO_SUFFIX))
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
            attempt.began = event.began or attempt.began
            if "retry_at" in event.details:
                attempt.retry_at = moment(event.details["retry_at"])
            if not is_late:
                del self._open[key]
        if attempt.is_each and attempt.items is None and event.output is not None:
            results = event.output.get("results")
            attempt.items = len(results) if isinstance(results, list) else None
        if event.type in ("succeeded", "failed", "progress") and not is_late:
            self._latest_results[event.activity] = attempt.number
        if event.activity.endswith(UNDO_SUFFIX) and event.error and attempt.retry_at is None:
            failed = FailedStep(event.activity, event.error, attempt.number)
            self._failed_undo = self._failed_undo or failed

    def failed_step(self, state: State) -> FailedStep | None:
        """The step that failed the job, also while it is undoing; or else its first failed undo.

        A failure that was retried or handled is neither.
        """
        error, failed = error_of(state.head.get("ending", state.head)), self._failed_undo
        if error is not None and error.activity is not None:
            # No step has a result after the one that failed the job, except late ones and undos.
            failed = FailedStep(error.activity, error, self._latest_results.get(error.activity))
        if failed is None or failed.attempt in self.steps or failed.attempt in self.items:
            return failed
        return replace(failed, attempt=None)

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
            if activity.each and name == activity.id:
                attempt.is_each = len(numbers) <= activity.place.depth + 1
                if not attempt.is_each and not event.details.get("late"):
                    attempt.parent = self._each_of(attempt, (name, address.rpartition(",")[0]))
            if activity.each and len(numbers) > activity.place.depth + 1:
                attempt.index = numbers[-1]
        self._keep(attempt)
        return attempt

    def _each_of(self, item: Attempt, key: tuple[str, str]) -> int:
        """A wide fan-out pushes its own start out of the history's window."""
        if key not in self._open:
            each = Attempt(-item.number, item.activity, "running", item.began, is_each=True)
            each.round, self._open[key] = item.round, each
            self._keep(each)
        return self._open[key].number

    def activities(self, state: State) -> list[ActivityProgress]:
        """Without values. What a pruned history no longer tells comes from the live state."""
        # On a copy, since more events will be added to the original.
        progress = copy(self._progress)
        progress.activities = {name: copy(each) for name, each in progress.activities.items()}
        progress.complete_from(state)
        return [_light(each) for each in progress.activities.values()]

    def _add_job_event(self, event: HistoryEvent) -> None:
        what = event.type.removeprefix("job_")
        if what in FINISHED or what == "rewound":
            for attempt in self._open.values():
                attempt.state, attempt.ended = "cancelled", event.at
            self._open.clear()
        if what in ("retried", "rewound"):
            self._latest_results.clear()
            self._failed_undo = None
        if what in _COMMANDS:
            self._keep(Attempt(event.number, None, what, event.at, event.at))

    def _keep(self, attempt: Attempt) -> None:
        rows = self.steps if attempt.parent is None else self.items
        rows[attempt.number] = attempt
        if len(rows) > MAX_ROWS:
            rows.popitem(last=False)
            self.is_partial = True


def _light(activity: ActivityProgress) -> ActivityProgress:
    return replace(activity, report=None, error=None, undo=activity.undo and _light(activity.undo))
