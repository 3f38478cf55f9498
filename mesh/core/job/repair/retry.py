"""Bringing a job back as a new generation, on its own version or on another that fits it."""

from mesh.core.format.events import JobRetried
from mesh.core.job import joins, lifecycle
from mesh.core.job.admission import ask_admission
from mesh.core.job.data import revert
from mesh.core.job.job import Job
from mesh.core.job.parking import unpark
from mesh.core.job.undo.handover import prepare_redos
from mesh.core.keys import generation_id


def retry(job: Job, version: str) -> None:
    next_generation(job)
    job.note(JobRetried(job.turn.now, version, job.head.generation))
    revert(job)
    prepare_redos(job, rewound=False)
    unpark(job)
    if version != job.head.version:
        move_to(job, version)
    ask_admission(job)


def next_generation(job: Job) -> None:
    """Whatever still answers to the old generation's id is ignored from now on."""
    head = job.head
    lifecycle.enter(head, "queued")
    head.generation += 1
    head.generation_id = generation_id(head.run_id, head.generation)
    head.restarted = max(job.turn.now, head.restarted + 1)
    head.paused, head.error, head.ended = False, None, None
    job.state.undo_positions.clear()
    job.turn.expire(None)


def move_to(job: Job, version: str) -> None:
    """All the job's branches must be ready ones."""
    job.head.version = version
    job.flow = job.turn.flow(version)
    job.graph = job.flow.graphs[job.head.topic]
    joins.count_again(job)
