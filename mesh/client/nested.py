"""Waiting for a job from inside a handler. `mesh.worker.lending` has the rules."""

import asyncio
import random
from contextlib import suppress

import orjson

from mesh.core.format.steps import ChildStep
from mesh.core.job.view import task_topics
from mesh.errors import MeshError, NoWorker
from mesh.limits import MAX_CHILD_DEPTH
from mesh.store.backend import Backend
from mesh.store.jobs import JobJournal, read_job
from mesh.telemetry.logs import current_task
from mesh.worker.lending import Loan, Slot

FIRST_LOOK_SECONDS = 0.25
_LOOK_SECONDS = 1.0
_MOST_FOLLOWED = 1000


async def announce_dependents(backend: Backend, slot: Slot, journal: JobJournal) -> None:
    """Tell the topics that an unfinished job needs which topics depend on them through this
    handler. Raises `NoWorker` on a deadlock."""
    if not (dependents := slot.dependents()):
        return
    subjects = [backend.layout.call(topic) for topic in await _open_topics(backend, journal)]
    if slot.is_deadlocked(subjects):
        raise NoWorker(
            f"{slot.topic.waiting:,} handlers of {slot.topic.name} wait for jobs that need more "
            "of them, which is the limit; start such jobs with an `await` activity"
        )

    def tell_own_pool() -> None:
        for subject in subjects:
            slot.lender.add_task_dependents(subject, dependents)

    slot.lender.call_on_loop(tell_own_pool)
    for subject in subjects:
        backend.transport.notify(subject, orjson.dumps({"held_up": dependents}))


async def _open_topics(backend: Backend, journal: JobJournal) -> list[str]:
    """The topics of a job's open tasks, and of one random line of its descendants."""
    topics = task_topics(journal.state)
    with suppress(MeshError):
        for _ in range(MAX_CHILD_DEPTH):
            steps = journal.state.steps.values()
            if not (
                children := [step.child.job_id for step in steps if isinstance(step, ChildStep)]
            ):
                break
            journal = await read_job(backend, random.choice(children))
            topics |= task_topics(journal.state)
    return sorted(topics)


async def note_read(backend: Backend, slot: Slot, job_id: str, journal: JobJournal) -> None:
    """A handler that polls another job, as `follow` does, lends its slot until that job ends."""
    if (task := current_task.get(None)) and task.job_id == job_id:
        return
    now = asyncio.get_running_loop().time()
    then, is_waiting = slot.followed.get(job_id, (now, False))
    if journal.state.head.finished:
        if slot.followed.pop(job_id, None) and is_waiting:
            await slot.take_back()
    elif now - then >= (_LOOK_SECONDS if is_waiting else FIRST_LOOK_SECONDS):
        slot.followed[job_id] = now, True
        if not is_waiting:
            slot.lend(Loan.TO_ALL)
        await announce_dependents(backend, slot, journal)
    elif len(slot.followed) < _MOST_FOLLOWED:
        slot.followed.setdefault(job_id, (now, False))
