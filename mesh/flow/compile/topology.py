"""Where each activity stands in its graph, worked out once so that a step does constant work.

A *loop* is a cycle's ancestor. An activity is *inside* a loop when the loop lies on all its paths
from the trigger. A join belongs to the innermost loop that it is inside, and joins once per round.

Every open branch is counted by the nearest joins that it can still reach. A join that is waiting is
itself counted by the next ones, so a join is ready exactly when its count falls to zero.
"""

from collections.abc import Collection, Mapping, Sequence
from graphlib import TopologicalSorter

from mesh.flow.model import Place

_Stop = tuple[str, int]
"""An activity that a walk has reached, and the walk's `level` there."""


def lay_out(
    trigger: str,
    successors: Mapping[str, Sequence[str]],
    ancestors: Mapping[str, str],
    any_joins: Collection[str] = (),
) -> dict[str, Place]:
    """Place every activity. `ancestors` maps each cycle activity to its loop.

    `successors` must have every activity as a key, one entry per transition and no loop, and all
    must be reachable. A cycle whose ancestor is not always before it is ignored.
    """
    sources: dict[str, list[str]] = {name: [] for name in successors}
    for name, targets in successors.items():
        for target in targets:
            sources[target].append(name)
    order = list(TopologicalSorter(sources).static_order())

    depth = {trigger: 0}
    before: dict[str, frozenset[str]] = {trigger: frozenset()}
    always = dict(before)
    for name in order:
        if name != trigger:
            depth[name] = 1 + max(depth[source] for source in sources[name])
            before[name] = frozenset().union(*(before[each] | {each} for each in sources[name]))
            always[name] = frozenset.intersection(*(always[at] | {at} for at in sources[name]))

    cycles = {cycle: loop for cycle, loop in ancestors.items() if loop in always[cycle]}
    loops = set(cycles.values())
    inside = {
        name: max(always[name] & loops, key=depth.__getitem__, default=None) for name in order
    }
    joins = {name for name in order if len(sources[name]) > 1}

    def survey(start: str) -> tuple[tuple[str, ...], bool]:
        """The nearest joins, and whether one of them lies ahead wherever a branch goes."""
        # `level` is the depth of the first loop whose round is new on this walk. Joins inside it
        # belong to rounds that do not exist yet, so the walk goes through them.
        found: set[str] = set()
        came_from: dict[_Stop, list[_Stop]] = {(start, depth[start]): []}
        pending, leading = list(came_from), []
        while pending:
            name, level = stop = pending.pop()
            onward = [(cycles[name], min(level, depth[cycles[name]]))] if name in cycles else []
            for target in successors[name]:
                loop = inside[target]
                is_this_round = loop is None or (loop in always[start] and depth[loop] < level)
                if target in joins and is_this_round:
                    found.add(target)
                    leading.append(stop)
                else:
                    onward.append((target, level))
            for following in onward:
                if following not in came_from:
                    pending.append(following)
                came_from.setdefault(following, []).append(stop)
        # Walk back from the joins. Any stop that is left leads to none.
        while leading:
            leading += came_from.pop(leading.pop(), ())
        return tuple(sorted(found)), not came_from

    surveys = {name: survey(name) if joins else ((), False) for name in order}
    may_lose = {name for name in order if surveys[name][1]} if any_joins else set()
    count = 0
    while count != len(may_lose):
        # A branch cannot lose if a join ahead of it always needs it.
        count = len(may_lose)
        for name in reversed(order):
            if any(join not in any_joins and join not in may_lose for join in surveys[name][0]):
                may_lose.discard(name)
    return {
        name: Place(
            depth=depth[name],
            before=before[name],
            always_before=always[name],
            loop=inside[name],
            is_loop=name in loops,
            is_join=name in joins,
            next_joins=surveys[name][0],
            may_lose=name in may_lose,
        )
        for name in order
    }
