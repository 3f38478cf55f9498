"""Bringing a job back as a new generation, on its own version or on another that fits its state."""

from collections.abc import Iterator

from mesh.core.job import joins
from mesh.core.job.data import revert
from mesh.core.job.ending import unpark
from mesh.core.job.handover import prepare_redos
from mesh.core.job.job import Job
from mesh.core.job.starting import ask_admission
from mesh.core.keys import generation_id
from mesh.core.state import State
from mesh.core.turn import Message
from mesh.flow.model import Flow, Graph


def next_generation(job: Job) -> None:
    """Whatever still answers to the old generation's id is ignored from now on."""
    head = job.head
    head["gid"] = generation_id(head["life"], job.state.count("generation"))
    head["status"], head["restarted"] = "running", max(job.turn.now, head.get("restarted", 0) + 1)
    for name in ("error", "ended", "redoing"):
        head.pop(name, None)
    job.state.clear("repeats")
    job.turn.retire(None)


def retry(job: Job, command: Message) -> None:
    version = command.get("version") or job.head["version"]
    next_generation(job)
    job.note("job_retried", version=version, generation=job.head["generation"])
    revert(job)
    prepare_redos(job, rewound=False)
    go_on(job, version)


def go_on(job: Job, version: str) -> None:
    """Let the parked branches run again, after the steps that were undone."""
    unpark(job)
    move_to(job, version)
    if job.head.get("redos") or "recount" in job.head:
        job.head["redoing"] = True
    ask_admission(job)


def move_to(job: Job, version: str) -> None:
    """All the job's branches must be ready ones."""
    if version != job.head["version"]:
        job.head["version"] = version
        job.flow = job.turn.flow(version)
        job.graph = job.flow.graphs[job.head["topic"]]
        _count_joins_again(job)


def _count_joins_again(job: Job) -> None:
    state, activities = job.state, job.graph.activities
    rows, branches = dict(state.rows("joins")), list(job.ready)
    state.clear("joins")
    job.ready.clear()
    for key, row in rows.items():
        if row.get("done") and row["activity"] in activities:
            state.put("joins", key, {**row, "open": 0})
    for branch in branches:
        joins.add_branch(job, branch)
    for key, row in rows.items():
        if "address" in row and not row.get("done"):
            joins.arrive(job, row)
        elif (kept := state.get("joins", key)) is not None:
            state.put("joins", key, {**kept, "sees": row["sees"]})
    joins.resolve(job, list(state.rows("joins")))


def misfit(state: State, old: Flow, new: Flow) -> str | None:
    """Why a stopped job cannot go on under another version; None if it can."""
    topic = state.head["topic"]
    if topic not in new.graphs:
        return f"version {new.version} has no graph for {topic}"
    reasons = list(dict.fromkeys(_misfits(state, old.graphs[topic], new.graphs[topic])))
    return f"version {new.version} does not fit: {'; '.join(reasons[:5])}" if reasons else None


def _misfits(state: State, old: Graph, new: Graph) -> Iterator[str]:
    arrivals = [row for row in state.rows("joins").values() if "address" in row]
    for row in (*state.rows("parked").values(), *arrivals):
        name = row["activity"]
        was, now = old.activities[name], new.activities.get(name)
        if now is None:
            yield f"it lacks {name}, where the job stands"
        elif "round" in row:
            if not now.place.is_join or now.place.loop != was.place.loop:
                yield f"{name}, which a branch has reached, is no longer the same join"
        elif added := now.place.before - was.place.before:
            yield f"it puts {min(added)} before {name}, and the job is past that point"
        elif (now.place.depth, now.place.loop) != (was.place.depth, was.place.loop):
            yield f"the path to {name}, where the job stands, has changed"
        elif "again" in row and not now.place.is_loop:
            yield f"no cycle returns to {name}, as the job was about to"
        elif "kept" in row and now.each is None:
            yield f"{name} has no `each`, and some of its items are done"
        elif lost := [each for each in _loops(old, name) if each not in _loops(new, name)]:
            yield f"{lost[0]} is no longer a cycle's ancestor, and the job is inside that loop"
    for table in ("undos", "redos", "late"):
        for row in state.rows(table).values():
            if row["activity"] not in old.undoable:
                continue
            was, now = old.activities[row["activity"]], new.activities.get(row["activity"])
            if now is None or not now.is_undoable or now.undoes_child != was.undoes_child:
                yield f"it lacks the undo of {row['activity']}, which has run"


def _loops(graph: Graph, name: str) -> Iterator[str]:
    loop = graph.activities[name].place.loop
    while loop is not None:
        yield loop
        loop = graph.activities[loop].place.loop
