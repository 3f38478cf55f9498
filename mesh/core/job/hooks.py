"""Hooks: passing through, sleeping, and waiting at the mailboxes of signals."""

from mesh.core.job.job import Job
from mesh.core.job.rows import Step, failure, key_of, outcome_of, success
from mesh.core.job.scope import (
    as_text,
    read,
    read_time,
    read_timeout,
    refusal,
    scope_of,
)
from mesh.core.job.steps import put_step, start_timer, waiter_id
from mesh.core.job.transitions import settle
from mesh.core.mailbox import mailbox_key, schema_problem
from mesh.core.turn import Message
from mesh.flow.model import Activity, SignalRule
from mesh.flow.values.base import Scope
from mesh.jsondata import Object
from mesh.limits import MAX_DURATION_MS

_GRACE_MS = 1000


def begin_hook(job: Job, branch: Step, activity: Activity) -> None:
    scope, now = scope_of(job, branch), job.turn.now
    alarms: list[tuple[int, bool]] = []
    if sleep := read_time(activity.sleep, scope):
        alarms.append((now + sleep, False))
    if (until := read_time(activity.until, scope, instant=True)) is not None:
        # The year 9999 is a common way to say never, and the server's timers stop short of it.
        alarms.append((min(max(until, now), now + MAX_DURATION_MS), False))
    if timeout := read_timeout(activity.timeout, scope):
        alarms.append((now + timeout, True))
    mailboxes = dict(_mailbox_for(rule, scope) for rule in activity.signals)
    if not mailboxes and all(times_out or at <= now for at, times_out in alarms):
        settle(job, branch, success({}))
        return

    step: Step = {**branch, "kind": "hook", "began": now}
    fields: Object = {}
    if alarms:
        at, step["times_out"] = min(alarms)
        start_timer(job, step, at)
        fields["wakes"] = at
    if mailboxes:
        step["mailboxes"] = mailboxes
        fields["signals"] = [{"topic": w["topic"], "match": w["match"]} for w in mailboxes.values()]
    for mailbox, wait in mailboxes.items():
        job.turn.send(
            mailbox,
            "wait",
            member=waiter_id(job, step),
            job=job.turn.key,
            began=now,
            fresh=wait["fresh"],
            queue=wait["queue"],
            origin=job.head.get("origin", 0),
            carrier=job.turn.carrier,
        )
    job.note("started", step, **fields)
    put_step(job, step)
    _replay_signals(job, key_of(step))


def _replay_signals(job: Job, key: str) -> None:
    """A rewind gives back the signals that it took away, and they come before any new one."""
    for position in sorted(job.state.rows("replays"), key=int):
        step: Step | None = job.state.get("steps", key)
        if step is None:
            return
        replay = job.state.get("replays", position)
        is_for_step = replay["mailbox"] in step.get("mailboxes", ())
        if is_for_step and not schema_problem(job.activity(step), replay["signal"]):
            wake_by_signal(job, step, job.state.pop("replays", position))


def _mailbox_for(rule: SignalRule, scope: Scope) -> tuple[str, Object]:
    values = []
    for field, expected in zip(rule.fields, rule.expected, strict=True):
        value = read(expected, scope)
        if value is None:
            raise refusal(expected, f"no signal could match, because {field} has no value")
        values.append(as_text(value))
    match = {field: value[:200] for field, value in zip(rule.fields, values, strict=True)}
    wait = {"topic": rule.topic, "match": match, "fresh": rule.fresh, "queue": rule.queue}
    return mailbox_key(rule, values), wait


def on_alarm(job: Job, step: Step) -> None:
    """After an outage, a signal that was sent in time is still on its way through its mailbox."""
    now = job.turn.now
    if "mailboxes" in step and "due" not in step and now - step["wakes"] > _GRACE_MS:
        step["due"] = step["wakes"]
        start_timer(job, step, now + _GRACE_MS)
        put_step(job, step)
    else:
        wake_by_timer(job, step)


def is_too_late(step: Step, signal: Object) -> bool:
    return "wakes" in step and bool(signal["at"] > step.get("due", step["wakes"]))


def wake_by_timer(job: Job, step: Step) -> None:
    if step["times_out"]:
        topics = " or ".join(wait["topic"] for wait in step.get("mailboxes", {}).values())
        message = f"no signal on {topics} came in time" if topics else "the wait timed out"
        settle(job, step, failure(408, message))
    else:
        settle(job, step, success({}), hook={"timestamp": job.turn.now})


def waiting_step(job: Job, member: str) -> Step | None:
    gid, _, key = member.partition("/")
    step: Step | None = job.state.get("steps", key)
    return step if gid == job.head["gid"] else None


def mark_listed(job: Job, step: Step, mailbox: str) -> None:
    """A wait is reported only once its mailbox lists it, or a broadcast could pass it by."""
    mailboxes = step["mailboxes"]
    if not mailboxes[mailbox].get("listed"):
        listed = {**mailboxes[mailbox], "listed": True}
        put_step(job, {**step, "mailboxes": {**mailboxes, mailbox: listed}})


def is_spent(job: Job, step: Step, signal: Object) -> bool:
    """Whether this is a copy, from another mailbox, of a signal that the job has had.

    The other hooks that were waiting when it first came may each take it once.
    """
    if not signal["twins"]:
        return False
    mark, own = f"signal-{signal['number']}", key_of(step)
    if not job.turn.first_time(mark):
        return job.state.pop("seen", f"{mark}/{own}") is None
    for key, other in job.state.rows("steps").items():
        if "mailboxes" in other and key != own:
            job.turn.first_time(f"{mark}/{key}")
    return False


def wake_by_signal(job: Job, step: Step, offer: Message) -> None:
    signal = offer["signal"]
    outcome = outcome_of(signal["status"], signal["code"], signal["data"])
    job.state.count("signalled")
    job.note("signalled", step, topic=signal["topic"], signal=signal, mailbox=offer["mailbox"])
    settle(job, step, outcome, hook=signal["data"])


def is_open(job: Job, step: Step) -> bool:
    return key_of(step) in job.state.rows("steps")
