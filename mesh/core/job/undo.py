"""`undo`: a stack of successes, worked off from the top when the job fails or is interrupted.

An entry has its step's `activity` and `address`, and:

order     its place among the successes of the job, its parents and its children
task      the request that undoes it, or the `error` that working this out gave. An entry with
          neither has nothing to undo itself; see `handover`.
guid      of the step, if a worker ran it; `late` marks a success that the job had not waited for
request   what a retry needs to do the step again, with `sees`, and its `cell` once it has one
"""

from collections.abc import Iterator

from mesh.core.job import writelog
from mesh.core.job.attempts import attempt
from mesh.core.job.handover import HANDED_OVER, effect_of, has_undo, latest_order
from mesh.core.job.job import Job
from mesh.core.job.rows import UNDO_SUFFIX, Outcome, Step, key_of
from mesh.core.job.scope import StepScope, pick, read_object, read_timeouts, read_topic
from mesh.core.job.steps import close_step
from mesh.flow.model import Undo
from mesh.flow.values.base import ExpressionError, Reference
from mesh.jsondata import Json, Object

_FAILED_UNDOS_SHOWN = 10
_REQUEST = ("topic", "input", "timeout_ms", "queue_timeout_ms", "detached", "item_digest")
_ORDERS_PER_MS = 1000


def order_of(entry: Object) -> int:
    return int(entry.get("order", entry["at"] * _ORDERS_PER_MS))


def _next_order(job: Job) -> int:
    """The time, but above all that is known to have come before, whatever the routers' clocks."""
    job.head["order"] = order = max(job.turn.now * _ORDERS_PER_MS, latest_order(job.head) + 1)
    return order


def push(job: Job, entry: Object) -> str:
    """Put an entry on top. Gives its position.

    A retry runs a step again, under its old key, if the job never took its result and its undo
    failed. If that gives the same undo, it is the same effect, and only one entry is kept.
    """
    state = job.state
    entry = {name: entry[name] for name in entry if name != "stands"}
    if "generation" in job.head and "guid" in entry:
        position = state.get("repeats", effect := effect_of(entry))
        if position == HANDED_OVER:
            return HANDED_OVER
        if (earlier := state.get("undos", position)) and effect_of(earlier) == effect:
            if "cell" not in entry and ("cell" in earlier or "request" not in entry):
                return str(position)
            state.put("undos", position, pick(earlier, "activity", "address", "at", "order"))
        state.put("repeats", effect, str(job.head.get("undos", 0) + 1))
    position = str(state.count("undos"))
    state.put("undos", position, {**entry, "order": _next_order(job)})
    return position


def push_undo(job: Job, step: Step, output: Object, *, late: Object | None = None) -> str | None:
    """Work out now, while its data is at hand, the task that would undo this success."""
    activity = job.activity(step)
    if not activity.is_undoable or ("standing" in step and late is not None):
        return None
    entry: Object = {"activity": activity.id, "address": step["address"], "at": job.turn.now}
    entry |= pick(step, "item_digest")
    if activity.type == "worker":
        entry |= pick(step, "guid")
    item: tuple[int, Json] | None = None
    if late is not None:
        sees, entry["late"] = step["sees"], True
        item = (step["index"], late["item"]) if "item" in late else None
    else:
        holder = job.state.get("steps", step["parent"]) if "parent" in step else step
        sees = entry["sees"] = holder["sees"]
        entry["request"] = pick(step, *_REQUEST)
        if "parent" in step:
            item = (step["index"], job.state.get("items", step["parent"])[step["index"]])
            entry.update(each=step["parent"], index=item[0], item=item[1])
        if "standing" in step:
            # An ancestor has its undo. The entry is for doing the step, should that undo succeed.
            return push(job, entry)
        writelog.log_undo(job, key_of(step), references_of(activity.undo))
    own = {"data": output, "address": step["address"], "at": job.turn.now}
    return push(job, with_task(job, entry, StepScope(job, activity, sees, own, item)))


def references_of(undo: Undo | None) -> Iterator[Reference]:
    for value in (undo.topic, undo.input, undo.timeout, undo.queue_timeout) if undo else ():
        yield from value.references if value else ()


def with_task(job: Job, entry: Object, scope: StepScope) -> Object:
    entry = {name: entry[name] for name in entry if name not in ("task", "error")}
    undo = job.graph.activities[entry["activity"]].undo
    if undo is None:
        return entry
    if job.head.get("parent", {}).get("undo"):
        entry["output"] = scope.activity(None, "output.data")
    try:
        task = {"topic": read_topic(undo.topic, scope), "input": read_object(undo.input, scope)}
        entry["task"] = task | read_timeouts(undo, scope)
    except ExpressionError as error:
        entry["error"] = {"code": 422, "message": str(error)}
    return entry


def point_undos_at(job: Job, each: str, cell: int, since: int) -> None:
    """Tell the entries of a finished `each` which cell holds their results."""
    for position in range(job.head.get("undos", 0), 0, -1):
        entry = job.state.get("undos", str(position))
        if entry["at"] < since:
            break
        if entry.get("each") == each:
            job.state.put("undos", str(position), {**entry, "cell": cell})


def sort_undos(job: Job) -> None:
    """Put those that children have handed over in their places."""
    if job.head.pop("undos_unsorted", None):
        entries = [job.state.get("undos", str(n + 1)) for n in range(job.head.get("undos", 0))]
        for position, entry in enumerate(sorted(entries, key=order_of), 1):
            job.state.put("undos", str(position), entry)


def newest_undo(job: Job) -> Object | None:
    """The top entry, once those above it that have nothing to undo are out of the way."""
    sort_undos(job)
    while job.head.get("undos"):
        entry: Object = job.state.get("undos", str(job.head["undos"]))
        if has_undo(entry):
            return entry
        _pop(job)
        if "request" in entry:
            job.state.put("redos", str(job.state.count("redos")), entry)
    return None


def _pop(job: Job) -> Object:
    entry: Object = job.state.pop("undos", str(job.head["undos"]))
    job.head["undos"] -= 1
    return entry


def begin_undo(job: Job, entry: Object) -> None:
    """Of the top entry."""
    position = job.head["undos"]
    step: Step = {
        "activity": entry["activity"] + UNDO_SUFFIX,
        "address": f"{entry['address']},{position}",
        "undo": position,
        "retries": 0,
    }
    if "task" in entry:
        step.update(entry["task"])
        attempt(job, step)
        job.turn.events[-1].update(pick(entry, "of"))
    else:
        record_undo(job, step, Outcome("error", 422, {}, entry["error"]))


def record_undo(job: Job, step: Step, outcome: Outcome) -> None:
    job.note_outcome(step, outcome)
    if key_of(step) in job.state.rows("steps"):
        close_step(job, step)
    entry = _pop(job)
    if outcome.error is None:
        job.state.put("undone", entry.get("await", entry["activity"] + entry["address"]), True)
        if "await" in entry:
            job.state.put("undone_elsewhere", entry["await"], True)
        if "request" in entry:
            job.state.put("redos", str(job.state.count("redos")), entry)
        return
    # The success still stands: a retry does not repeat it, and may have to undo it later.
    job.state.put("redos", str(job.state.count("redos")), {**entry, "stands": True})
    failed = pick(entry.get("of", entry), "job", "activity", "address")
    failed |= {"code": outcome.code, "message": outcome.error["message"][:500]}
    note_failed_undos(job, [failed], 1)


def note_failed_undos(job: Job, failed: list[Object], count: int) -> None:
    """For the job's error, if it gets one. `failed` may be only the first few of `count`."""
    name = "ending" if "ending" in job.head else "for_ending"
    ending = job.head.get(name, {})
    job.head[name] = ending | {
        "failed_undos": [*ending.get("failed_undos", ()), *failed][:_FAILED_UNDOS_SHOWN],
        "failed_undo_count": ending.get("failed_undo_count", 0) + count,
    }
