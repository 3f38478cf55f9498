"""What a job's head says of its open steps, for those who read only the head."""


from mesh.core.format.job import JobHead, Retrying
from mesh.core.format.steps import EachStep, Item, RateWait, Step, TaskStep, WaitStep


def count_step(head: JobHead, old: Step | None, new: Step | None) -> None:
    """A step opens, changes or closes."""
    step = new or old
    if step is None:
        return
    if (old is None or new is None) and not isinstance(step.role, Item):
        head.active = _added(head.active, [step.role.activity], 1 if new else -1)
    if (before := topics_of(old)) != (after := topics_of(new)):
        head.awaited = _added(_added(head.awaited, before, -1), after, 1)
    if change := _is_retry(new) - _is_retry(old):
        retrying, name = head.retrying.copy(), step.role.activity
        counted = retrying.pop(name, Retrying(0, step.began))
        if counted.steps + change > 0:
            retrying[name] = Retrying(counted.steps + change, counted.since)
        head.retrying = retrying


def topics_of(step: Step | None) -> list[str]:
    """Those on which it waits for a worker or a signal."""
    if isinstance(step, (TaskStep, RateWait)):
        return [step.request.topic]
    return [wait.topic for wait in step.mailboxes.values()] if isinstance(step, WaitStep) else []


def _is_retry(step: Step | None) -> bool:
    return step is not None and not isinstance(step, (WaitStep, EachStep)) and step.retries > 0


def _added(counts: dict[str, int], names: list[str], change: int) -> dict[str, int]:
    if not names:
        return counts
    counts = counts.copy()
    for name in names:
        if (count := counts.pop(name, 0) + change) > 0:
            counts[name] = count
    return counts
