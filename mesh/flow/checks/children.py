"""What an await means for its child's undos, and for concurrency keys."""

from collections.abc import Iterator

from mesh.errors import Problem
from mesh.flow.checks.topics import fixed_topic
from mesh.flow.compile.graphs import Compiled
from mesh.flow.model import Activity, Graph
from mesh.flow.source.node import entries, get, holds_broken, key_position, literal
from mesh.flow.values.base import Constant


def check_children(graphs: list[Compiled]) -> Iterator[Problem]:
    yield from _unstated_undos(graphs)
    yield from _possible_deadlocks({each.graph.topic: each.graph for each in graphs})


def _unstated_undos(graphs: list[Compiled]) -> Iterator[Problem]:
    with_undos = {each.graph.topic for each in graphs if each.graph.undoable}
    for compiled in graphs:
        for activity in compiled.graph.activities.values():
            node, topic = compiled.source(activity.id), fixed_topic(activity, "graph")
            if activity.traits.topic_of != "graph" or holds_broken(node):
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


def _possible_deadlocks(graphs: dict[str, Graph]) -> Iterator[Problem]:
    """Awaits that can deadlock: two jobs each hold the key that the other's child waits for."""
    for graph in graphs.values():
        for activity, topic in _unlimited_awaits(graph) if graph.concurrency else ():
            reached = _awaited_from(topic, graphs)
            limits = [graphs[each].concurrency for each in reached if graphs[each].concurrency]
            if graph.topic in reached and (len(limits) > 1 or any(x and x.key for x in limits)):
                yield Problem(
                    activity.position,
                    f"'{activity.id}' leads back to '{graph.topic}', so two jobs could each hold "
                    "the concurrency key that the other's child waits for",
                    "Give it a `timeout`. A child that has its parent's own key always runs.",
                    "warning",
                )


def _unlimited_awaits(graph: Graph) -> Iterator[tuple[Activity, str]]:
    for activity in graph.activities.values():
        is_detached = isinstance(activity.awaited, Constant) and activity.awaited.value is False
        is_limited = is_detached or activity.timeout or graph.timeout
        if not is_limited and (topic := fixed_topic(activity, "graph")):
            yield activity, topic


def _awaited_from(topic: str, graphs: dict[str, Graph]) -> set[str]:
    reached, pending = set(), [topic]
    while pending:
        if (each := pending.pop()) in graphs and each not in reached:
            reached.add(each)
            pending += (child for _, child in _unlimited_awaits(graphs[each]))
    return reached
