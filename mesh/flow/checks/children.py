"""Whether an await says what becomes of its child's undos."""

from collections.abc import Iterator

from mesh.errors import Problem
from mesh.flow.checks.topics import fixed_topic
from mesh.flow.compiler import Compiled
from mesh.flow.tree import entries, get, holds_broken, key_position, literal


def check_children(graphs: list[Compiled]) -> Iterator[Problem]:
    with_undos = {each.graph.topic for each in graphs if each.graph.undoable}
    for compiled in graphs:
        for activity in compiled.graph.activities.values():
            node, topic = compiled.source(activity.id), fixed_topic(activity)
            if activity.type != "await" or holds_broken(node):
                continue
            if literal(node, "await") is False:
                if activity.undoes_child:
                    yield Problem(
                        key_position(entries(node)["undo"]),
                        f"'{activity.id}' does not wait for its child, so it cannot run its undos",
                        "Remove `await: false`, or give `undo` a task of its own.",
                    )
            elif topic in with_undos and get(node, "undo") is None:
                yield Problem(
                    activity.position,
                    f"'{topic}' has undos, and '{activity.id}' does not say whether they run if "
                    "this job fails after the child has completed",
                    "Add `undo: true` to run them, or `undo: false` to leave the child final.",
                    "warning",
                )
