"""Whether a job whose branches are all parked can go on under another version."""

from collections.abc import Iterator

from mesh.core.format.job import StoredJob
from mesh.core.format.steps import Branch
from mesh.flow.model import Flow, Graph


def incompatibility(state: StoredJob, old: Flow, new: Flow) -> str | None:
    """Why it cannot; None if it can."""
    topic = state.head.topic
    if old is new:
        return None
    if topic not in new.graphs:
        return f"version {new.version} has no graph for {topic}"
    reasons = list(dict.fromkeys(_reasons(state, old.graphs[topic], new.graphs[topic])))
    return f"version {new.version} does not fit: {'; '.join(reasons[:5])}" if reasons else None


def _reasons(state: StoredJob, old: Graph, new: Graph) -> Iterator[str]:
    for branch in state.parked.values():
        if isinstance(branch, Branch) and (reason := _against_branch(branch, old, new)):
            yield reason
    for name in (join.activity for join in state.joins.values() if join.address is not None):
        now = new.activities.get(name)
        if now is None:
            yield f"it lacks {name}, where the job stands"
        elif not now.place.is_join or now.place.loop != old.activities[name].place.loop:
            yield f"{name}, which a branch has reached, is no longer the same join"
    abandoned = (each.step.role for each in state.abandoned.values())
    for name in (
        each.activity for each in (*state.undos.values(), *state.redos.values(), *abandoned)
    ):
        if name in old.undoable:
            was, now = old.activities[name], new.activities.get(name)
            if now is None or not now.is_undoable or now.undoes_child != was.undoes_child:
                yield f"it lacks the undo of {name}, which has run"


def _against_branch(branch: Branch, old: Graph, new: Graph) -> str | None:
    name = branch.activity
    was, now = old.activities[name], new.activities.get(name)
    if now is None:
        return f"it lacks {name}, where the job stands"
    if added := now.place.before - was.place.before:
        return f"it puts {min(added)} before {name}, and the job is past that point"
    if (now.place.depth, now.place.loop) != (was.place.depth, was.place.loop):
        return f"the path to {name}, where the job stands, has changed"
    if branch.next_round is not None and not now.place.is_loop:
        return f"no cycle returns to {name}, as the job was about to"
    if branch.kept is not None and now.each is None:
        return f"{name} has no `each`, and some of its items are done"
    if lost := [each for each in _loops(old, name) if each not in _loops(new, name)]:
        return f"{lost[0]} is no longer a cycle's ancestor, and the job is inside that loop"
    return None


def _loops(graph: Graph, name: str) -> Iterator[str]:
    loop = graph.activities[name].place.loop
    while loop is not None:
        yield loop
        loop = graph.activities[loop].place.loop
