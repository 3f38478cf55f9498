"""Wait steps: an activity's wait for a time, for a signal, or for whichever comes first."""

from collections.abc import Sequence
from typing import NamedTuple

from mesh.core.format.events import AwaitedSignal, Signalled, Started
from mesh.core.format.messages import BeginWait, Waiter
from mesh.core.format.steps import Branch, MailboxWait, WaitStep
from mesh.core.format.values import ReceivedSignal
from mesh.core.job.job import Job
from mesh.core.job.outcome import outcome_of
from mesh.core.job.steps import put_step, waiter_id, with_timer
from mesh.core.job.transitions import apply_result
from mesh.core.signals import schema_problem
from mesh.flow.model import SignalRule
from mesh.limits import MAX_DURATION_MS


class SignalWanted(NamedTuple):
    mailbox: str
    rule: SignalRule
    match: dict[str, str]


def open_wait(
    job: Job,
    branch: Branch,
    until: int | None,
    *,
    times_out: bool = False,
    signals: Sequence[SignalWanted] = (),
) -> None:
    """Have the branch wait. At `until`, in epoch ms, its activity's `on_time` is called."""
    now, wanted = job.turn.now, {each.mailbox: each for each in signals}
    mailboxes = {key: MailboxWait(each.rule.topic, each.match) for key, each in wanted.items()}
    step = WaitStep(role=branch, began=now, times_out=times_out, mailboxes=mailboxes)
    if until is not None:
        # The year 9999 is a common way to say never, and the server's timers stop short of it.
        step = with_timer(job, step, min(until, now + MAX_DURATION_MS))
    for key, (_, rule, _) in wanted.items():
        waiter = Waiter(
            job.turn.key,
            now,
            job.turn.sequence,
            job.head.origin,
            rule.fresh,
            rule.queue,
            until=step.wakes,
        )
        job.turn.send(BeginWait(key, waiter_id(job, step), waiter))
    awaited = [AwaitedSignal(each.topic, each.match) for each in mailboxes.values()]
    job.note(Started(*job.where(step), wakes=step.wakes, signals=awaited or None))
    put_step(job, step)
    _replay_signals(job, step.key)


def _replay_signals(job: Job, key: str) -> None:
    """A rewind gives back the signals that it took away, and they come before any new one."""
    for position, replay in sorted(job.state.replays.items()):
        if not isinstance(step := job.state.steps.get(key), WaitStep):
            return
        is_for_step = replay.mailbox in step.mailboxes
        if is_for_step and not schema_problem(job.activity(step.role), replay.signal):
            job.state.replays.pop(position)
            wake_by_signal(job, step, replay.mailbox, replay.signal)


def waiting_step(job: Job, waiter: str) -> WaitStep | None:
    generation_id, _, key = waiter.partition("/")
    step = job.state.steps.get(key)
    return step if isinstance(step, WaitStep) and generation_id == job.head.generation_id else None


def has_had(job: Job, step: WaitStep, signal: ReceivedSignal) -> bool:
    """Whether this is a copy, from another mailbox, of a signal that the job has had.

    The other hooks that were waiting when it first came may each take it once.
    """
    if not signal.other_mailboxes:
        return False
    mark = f"signal-{signal.sequence}"
    if not job.turn.first_time(mark):
        return job.state.seen.pop(f"{mark}/{step.key}") is None
    for key, other in job.state.steps.items():
        if isinstance(other, WaitStep) and other.mailboxes and key != step.key:
            job.turn.first_time(f"{mark}/{key}")
    return False


def wake_by_signal(job: Job, step: WaitStep, mailbox: str, signal: ReceivedSignal) -> None:
    job.head.signalled += 1
    job.note(Signalled(*job.where(step), topic=signal.topic, signal=signal, mailbox=mailbox))
    apply_result(
        job, step.role, outcome_of(signal.status, signal.code, signal.data), step, signal.data
    )
