"""Laying a graph out from top to bottom, with a column for each open branch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_MAX_COLUMNS = 8


class Row(NamedTuple):
    """`left` and `right` are the lines beside an activity's mark. A fork or merge has no mark."""

    left: str
    activity: str | None = None
    right: str = ""


def lay_out(first: str, following: Mapping[str, Sequence[str]]) -> list[Row]:
    order = _in_order(first, following)
    # For each column, the activity that its line leads to; None if it is free.
    columns: list[str | None] = [first]
    rows = []
    for name in order:
        own, *merged = [index for index, target in enumerate(columns) if target == name]
        if merged:
            rows.append(_connector(columns, own, merged, "┴", "╯"))
        for index in merged:
            columns[index] = None
        cells = ["│ " if target else "  " for target in columns]
        rows.append(Row("".join(cells[:own]), name, " " + "".join(cells[own + 1 :]).rstrip()))
        columns[own] = next(iter(following[name]), None)
        forked = []
        for target in following[name][1:]:
            columns.append(None)
            forked.append(columns.index(None, own + 1))
            columns[forked[-1]] = target
        if forked:
            rows.append(_connector(columns, own, forked, "┬", "╮"))
        while columns and columns[-1] is None:
            columns.pop()
        if len(columns) > _MAX_COLUMNS:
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


def _connector(columns: list[str | None], own: int, others: list[int], tee: str, end: str) -> Row:
    cells = ["│ " if target else "  " for target in columns]
    for index in range(own + 1, others[-1]):
        cells[index] = (tee if index in others else "│" if columns[index] else "─") + "─"
    cells[own], cells[others[-1]] = "├─", end + " "
    return Row("".join(cells).rstrip())
