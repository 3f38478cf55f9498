"""Where each activity stands in its graph, worked out once so that a step does constant work.

A *loop* is a cycle's ancestor. An activity is *inside* a loop when the loop lies on all its paths
from the trigger. A join belongs to the innermost loop that it is inside, and joins once per round.

Every open branch is counted by the nearest joins that it can still reach. A join that is waiting is
itself counted by the next ones, so a join is ready exactly when its count falls to zero.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter


@dataclass(frozen=True, slots=True)
class Place:
    depth: int
    """Activities before this one on its longest path. Its address has one number more."""
    before: frozenset[str]
    """The activities on some path from the trigger to this one."""
    always_before: frozenset[str]
    """The activities on all those paths."""
    loop: str | None
    """The innermost loop that this activity is inside; never the activity itself."""
    is_loop: bool
    is_join: bool
    next_joins: tuple[str, ...]
    """The joins that count a branch which stands here."""
    only_to: tuple[str, ...]
    """The `join: any` activities that make this one pointless once they have run."""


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
            always[name] = frozenset.intersection(
                *(always[each] | {each} for each in sources[name])
            )

    cycles = {cycle: loop for cycle, loop in ancestors.items() if loop in always[cycle]}
    loops = set(cycles.values())
    cycles_of = {loop: [cycle for cycle in cycles if cycles[cycle] == loop] for loop in loops}
    inside = {
        name: max(always[name] & loops, key=depth.__getitem__, default=None) for name in order
    }
    joins = {name for name in order if len(sources[name]) > 1}

    def next_joins(start: str) -> tuple[str, ...]:
        # `level` is the depth of the first loop whose round is new on this walk. Joins inside it
        # belong to rounds that do not exist yet, so the walk goes through them.
        found: set[str] = set()
        walked: set[tuple[str, int]] = set()
        pending = [(start, depth[start])]
        while pending:
            name, level = step = pending.pop()
            if step in walked:
                continue
            walked.add(step)
            if name in cycles:
                pending.append((cycles[name], min(level, depth[cycles[name]])))
            for target in successors[name]:
                loop = inside[target]
                if target in joins and (loop is None or _is_open(loop, start, level)):
                    found.add(target)
                else:
                    pending.append((target, level))
        return tuple(sorted(found))

    def _is_open(loop: str, start: str, level: int) -> bool:
        return loop in always[start] and depth[loop] < level

    def leading_only_to(join: str) -> set[str]:
        loop = inside[join]
        within = {name for name in order if loop is None or loop in always[name]}
        members = (before[join] | {c for c in cycles if cycles[c] in before[join]}) & within
        kept = set(members)
        unsure = list(members)
        while unsure:
            name = unsure.pop()
            onward = [cycles[name]] if name in cycles else successors[name]
            if name in kept and any(each != join and each not in kept for each in onward):
                kept.remove(name)
                unsure += sources[name] + cycles_of.get(name, [])
        return kept

    only_to = {join: leading_only_to(join) for join in any_joins if join in joins}
    return {
        name: Place(
            depth=depth[name],
            before=before[name],
            always_before=always[name],
            loop=inside[name],
            is_loop=name in loops,
            is_join=name in joins,
            next_joins=next_joins(name) if joins else (),
            only_to=tuple(join for join, members in only_to.items() if name in members),
        )
        for name in order
    }
