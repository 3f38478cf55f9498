"""Laying a graph out from top to bottom, with a lane for each open branch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_MAX_LANES = 8


class Row(NamedTuple):
    """An activity's mark stands between `left` and `right`. Without one, the row only connects."""

    left: str
    activity: str | None = None
    right: str = ""


def lay_out(first: str, following: Mapping[str, Sequence[str]]) -> list[Row]:
    order = _in_order(first, following)
    lanes: list[str | None] = [first]
    rows = []
    for name in order:
        own, *merged = [index for index, target in enumerate(lanes) if target == name]
        if merged:
            rows.append(_connector(lanes, own, merged, "┴", "╯"))
        for index in merged:
            lanes[index] = None
        cells = ["│ " if target else "  " for target in lanes]
        rows.append(Row("".join(cells[:own]), name, " " + "".join(cells[own + 1 :]).rstrip()))
        lanes[own] = next(iter(following[name]), None)
        forked = []
        for target in following[name][1:]:
            lanes.append(None)
            forked.append(lanes.index(None, own + 1))
            lanes[forked[-1]] = target
        if forked:
            rows.append(_connector(lanes, own, forked, "┬", "╮"))
        while lanes and lanes[-1] is None:
            lanes.pop()
        if len(lanes) > _MAX_LANES:
            return [Row("", each) for each in order]
    return rows


def _in_order(first: str, following: Mapping[str, Sequence[str]]) -> list[str]:
    """Each activity after all that lead to it, with a branch's activities together."""
    awaited = Counter(target for targets in following.values() for target in targets)
    order, ready = [], [first]
    while ready:
        order.append(name := ready.pop())
        awaited.subtract(following[name])
        ready += [target for target in reversed(following[name]) if not awaited[target]]
    return order


def _connector(lanes: list[str | None], own: int, others: list[int], tee: str, end: str) -> Row:
    cells = ["│ " if target else "  " for target in lanes]
    for index in range(own + 1, others[-1]):
        cells[index] = (tee if index in others else "│" if lanes[index] else "─") + "─"
    cells[own], cells[others[-1]] = "├─", end + " "
    return Row("".join(cells).rstrip())
