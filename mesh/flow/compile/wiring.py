"""How a graph's activities are connected, and what is wrong with the connections."""

from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from mesh.errors import NewerFormat, Position, Problem
from mesh.flow.activity_types import TRAITS, TYPE_BY_NAME, ActivityType
from mesh.flow.compile.topology import lay_out
from mesh.flow.model import Place
from mesh.flow.source.node import Node, entries, get, is_broken, items, key_position, literal
from mesh.flow.wording import likely, shown, suggest

_MAX_LOOPS_REPORTED = 20


@dataclass(frozen=True, slots=True)
class Wiring:
    trigger: str
    transitions: dict[str, list[tuple[str, Node]]]
    """For each activity, the target and node of each transition that leaves it."""
    ancestors: dict[str, str]
    places: dict[str, Place]
    """Empty where a mistake leaves the order of activities in doubt."""


def type_of(activity: Node) -> ActivityType | None:
    """None where the grammar check has refused the type."""
    written = literal(activity, "type")
    if written is not None and written not in TYPE_BY_NAME:
        # Only a stored flow gets here, as it is not checked.
        raise NewerFormat(f"this mesh has no activity type {shown(written)}; upgrade mesh")
    return TYPE_BY_NAME.get(written)


def wire(graph: Node, problems: list[Problem], places: dict[str, Place] | None = None) -> Wiring:
    """`places` are those of a stored graph. Without them they are worked out."""
    return _Wirer(graph, problems).wiring(places)


class _Wirer:
    def __init__(self, graph: Node, problems: list[Problem]) -> None:
        self._graph, self._problems = graph, problems
        self._activities = entries(get(graph, "activities"))
        self._edges: dict[str, list[tuple[str, Node]]] = {name: [] for name in self._activities}
        # Whether all transitions are known. If there are none, a refused key may have held them.
        self._certain = bool(get(graph, "transitions")) or not any(
            map(is_broken, entries(graph).values())
        )

    def wiring(self, places: dict[str, Place] | None) -> Wiring:
        trigger = self._trigger()
        self._read_transitions()
        self._cut_loops()
        ancestors = {
            name: ancestor
            for name, node in self._activities.items()
            if (written := get(node, "ancestor"))
            and (ancestor := self._find(str(written.value), written.position))
        }
        if places is None:
            places = self._place(trigger, ancestors) if trigger and self._certain else {}
        return Wiring(trigger or "", self._edges, ancestors, places)

    def _report(self, position: Position, message: str, fix: str | None = None) -> None:
        self._problems.append(Problem(position, message, fix))

    def _find(self, name: str, written: Position) -> str | None:
        if name in self._activities:
            return name
        if get(self._graph, "activities"):
            fix = suggest(name, self._activities, "activities")
            self._report(written, f"this graph has no activity {shown(name)}", fix)
        return None

    def _trigger(self) -> str | None:
        triggers = [name for name, node in self._activities.items() if type_of(node) == "trigger"]
        for name in triggers[1:]:
            message = f"a graph has one trigger, and this one has '{triggers[0]}' already"
            fix = "Give each way of starting its own graph."
            self._report(key_position(self._activities[name]), message, fix)
        block = get(self._graph, "activities")
        if block and not triggers and not any(map(is_broken, self._activities.values())):
            fix = "Add `start: {type: trigger}`, and a transition from it."
            self._report(key_position(block), "this graph has no trigger", fix)
        return triggers[0] if len(triggers) == 1 else None

    def _read_transitions(self) -> None:
        for written, listed in entries(get(self._graph, "transitions")).items():
            source = self._find(written, key_position(listed)) or likely(written, self._activities)
            if source is None or is_broken(listed):
                self._certain = False
            for node in items(listed):
                to = get(node, "to")
                target = to and self._find(str(to.value), to.position)
                if to and not target:
                    target = likely(str(to.value), self._activities)
                guessed = source != written or (to and target != str(to.value))
                if source and target and not (guessed and source == target):
                    self._edges[source].append((target, node))
                else:
                    self._certain = False
            if source == written and items(listed):
                self._check_may_continue(source, listed)

    def _check_may_continue(self, name: str, listed: Node) -> None:
        node = self._activities[name]
        traits = TRAITS[type_of(node) or "hook"]
        if traits.leads_to == "transitions" or traits.goes_on_with in entries(node):
            return
        ends = traits.leads_to == "end"
        reason = "it ends the job" if ends else "a cycle hands its branch back to the ancestor"
        fix = "Start these transitions from the activity before it."
        self._report(key_position(listed), f"nothing can follow '{name}': {reason}", fix)

    def _cut_loops(self) -> None:
        for _ in range(_MAX_LOOPS_REPORTED):
            targets = {name: [to for to, _ in edges] for name, edges in self._edges.items()}
            try:
                TopologicalSorter(targets).prepare()
            except CycleError as error:
                self._cut(error.args[1][:0:-1])
            else:
                return
        self._certain = False

    def _cut(self, loop: list[str]) -> None:
        # The transition to blame is the one back to the member that a job reaches first.
        starts = [name for name, node in self._activities.items() if type_of(node) == "trigger"]
        first = next((name for name in self._reached(starts) if name in loop), loop[0])
        loop = loop[loop.index(first) :] + loop[: loop.index(first)]
        edges = self._edges[loop[-1]]
        self._report(
            next(node.position for to, node in edges if to == first),
            f"these transitions form a loop: {' -> '.join([*loop, first])}",
            "To repeat steps, put a hook `loop` before the first of them, "
            "and end with `again: {type: cycle, ancestor: loop}`.",
        )
        edges[:] = [edge for edge in edges if edge[0] != first]

    def _reached(self, starts: list[str]) -> dict[str, None]:
        order, reached = list(starts), dict.fromkeys(starts)
        for name in order:
            for target, _ in self._edges[name]:
                if target not in reached:
                    reached[target] = None
                    order.append(target)
        return reached

    def _place(self, trigger: str, ancestors: dict[str, str]) -> dict[str, Place]:
        reached = self._reached([trigger])
        led_to = {target for edges in self._edges.values() for target, _ in edges}
        unreachable = [
            name for name in self._activities if name not in reached and name not in led_to
        ]
        for name in unreachable:
            if not is_broken(self._activities[name]):
                self._report(
                    key_position(self._activities[name]),
                    f"no transition leads to '{name}', so it never runs",
                    f"Add `{{to: {name}}}` to the transitions of the activity before it.",
                )
        places = lay_out(
            trigger,
            {name: [target for target, _ in self._edges[name]] for name in reached},
            {cycle: loop for cycle, loop in ancestors.items() if cycle in reached},
            [name for name in reached if literal(self._activities[name], "join") == "any"],
        )
        # What runs before an activity is unknown if an unreachable one leads to it.
        for name in self._reached(unreachable):
            places.pop(name, None)
        for cycle, loop in ancestors.items():
            if cycle in places and loop not in places[cycle].always_before:
                fit = sorted(places[cycle].always_before, key=lambda name: -places[name].depth)
                self._report(
                    entries(self._activities[cycle])["ancestor"].position,
                    f"'{loop}' is not on every path to the cycle '{cycle}'",
                    f"An ancestor must always run before its cycle: {', '.join(fit[:10])}.",
                )
        return places
