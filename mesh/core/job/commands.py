"""What operators and parents ask of a job. `lifecycle` says in which phases each is obeyed."""

from typing import assert_never

from mesh.core.format import messages
from mesh.core.format.base import replace
from mesh.core.format.events import JobConfigured, JobPaused, JobResumed
from mesh.core.format.job import Ending
from mesh.core.format.messages import Command, Interruption, Message
from mesh.core.format.values import Error
from mesh.core.job.job import Job, JobTurn
from mesh.core.job.lifecycle import refusal
from mesh.core.job.migration.fit import misfit
from mesh.core.job.migration.migrate import migrate
from mesh.core.job.parking import unpark
from mesh.core.job.repair import adoption
from mesh.core.job.repair.retry import retry
from mesh.core.job.repair.rewind import is_installable, rewind
from mesh.core.job.results import taken_mark
from mesh.core.keys import kind_of_key

_MAY_BE_LEFT_OUT = (messages.Rewind, messages.Migrate)
"""If one of these cannot be applied, its job goes on as it was."""
_CHANGE_AN_ENDED_JOB = (messages.Retry, messages.Rewind, messages.Adopt, messages.Delete)


def on_command(turn: JobTurn, command: Command) -> Job | None:
    """Obey a command, unless it is a repeat or does not apply. Gives the job if it was obeyed."""
    head, identity = turn.state.head, command.id
    answer = command.answer if isinstance(command, messages.Abort) else None
    if answer is not None and taken_mark(answer) not in turn.state.seen:
        turn.send(answer)
    if isinstance(command, _CHANGE_AN_ENDED_JOB) and head.exists and head.is_gone(turn.now):
        _record_too_late(turn, command)
    if isinstance(command, adoption.FromParent) and not adoption.is_meant(turn, command):
        return None
    if isinstance(command, messages.StopChild):
        # An await that tries again may give up on several runs of one job id.
        identity = adoption.left_mark(command.parent_generation_id, command.run_id)
    seen = turn.state.seen
    if head.is_gone(turn.now) or identity in seen or refused_mark(command) in seen:
        return None
    if refusal(head, type(command)) or not _is_current(turn, command):
        if not isinstance(command, adoption.FromParent):
            turn.first_time(refused_mark(command))
        return None
    turn.first_time(identity)
    job = Job(turn)
    obey(job, command)
    return job


def _record_too_late(turn: JobTurn, command: Command) -> None:
    """An earlier turn may have obeyed it just before the job expired, with an append that is still
    on its way. Nobody would send that record's effects, so another must take its place."""
    if command.id not in turn.state.seen and turn.first_time(refused_mark(command)):
        # The purge that was planned may be under way, and miss this record.
        turn.expire(turn.state.head.expires)


def refused_mark(command: Command) -> str:
    """In `seen`, so that its sender knows, and no copy of the command is obeyed later."""
    return f"refused/{command.id}"


def _is_current(turn: JobTurn, command: Command) -> bool:
    """Whether the job is still the one that the command was worked out for."""
    head = turn.state.head
    if command.run_id not in (None, head.run_id):
        return False
    if isinstance(command, messages.Rewind):
        is_same = (command.generation, command.signalled) == (head.generation, head.signalled)
        return is_same and is_installable(turn, command)
    if isinstance(command, messages.Retry | messages.Migrate):
        is_retry = isinstance(command, messages.Retry) and command.generation == head.generation
        is_move = isinstance(command, messages.Migrate) and command.previous == head.version
        flow = turn.flow(command.version or head.version)
        return (is_retry or is_move) and not misfit(Job(turn), flow, command.options)
    return True


def obey(job: Job, command: Command) -> None:
    match command:
        case messages.Abort():
            _abort(job, command.reason)
        case messages.StopChild() if job.head.ending and job.head.ending.final == "running":
            pass
        case messages.Interrupt() | messages.StopChild():
            _interrupt(job, command.how)
        case messages.Pause():
            _pause(job)
        case messages.Resume():
            _resume(job)
        case messages.Configure():
            job.head.config = job.head.config | command.config
            job.note(JobConfigured(job.turn.now, command.config))
        case messages.Retry():
            retry(job, command.version or job.head.version, command.options)
        case messages.Migrate():
            migrate(job, command.version, command.options)
        case messages.Rewind():
            rewind(job, command)
        case messages.Delete():
            _delete(job)
        case messages.Adopt():
            adoption.adopt(job, command)
        case messages.ReplaceChild():
            adoption.make_way(job, command)
        case _:
            assert_never(command)


def _abort(job: Job, reason: str) -> None:
    """Mesh itself cannot go on with the job. If it was ending, its undos or its `finally` may be
    the trouble, and are left out."""
    job.state.error_data.clear()
    ending = Ending("failed", Error(500, reason))
    job.verdict = replace(ending, undo=False, final="over") if job.head.ending else ending


def _interrupt(job: Job, how: Interruption) -> None:
    if job.head.ending is None:
        job.interrupt(how)
    elif not how.undo:
        # The way out for a job whose undos, or whose `finally`, can never finish.
        job.verdict = replace(job.head.ending, undo=False)


def _pause(job: Job) -> None:
    if not job.head.paused:
        job.head.paused = True
        job.note(JobPaused(job.turn.now))


def _resume(job: Job) -> None:
    if job.head.paused:
        job.head.paused = False
        job.note(JobResumed(job.turn.now))
        if job.head.phase != "queued":
            unpark(job)


def _delete(job: Job) -> None:
    head = job.head
    if head.finished:
        job.turn.expire(job.turn.now + adoption.AT_ONCE)
    elif head.ending is not None:
        head.ending = replace(head.ending, expire_ms=adoption.AT_ONCE)
        if head.adoption is not None:
            adoption.say_gone(job.turn, head.adoption)
            head.adoption = None
    else:
        job.interrupt(Interruption(reason=f"job {head.id} was deleted", expire_ms=adoption.AT_ONCE))


def abort_for(message: Message, sequence: int, cause: str) -> Message | None:
    """What takes the place of a message that cannot be applied, so that its job fails visibly.

    None where no job is waiting for the message.
    """
    if kind_of_key(message.to) != "job" or isinstance(message, _MAY_BE_LEFT_OUT):
        return None
    reason = f"mesh could not go on with this job: {cause}"
    abort = messages.Abort(message.to, f"abort-{sequence}", reason=reason)
    if isinstance(message, messages.JobSignal):
        return replace(abort, run_id=message.run_id)
    if isinstance(message, messages.Offer):
        answer = messages.AnswerOffer(
            message.mailbox, message.offer, message.waiter, problem=reason
        )
        return replace(abort, answer=answer)
    return replace(message, data={}, abort=abort) if isinstance(message, messages.Start) else abort
