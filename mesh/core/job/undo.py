"""`undo`: a stack of successes, worked off from the top when the job fails or is interrupted."""

from mesh.core.job.attempts import attempt
from mesh.core.job.job import Job
from mesh.core.job.rows import UNDO_SUFFIX, Outcome, Step, key_of
from mesh.core.job.scope import StepScope, read_object, read_timeout, read_topic
from mesh.core.job.steps import close_step
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Json, Object

_FAILED_UNDOS_SHOWN = 10
_REQUEST = ("topic", "input", "timeout_ms", "detached")


def push_undo(job: Job, step: Step, output: Object, *, late: Object | None = None) -> str | None:
    """Work out now, while its data is at hand, the task that would undo this success."""
    activity = job.activity(step)
    if activity.undo is None:
        return None
    entry: Object = {"activity": activity.id, "address": step["address"], "at": job.turn.now}
    item: tuple[int, Json] | None = None
    if late is not None:
        sees = step["sees"]
        item = (step["index"], late["item"]) if "item" in late else None
    else:
        holder = job.state.get("steps", step["parent"]) if "parent" in step else step
        sees = entry["sees"] = holder["sees"]
        # What a retry of the job needs to do the step again, once it was undone.
        entry["request"] = {name: value for name, value in step.items() if name in _REQUEST}
        if "parent" in step:
            item = (step["index"], job.state.get("items", step["parent"])[step["index"]])
            entry.update(each=step["parent"], index=item[0], item=item[1])
    own = {"data": output, "address": step["address"], "at": job.turn.now}
    return push_entry(job, entry, StepScope(job, activity, sees, own, item))


def push_entry(job: Job, entry: Object, scope: StepScope) -> str:
    undo = job.graph.activities[entry["activity"]].undo
    assert undo is not None
    try:
        entry["task"] = {
            "topic": read_topic(undo.topic, scope),
            "input": read_object(undo.input, scope),
        }
        if timeout := read_timeout(undo.timeout, scope):
            entry["task"]["timeout_ms"] = timeout
    except ExpressionError as error:
        entry["error"] = {"code": 422, "message": str(error)}
    position = str(job.state.count("undos"))
    job.state.put("undos", position, entry)
    return position


def point_undos_at(job: Job, each: str, cell: int, since: int) -> None:
    """Tell the entries of a finished `each` which cell holds their results."""
    for position in range(job.head.get("undos", 0), 0, -1):
        entry = job.state.get("undos", str(position))
        if entry["at"] < since:
            break
        if entry.get("each") == each:
            job.state.put("undos", str(position), {**entry, "cell": cell})


def undo_next(job: Job) -> bool:
    """Begin the newest undo that can run. False when none is left."""
    while position := job.head.get("undos"):
        entry = job.state.get("undos", str(position))
        step: Step = {
            "activity": entry["activity"] + UNDO_SUFFIX,
            "address": f"{entry['address']},{position}",
            "undo": position,
            "retries": 0,
        }
        if "task" in entry:
            step.update(entry["task"])
            attempt(job, step)
            return True
        record_undo(job, step, Outcome("error", 422, {}, entry["error"]))
    return False


def record_undo(job: Job, step: Step, outcome: Outcome) -> None:
    job.note_outcome(step, outcome)
    if key_of(step) in job.state.rows("steps"):
        close_step(job, step)
    entry = job.state.pop("undos", str(step["undo"]))
    job.head["undos"] -= 1
    if outcome.error is None:
        job.state.put("undone", entry["activity"] + entry["address"], True)
        if "request" in entry:
            job.state.put("redos", str(job.state.count("redos")), entry)
        return
    # The success still stands: a retry does not repeat it, and may have to undo it later.
    job.state.put("redos", str(job.state.count("redos")), {**entry, "stands": True})
    ending = job.head["ending"]
    failed = {"activity": entry["activity"], "address": entry["address"], "code": outcome.code}
    failed["message"] = outcome.error["message"][:500]
    job.head["ending"] = ending | {
        "failed_undos": [*ending.get("failed_undos", ()), failed][:_FAILED_UNDOS_SHOWN],
        "failed_undo_count": ending.get("failed_undo_count", 0) + 1,
    }
