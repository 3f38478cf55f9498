"""Dropping the outputs that no branch can see, so that a long loop does not grow its job."""

from collections.abc import Iterator

from mesh.core.format.job import StoredJob
from mesh.core.format.steps import Branch, Redoing
from mesh.core.format.undo import UndoMark
from mesh.core.job.job import Job

_WRITES_PER_BRANCH = 32
"""Rows of the write log are quick to look through, and a long loop may leave thousands."""
_ALWAYS_BELOW = 32


def drop_unused_outputs(job: Job) -> None:
    """With many branches, this runs only as often as pays for it."""
    state, head = job.state, job.head
    if len(state.outputs) <= len(job.graph.activities):
        # That is no more than one pass through the graph may leave.
        return
    size = len(state.steps) + len(state.parked) + len(state.joins) + len(state.abandoned)
    size += len(state.undos) + len(state.redos) + len(state.writes) // _WRITES_PER_BRANCH
    if size >= _ALWAYS_BELOW:
        if head.serial < head.swept + size:
            return
        head.swept = head.serial
    used = set(_used(state))
    for table in (state.outputs, state.firings):
        for number in table.keys() - used:
            table.pop(number)


def _used(state: StoredJob) -> Iterator[int | None]:
    for role in (*(step.role for step in state.steps.values()), *state.parked.values()):
        if isinstance(role, (Branch, Redoing)):
            yield from role.visible.values()
    for join in state.joins.values():
        yield from join.visible.values()
    for abandoned in state.abandoned.values():
        yield from abandoned.visible.values()
    redos = (entry.redo for entry in (*state.undos.values(), *state.redos.values()))
    reruns = (write.rerun for write in state.writes.values() if not isinstance(write, UndoMark))
    for again in (*redos, *reruns):
        if again is not None:
            yield from (again.output, *again.visible.values())
