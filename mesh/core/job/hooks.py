"""Hooks: passing through, sleeping, and waiting at the mailboxes of signals."""

from mesh.core.job.job import Job
from mesh.core.job.rows import Outcome, Step, failure, key_of, outcome_of, success
from mesh.core.job.scope import as_text, read, read_time, refusal, require_fit, scope_of
from mesh.core.job.steps import put_step, start_timer, waiter_id
from mesh.core.job.transitions import settle
from mesh.core.mailbox import mailbox_key
from mesh.core.turn import Message
from mesh.flow.model import Activity, SignalRule
from mesh.flow.values.base import ExpressionError, Scope
from mesh.jsondata import Object


def begin_hook(job: Job, branch: Step, activity: Activity) -> None:
    scope, now = scope_of(job, branch), job.turn.now
    alarms: list[tuple[int, bool]] = []
    if sleep := read_time(activity.sleep, scope):
        alarms.append((now + sleep, False))
    if (until := read_time(activity.until, scope, instant=True)) is not None:
        alarms.append((until, False))
    if timeout := read_time(activity.timeout, scope):
        alarms.append((now + timeout, True))
    mailboxes = dict(_mailbox_for(rule, scope) for rule in activity.signals)
    job.work += scope.work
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
            since=now if wait["fresh"] else 0,
        )
    job.note("started", step, **fields)
    put_step(job, step)


def _mailbox_for(rule: SignalRule, scope: Scope) -> tuple[str, Object]:
    values = []
    for field, expected in zip(rule.fields, rule.expected, strict=True):
        value = read(expected, scope)
        if value is None:
            raise refusal(expected, f"no signal could match, because {field} has no value")
        values.append(as_text(value))
    match = {field: value[:200] for field, value in zip(rule.fields, values, strict=True)}
    wait = {"topic": rule.topic, "match": match, "fresh": rule.fresh}
    return mailbox_key(rule, values), wait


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


def wake_by_signal(job: Job, step: Step, offer: Message) -> None:
    signal = offer["signal"]
    outcome: Outcome = outcome_of(signal["status"], signal["code"], signal["data"])
    if outcome.error is None:
        try:
            what = f"the signal for {step['activity']}"
            require_fit(job.activity(step).hook_schema, signal["data"], what)
        except ExpressionError as error:
            outcome = failure(422, str(error))
    job.note("signalled", step, topic=signal["topic"], signal=signal)
    settle(job, step, outcome, hook=signal["data"])


def is_open(job: Job, step: Step) -> bool:
    return key_of(step) in job.state.rows("steps")
