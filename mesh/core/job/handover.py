"""`undo: true` on an await: a child that completes hands its undos over to its parent.

They join the parent's stack in their order, and hold all that they need, so the child may expire.
Such an entry names its step under `of`, and has the key of the parent's step under `await`. The
await's own entry lies above them and has no task: it is there for a retry to do the await again.

That starts a new child. Steps of the old one that were not undone are *standing*: the new child is
given their results, and takes those in place of running the steps twice.
"""

from collections.abc import Sequence

from mesh.core.job.job import Job
from mesh.core.job.rows import Step, key_of
from mesh.core.job.scope import pick
from mesh.core.state import State
from mesh.flow.routing import retry_to_json
from mesh.jsondata import Json, Object


def hand_over(job: Job) -> list[Object]:
    """Empty the stack, for a parent that asked for it. Oldest first."""
    state = job.state
    undos: list[Object] = list(state.get("ending", "undos") or ())
    for position in range(1, job.head.pop("undos", 0) + 1):
        entry = state.pop("undos", str(position))
        if "task" not in entry and "error" not in entry:
            continue
        given = pick(entry, "order", "task", "error", "output", "of")
        if "of" in entry:
            given["path"] = [entry["await"], *entry["path"]]
        else:
            given["path"] = [key_of(entry)]
            given["of"] = {"job": job.head["id"], **pick(entry, "activity", "address")}
            activity = job.graph.activities[entry["activity"]]
            if "task" in entry and activity.undo is not None:
                given["task"] = entry["task"] | {
                    "retry": retry_to_json(activity.undo.retry),
                    "priority": activity.priority or job.graph.priority,
                }
        undos.append(given)
    # A parent that had stopped listening asks again when it is retried.
    if undos:
        state.put("ending", "undos", undos)
    return undos


def take_over(job: Job, step: Step, undos: Sequence[Object]) -> None:
    if not undos:
        return
    state = job.state
    entries: list[Object] = []
    for given in undos:
        where = {"activity": step["activity"], "address": f"{step['address']},{state.count()}"}
        entries.append(given | where | {"await": key_of(step), "at": job.turn.now})
    # Steps that ran beside the child may be newer than some of its own.
    top = job.head.get("undos", 0)
    while top and state.get("undos", str(top)).get("order", 0) > undos[0]["order"]:
        entries.append(state.get("undos", str(top)))
        top -= 1
    entries.sort(key=lambda entry: entry["order"])
    for position, entry in enumerate(entries, top + 1):
        state.put("undos", str(position), entry)
    job.head["undos"] = top + len(entries)
    job.head["order"] = max(job.head.get("order", 0), entries[-1]["order"])


def prepare_redos(job: Job, *, rewound: bool) -> None:
    """Settle which awaits are done again, and which results their new children are given."""
    state, undone = job.state, job.state.rows("undone")
    for position, entry in list(state.rows("redos").items()):
        is_await = "request" in entry and "task" not in entry and "error" not in entry
        if is_await and key_of(entry) not in undone:
            state.put("redos", position, {**entry, "stands": True})
    standing: dict[str, list[Json]] = {}
    for entry in (*state.rows("undos").values(), *state.rows("redos").values()):
        # What a rewind runs again is meant to have its effect again.
        if "of" in entry and (not rewound or entry["await"] in undone):
            standing.setdefault(entry["await"], []).append([entry["path"], entry["output"]])
    if rewound:
        state.clear("standing")
    for key, results in standing.items():
        state.put("standing", key, results)


def keep_standing(state: State, path: list[str], output: Object) -> None:
    """In a new child. `path` has the keys of the awaits that lead to the step, then its own."""
    state.put("standing", path[0], [*(state.get("standing", path[0]) or ()), [path[1:], output]])


def standing_result(job: Job, key: str) -> Object | None:
    """The result of this step in the child that this job replaces, if it was not undone."""
    match job.state.get("standing", key):
        case [[[], dict(output)], *_]:
            job.state.pop("standing", key)
            return output
    return None


def pass_standing_on(job: Job, key: str) -> list[Json]:
    """For the new child of this await, which takes the duty to undo those steps with them."""
    state = job.state
    results: list[Json] = state.pop("standing", key) or []
    for position, entry in list(state.rows("undos").items()) if results else ():
        if entry.get("await") == key:
            state.put("undos", position, pick(entry, "activity", "address", "at", "order"))
    return results
