"""What comes back to a job: replies, children's results, timers and signals."""

from mesh.core.job import hooks
from mesh.core.job.attempts import attempt, next_attempt, retry_later
from mesh.core.job.fanout import record_item
from mesh.core.job.job import Job
from mesh.core.job.redo import record_redo
from mesh.core.job.rows import Outcome, Step, failure, key_of, outcome_of
from mesh.core.job.steps import abandon_attempt, attempt_id, put_step, stop_timer
from mesh.core.job.transitions import settle
from mesh.core.job.undo import push_undo, record_undo
from mesh.core.turn import Message


def on_reply(job: Job, reply: Message) -> None:
    metadata = reply["metadata"]
    key, retries = metadata["aid"] + metadata["dad"], metadata.get("try", 0)
    outcome = outcome_of(reply["status"], reply["code"], reply["data"], reply.get("stack"))
    if span := reply.get("span"):
        outcome = outcome._replace(span=span[:16])
    step: Step | None = job.state.get("steps", key)
    if not (
        step is not None
        and metadata["gid"] == job.head["gid"]
        and step["kind"] in ("task", "child")
        and step["retries"] == retries
    ):
        _on_late_reply(job, attempt_id(metadata["gid"], key, retries), outcome)
    elif reply.get("gone"):
        _start_anew(job, step)
    elif outcome.status != "pending":
        end_attempt(job, step, outcome)
    elif job.turn.first_time(reply["id"]):
        if "sees" in step and "redo" not in step:
            _settle_progress(job, step, outcome)
        else:
            job.note_outcome(step, outcome)


def _start_anew(job: Job, step: Step) -> None:
    """The child that the step wanted to adopt has expired or was deleted."""
    earlier = job.state.get("children", key_of(step))
    if earlier is not None and earlier["child"] == step["child"] and earlier.get("adopted"):
        job.state.pop("children", key_of(step))
        stop_timer(job, step)
        again = next_attempt(step)
        del again["began"]
        if refused := attempt(job, again):
            conclude(job, again, refused)


def _settle_progress(job: Job, step: Step, outcome: Outcome) -> None:
    settle(job, step, outcome)
    if not hooks.is_open(job, step):
        # The report failed the activity, but its handler is still running.
        abandon_attempt(job, step)


def _on_late_reply(job: Job, identity: str, outcome: Outcome) -> None:
    if outcome.status != "pending" and (late := job.state.pop("late", identity)):
        job.note_outcome(late, outcome, late=True)
        if outcome.error is None:
            job.state.pop("children", key_of(late))
            push_undo(job, late, outcome.data, late=late)


def end_attempt(job: Job, step: Step, outcome: Outcome) -> None:
    activity = job.activity(step)
    undo = None
    if outcome.error is None and "undo" not in step:
        job.state.pop("children", key_of(step))
        if activity.undo is not None and "redo" not in step:
            undo = push_undo(job, step, outcome.data)
        schema = None if step.get("detached") else activity.output_schema
        if schema is not None and (problem := schema.problem(outcome.data)):
            message = f"the output of {activity.id} does not fit its schema: {problem}"
            outcome = failure(422, message)
    if outcome.error is None or not retry_later(job, step, outcome):
        conclude(job, step, outcome, undo)


def conclude(job: Job, step: Step, outcome: Outcome, undo: str | None = None) -> None:
    """Give a step the result of its last attempt."""
    if "undo" in step:
        record_undo(job, step, outcome)
    elif "redo" in step:
        record_redo(job, step, outcome)
    elif "parent" in step:
        record_item(job, step, outcome)
        job.ready.append({"resume": step["parent"]})
    else:
        cell = settle(job, step, outcome)
        if job.verdict is None:
            job.state.pop("children", key_of(step))
        if undo is not None and job.verdict is None:
            job.state.put("undos", undo, {**job.state.get("undos", undo), "cell": cell})


def on_timer(job: Job, message: Message) -> None:
    if "step" not in message:
        if message["timer"] == job.head.get("timer"):
            del job.head["timer"]
            job.stop("failed", {"code": 408, "message": "the job ran past its timeout"})
        return
    step: Step | None = job.state.get("steps", message["step"])
    if step is None or step.get("timer") != message["timer"]:
        return
    step = step.copy()
    del step["timer"]
    if step["kind"] == "hook":
        hooks.on_alarm(job, step)
    elif step["kind"] == "delay":
        put_step(job, step)
        job.ready.append({"resume": key_of(step)})
    else:
        abandon_attempt(job, step)
        seconds = step["timeout_ms"] / 1000
        end_attempt(job, step, failure(408, f"{step['topic']} gave no result in {seconds:g} s"))


def on_listed(job: Job, message: Message) -> None:
    if step := hooks.waiting_step(job, message["member"]):
        hooks.mark_listed(job, step, message["mailbox"])


def on_offer(job: Job, offer: Message) -> None:
    """Take a signal or decline it. A repeat of one that was taken must not be declined."""
    identity = f"{offer['offer']}/{offer['member']}"
    step = hooks.waiting_step(job, offer["member"])
    if identity in job.state.rows("seen"):
        return
    if step is not None and hooks.is_too_late(step, offer["signal"]):
        hooks.wake_by_timer(job, step)
        step = None
    if step is not None:
        job.turn.first_time(identity)
        if not hooks.is_spent(job, step, offer["signal"]):
            hooks.wake_by_signal(job, step, offer)
    job.turn.send(
        offer["mailbox"],
        "answer",
        offer=offer["offer"],
        member=offer["member"],
        taken=step is not None,
        waits=step is not None and hooks.is_open(job, step),
    )
