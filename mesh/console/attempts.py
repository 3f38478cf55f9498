"""From a job's history to the rows of its waterfall. No I/O."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from datetime import datetime

from mesh.client.history import HistoryEvent
from mesh.client.progress import OPEN, ActivityProgress, Items, Progress
from mesh.core.job.rows import FINISHED, UNDO_SUFFIX
from mesh.core.job.view import moment
from mesh.core.state import State
from mesh.flow.model import Activity, Graph
from mesh.jsondata import Object

MAX_ROWS = 100_000
"""Of steps, and of items. Older ones are in the history only."""
_RESULTS = frozenset({"succeeded", "failed", "cancelled", "skipped"})
_UNSTARTED = frozenset({"pending", "unreached"})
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
            attempt.began = event.began or attempt.began
            if "retry_at" in event.details:
                attempt.retry_at = moment(event.details["retry_at"])
            if not is_late:
                del self._open[key]
        if attempt.is_each and attempt.items is None and event.output is not None:
            self._count_items(attempt, event.activity, event.output)

    def _count_items(self, each: Attempt, name: str, output: Object) -> None:
        results, errors = output.get("results"), output.get("errors")
        # The activity's `output.maps` may have given it another shape.
        if isinstance(results, list) and isinstance(errors, list):
            each.items = total = len(results)
            self.progress.activities[name].items = Items(total, total - len(errors), len(errors))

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
        found = {name: _light(each) for name, each in self.progress.activities.items()}
        if not self.is_partial:
            return list(found.values())
        for key, step in state.rows("steps").items():
            if "parent" in step or (activity := found.get(step["activity"])) is None:
                continue
            if activity.state not in OPEN:
                activity.state = "waiting" if step["kind"] == "hook" else "running"
            if step["kind"] == "each":
                succeeded = step["started"] - step["running"] - step["failures"]
                activity.items = Items(len(state.get("items", key)), succeeded, step["failures"])
        for name in [name for name, each in found.items() if each.state not in _UNSTARTED]:
            for earlier in self._graph.activities[name].place.always_before:
                if found[earlier].state in _UNSTARTED:
                    found[earlier].state = "ran earlier"
        return list(found.values())

    def _add_job_event(self, event: HistoryEvent) -> None:
        what = event.type.removeprefix("job_")
        if what in FINISHED or what == "rewound":
            for attempt in self._open.values():
                attempt.state, attempt.ended = "cancelled", event.at
            self._open.clear()
        if what == "rewound":
            for attempt in reversed(self.steps.values()):
                if abs(attempt.number) < event.details["to"]:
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


def _light(activity: ActivityProgress) -> ActivityProgress:
    return replace(activity, report=None, error=None, undo=activity.undo and _light(activity.undo))
