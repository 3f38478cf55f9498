"""Schedules that may run at other times than they seem to."""

from collections.abc import Iterator

from mesh.errors import Problem
from mesh.flow import cron
from mesh.flow.compile.graphs import Compiled
from mesh.flow.source.tree import get


def check_schedule(compiled: Compiled) -> Iterator[Problem]:
    if node := get(compiled.node, "schedule", "cron"):
        yield from cron.warnings(str(node.value), node.position)
