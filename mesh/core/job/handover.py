"""`undo: true` on an await: a child that completes hands its undos over to its parent.

They join the parent's stack, and hold all that they need, so the child may expire. Such an entry
names its step under `of`, has the key of the parent's step under `await`, and under `path` the
names of the awaits that lead to the step, then its own. The await's own entry has no task: it is
there for a retry to do the await again.

That starts a new child. Steps of the old one that were not undone are *standing*: the new child is
given their results, and takes those in place of running the steps twice. Their undos stay with the
parent, whatever the new child does. If they succeed later, the child's retry does those steps.
"""

from collections.abc import Mapping, Sequence

from mesh.core.job.job import Job
from mesh.core.job.rows import Step, key_of
from mesh.core.job.scope import pick
from mesh.core.keys import digest
from mesh.core.state import State
from mesh.flow.compile.routing import retry_to_json
from mesh.jsondata import Json, Object

HANDED_OVER = "handed over"
"""In place of a position in the stack."""


def has_undo(entry: Object) -> bool:
    """Whether there is a task to run, or a failure to report, when its turn comes."""
    return "task" in entry or "error" in entry


def latest_order(head: Object) -> int:
    """The highest `order` that the job knows of, from itself, its parents or its children."""
    return int(max(head.get("order", 0), head.get("parent", {}).get("order", 0)))


def effect_of(entry: Object) -> str:
    return digest(entry.get("guid"), entry.get("task"))


def _name_of(step: Mapping[str, Json]) -> str:
    """What tells a step from others in a new child too, whose lists may have other items."""
    return f"{step['activity']}{step['address']}{step.get('item_digest', '')}"


def hand_over(job: Job) -> list[Object]:
    """Empty the stack, for a parent that asked for it. Gives all that it has ever been given."""
    state = job.state
    undos: list[Object] = list(state.get("ending", "undos") or ())
    for position in range(1, job.head.pop("undos", 0) + 1):
        entry = state.pop("undos", str(position))
        if not has_undo(entry):
            continue
        given = pick(entry, "order", "task", "error", "output", "of", "path")
        if "of" not in entry:
            given["path"] = [_name_of(entry)]
            given["of"] = {"job": job.head["id"], **pick(entry, "activity", "address")}
            activity = job.graph.activities[entry["activity"]]
            if "task" in entry and activity.undo is not None:
                given["task"] = entry["task"] | {
                    "retry": retry_to_json(activity.undo.retry),
                    "priority": activity.priority or job.graph.priority,
                }
        if "repeats" in state.tables and "guid" in entry:
            state.put("repeats", effect_of(entry), HANDED_OVER)
        undos.append(given)
    # A parent that had stopped listening asks again when it is retried.
    if undos:
        state.put("ending", "undos", undos)
    return undos


def has_more_to_hand_over(job: Job) -> bool:
    """Whether an attempt that the job has abandoned may yet succeed, and need undoing."""
    return bool(job.head.get("parent", {}).get("undo")) and any(
        late["activity"] in job.graph.undoable for late in job.state.rows("late").values()
    )


def take_over(job: Job, step: Step, undos: Sequence[Object]) -> None:
    state, head = job.state, job.head
    for given in undos:
        entry = given | {
            "activity": step["activity"],
            "address": f"{step['address']},{state.count()}",
            "await": key_of(step),
            "path": [_name_of(step), *given["path"]],
            "at": job.turn.now,
        }
        state.put("undos", str(state.count("undos")), entry)
        head["order"] = max(head.get("order", 0), given["order"])
        # Steps that ran beside the child may be newer than some of its own.
        head["undos_unsorted"] = True


def lose_standing(job: Job, left: Sequence[Json]) -> bool:
    """A parent that adopts this job says which results still stand. True if some no longer do."""
    state, paths = job.state, {tuple(path) for path, _ in left}
    kept, has_lost = [], False
    for name, row in state.rows("inherited").items():
        for path, output in row:
            if (name, *path) in paths:
                kept.append([[name, *path], output])
            else:
                state.put("undone_elsewhere", name.partition("#")[0], True)
                has_lost = True
    keep_standing(state, "inherited", kept)
    return has_lost


def prepare_redos(job: Job, *, rewound: bool) -> None:
    """Settle which awaits are done again, and which results their new children are given."""
    state, undone = job.state, job.state.rows("undone_elsewhere")
    for position, entry in list(state.rows("redos").items()):
        if "request" in entry and not has_undo(entry) and key_of(entry) not in undone:
            state.put("redos", position, {**entry, "stands": True})
    # What a rewind runs again is meant to have its effect again.
    standing = [
        [entry["path"], entry["output"]]
        for entry in (*state.rows("undos").values(), *state.rows("redos").values())
        if "of" in entry and (not rewound or entry["await"] in undone)
    ]
    keep_standing(state, "standing", standing)
    if rewound:
        state.clear("inherited")


def keep_standing(state: State, table: str, results: Sequence[Json]) -> None:
    """Store pairs of a path and an output, by the first name of the path."""
    by_name: dict[str, list[Json]] = {}
    for (name, *rest), output in results:
        by_name.setdefault(name, []).append([rest, output])
    state.clear(table)
    for name, row in by_name.items():
        state.put(table, name, row)


def standing_result(job: Job, step: Step) -> Object | None:
    """The result of this step in the child that this job replaces, if it was not undone."""
    match job.state.get("inherited", _name_of(step)):
        case [[[], dict(output)], *_]:
            return output
    return None


def standing_for_child(job: Job, step: Step) -> list[Json]:
    rows = (job.state.get(table, _name_of(step)) or () for table in ("standing", "inherited"))
    return [[path, output] for row in rows for path, output in row if path]
