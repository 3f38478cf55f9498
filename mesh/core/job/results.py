"""What comes back to a job: replies, children's results, timers and signals."""

from mesh.core.job import hooks, timeouts
from mesh.core.job.attempts import attempt, next_attempt, retry_later
from mesh.core.job.fanout import record_item
from mesh.core.job.handover import take_over
from mesh.core.job.job import Job
from mesh.core.job.redo import record_redo
from mesh.core.job.rows import Outcome, Step, failure, key_of, outcome_of
from mesh.core.job.scope import pick
from mesh.core.job.steps import abandon_attempt, attempt_id, expect_late_reply, put_step, stop_timer
from mesh.core.job.transitions import settle
from mesh.core.job.undo import note_failed_undos, push_undo, record_undo
from mesh.core.mailbox import schema_problem
from mesh.core.turn import Message


def on_reply(job: Job, reply: Message) -> None:
    metadata = reply["metadata"]
    key, retries = metadata["aid"] + metadata["dad"], metadata.get("try", 0)
    outcome = outcome_of(reply["status"], reply["code"], reply["data"], reply.get("stack"))
    if span := reply.get("span"):
        outcome = outcome._replace(span=span[:16])
    if "undos" in reply:
        outcome = outcome._replace(undos=reply["undos"], more_undos="more_undos" in reply)
    step: Step | None = job.state.get("steps", key)
    if not (
        step is not None
        and metadata["gid"] == job.head["gid"]
        and step["kind"] in ("task", "child")
        and step["retries"] == retries
    ):
        _on_late_reply(job, attempt_id(metadata["gid"], key, retries), reply, outcome)
    elif reply.get("gone"):
        _start_anew(job, step)
    elif outcome.status != "pending":
        end_attempt(job, step, outcome)
    elif metadata.get("state") == "overdue":
        if "timeout_ms" in step:
            _give_up(job, step, timeouts.overdue(step))
    elif metadata.get("state"):
        timeouts.on_state(job, step, reply)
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


def _on_late_reply(job: Job, identity: str, reply: Message, outcome: Outcome) -> None:
    if outcome.status == "pending":
        timeouts.on_late_state(job, identity, reply)
        return
    timeouts.note_answer(job, reply["metadata"])
    if not (late := job.state.pop("late", identity)):
        return
    if outcome.more_undos:
        job.state.put("late", identity, {"undos_taken": len(outcome.undos)} | late)
    if "undos_taken" in late:
        if not outcome.more_undos:
            take_over(job, late, outcome.undos[late["undos_taken"] :])
        return
    job.note_outcome(late, outcome, late=True)
    if "failed_undos" in reply:
        failed = [{"job": late["child"][0]} | each for each in reply["failed_undos"]]
        note_failed_undos(job, failed, reply["failed_undo_count"])
    if outcome.error is None and late["activity"] in job.graph.undoable:
        job.state.pop("children", key_of(late))
        take_over(job, late, outcome.undos)
        push_undo(job, late, outcome.data, late=late)


def end_attempt(job: Job, step: Step, outcome: Outcome) -> None:
    activity = job.activity(step)
    undo = None
    if outcome.error is None and "undo" not in step:
        job.state.pop("children", key_of(step))
        if outcome.more_undos:
            expect_late_reply(job, step, undos_taken=len(outcome.undos))
        if activity.is_undoable:
            undo = remember_success(job, step, outcome)
        schema = activity.code_schemas.get(outcome.code, activity.output_schema)
        if schema and not step.get("detached") and (problem := schema.problem(outcome.data)):
            if "redo" in step:
                # It will not take the old result's place, but has had its effect.
                entry = job.state.get("redos", str(step["redo"]))
                push_undo(job, entry | pick(step, "guid"), outcome.data, late=entry)
            message = f"the output of {activity.id} does not fit its schema: {problem}"
            outcome = failure(422, message)
        else:
            job.state.pop("undone_elsewhere", key_of(step))
    if outcome.error is None or not retry_later(job, step, outcome):
        conclude(job, step, outcome, undo)


def remember_success(job: Job, step: Step, outcome: Outcome) -> str | None:
    """Put what would undo it on the stack. Gives the position of the step's own new entry."""
    take_over(job, step, outcome.undos)
    return None if "redo" in step else push_undo(job, step, outcome.data)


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
            # With `persist`, the entry may have gone to the parent already.
            if undo is not None and (entry := job.state.get("undos", undo)):
                job.state.put("undos", undo, {**entry, "cell": cell})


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
        _give_up(job, step, timeouts.timed_out(step))


def _give_up(job: Job, step: Step, outcome: Outcome) -> None:
    if step["kind"] == "task":
        timeouts.withdraw(job, step)
    abandon_attempt(job, step)
    end_attempt(job, step, outcome)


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
    answer = {"offer": offer["offer"], "member": offer["member"], "taken": False}
    if step is not None and (problem := schema_problem(job.activity(step), offer["signal"])):
        answer["problem"] = f"in job {job.head['id'][:200]}, {problem}"
    elif step is not None:
        answer["taken"] = job.turn.first_time(identity)
        if not hooks.is_spent(job, step, offer["signal"]):
            hooks.wake_by_signal(job, step, offer)
    waits = step is not None and hooks.is_open(job, step)
    job.turn.send(offer["mailbox"], "answer", **answer, waits=waits)
