"""What a job's head says of its open steps, for those who read only the head."""

from mesh.core.format.job import JobHead, Retrying
from mesh.core.format.steps import EachStep, Item, RateWait, Step, TaskStep, WaitStep


def count_step(head: JobHead, old: Step | None, new: Step | None) -> None:
    """A step opens, changes or closes."""
    step = new or old
    if step is not None and (old is None or new is None) and type(step.role) is not Item:
        head.active = _added(head.active, step.role.activity, 1 if new else -1)
    # The new one first, so that a retry which goes on keeps its time.
    if new is not None:
        _count_wait(head, new, 1)
    if old is not None:
        _count_wait(head, old, -1)


def _count_wait(head: JobHead, step: Step, change: int) -> None:
    for topic in topics_of(step):
        head.awaited = _added(head.awaited, topic, change)
    if not isinstance(step, (WaitStep, EachStep)) and step.retries:
        retrying, name = head.retrying.copy(), step.role.activity
        counted = retrying.pop(name, Retrying(0, step.began))
        if counted.steps + change > 0:
            retrying[name] = Retrying(counted.steps + change, counted.since)
        head.retrying = retrying


def topics_of(step: Step) -> list[str]:
    """Those on which it waits for a worker or a signal."""
    if isinstance(step, (TaskStep, RateWait)):
        return [step.request.topic]
    return [wait.topic for wait in step.mailboxes.values()] if isinstance(step, WaitStep) else []


def _added(counts: dict[str, int], name: str, change: int) -> dict[str, int]:
    counts = counts.copy()
    if (count := counts.pop(name, 0) + change) > 0:
        counts[name] = count
    return counts
