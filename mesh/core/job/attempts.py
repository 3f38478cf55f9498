"""Attempts: the tasks and child jobs of worker and await activities, and their retries."""

from typing import cast

from mesh.core.job.children import start_child
from mesh.core.job.events import result_for
from mesh.core.job.handover import standing_result
from mesh.core.job.job import Job
from mesh.core.job.rows import FINISHED, POISONED, UNDO_SUFFIX, Outcome, Step, failure, key_of
from mesh.core.job.scope import (
    chance,
    pick,
    read,
    read_object,
    read_timeouts,
    read_topic,
    require_fit,
    require_limits,
    scope_of,
)
from mesh.core.job.steps import attempt_id, put_step, start_timer, stop_timer
from mesh.core.job.tracing import span_details
from mesh.core.keys import digest
from mesh.core.state import State
from mesh.core.turn import Effect
from mesh.flow.compile.routing import retry_from_json
from mesh.flow.model import Activity, Flow, Retry
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Object

_ATTEMPT_FIELDS = ("timer", "wakes", "child", "error", "run")


def begin_attempts(job: Job, branch: Step, activity: Activity) -> Outcome | None:
    """Work out the request and make the first attempt. Gives the error if that cannot be done."""
    scope = scope_of(job, branch)
    try:
        step: Step = {
            **branch,
            "topic": read_topic(activity.topic, scope),
            "input": read_object(activity.input, scope),
            "retries": 0,
        }
        require_fit(activity.input_schema, step["input"], f"the input of {activity.id}")
        if activity.type == "await":
            require_limits(job, step["input"], f"the input of {activity.id}")
        if activity.timeout is not None or activity.queue_timeout is not None:
            step.update(cast(Step, read_timeouts(activity, scope)))
        if activity.awaited is not None and read(activity.awaited, scope) is False:
            step["detached"] = True
    except ExpressionError as error:
        return failure(422, str(error))
    is_traced = "trace" in job.head and activity.type == "worker"
    if is_traced and (details := span_details(job, step, activity, scope)):
        step["traced"] = details
    return attempt(job, step)


def attempt(job: Job, step: Step) -> Outcome | None:
    """Send the step's request. `step` must be the caller's own copy."""
    gid, key = job.head["gid"], key_of(step)
    fields: Object = {"topic": step["topic"], "input": step["input"]}
    if "began" in step:
        fields["delayed_since"] = step["began"]
    step["began"] = job.turn.now
    # Under its old key, a step that was undone would be taken for a repeat, and have no effect.
    if (guid := job.state.get("undone", key)) is True:
        job.state.put("undone", key, guid := digest(gid, key))
    step["guid"] = guid or step.get("guid") or digest(gid, key)
    if "inherited" in job.state.tables and (output := standing_result(job, step)) is not None:
        step["kind"] = "task"
        step["standing"] = fields["standing"] = True
        own = {"jid": job.head["id"], "gid": gid, "aid": step["activity"], "dad": step["address"]}
        job.turn.effect("send", message=result_for(own, "success", 200, output))
    elif job.activity(step).type == "await" and "undo" not in step:
        step["kind"] = "child"
        if refusal := start_child(job, step):
            return refusal
        fields["child"] = step["child"][0]
        if (job.state.get("children", key) or {}).get("adopted"):
            fields["adopts"] = True
    else:
        step["kind"] = "task"
        job.turn.effect("task", step=key, gid=gid, retries=step["retries"])
    job.note("started", step, **fields)
    if step["kind"] == "child" and "timeout_ms" in step:
        start_timer(job, step, job.turn.now + step["timeout_ms"])
    put_step(job, step)
    return None


def retry_policy(activity: Activity, step: Step) -> Retry | None:
    if "retry" in step:
        return retry_from_json(step["retry"])
    return activity.undo.retry if activity.undo and "undo" in step else activity.retry


def retry_later(job: Job, step: Step, outcome: Outcome) -> bool:
    """Schedule the next attempt, if the policy allows one."""
    policy = retry_policy(job.activity(step), step)
    retries = step["retries"]
    if (
        policy is None
        or outcome.code == POISONED
        or retries + 1 >= policy.attempts.get(outcome.code, 0)
    ):
        return False
    try:
        delay = min(policy.delay_ms * policy.factor**retries, policy.max_delay_ms)
    except OverflowError:
        delay = policy.max_delay_ms
    luck = int.from_bytes(chance(f"{step['guid']}/{retries}", 4)) / 2**32
    delay = min(delay * (1 + policy.jitter * (2 * luck - 1)), policy.max_delay_ms)
    at = job.turn.now + round(delay)

    stop_timer(job, step)
    job.note_outcome(step, outcome, retry_at=at)
    waiting = next_attempt(step)
    waiting["kind"], waiting["retries"] = "delay", retries + 1
    waiting["began"] = job.turn.now
    waiting["error"] = {"code": outcome.code, "attempts": policy.attempts[outcome.code]}
    start_timer(job, waiting, at)
    put_step(job, waiting)
    return True


def next_attempt(step: Step) -> Step:
    return {name: value for name, value in step.items() if name not in _ATTEMPT_FIELDS}  # type: ignore[return-value]


def task_for(state: State, flow: Flow, effect: Effect) -> tuple[str, Object] | None:
    """The priority and envelope of a `task` effect; None if nobody needs its answer any more."""
    head = state.head
    step: Step | None = state.get("steps", effect["step"])
    if not (
        step is not None
        and effect["gid"] == head["gid"]
        and step["kind"] == "task"
        and step["retries"] == effect["retries"]
    ):
        step = state.get("late", attempt_id(effect["gid"], effect["step"], effect["retries"]))
        if step is None:
            return None
    graph = flow.graphs[head["topic"]]
    activity = graph.activities[step["activity"].partition(":")[0]]
    metadata = {
        "guid": step["guid"],
        "aid": step["activity"],
        "jid": head["id"],
        "gid": effect["gid"],
        "dad": step["address"],
        "topic": step["topic"],
        "wfn": head["topic"],
        "try": step["retries"],
    }
    if "timeout_ms" in step or "queue_timeout_ms" in step:
        metadata |= pick(step, "timeout_ms", "queue_timeout_ms")
    if "parent" in head and not head["parent"]["await"]:
        metadata["await"] = False
    if "trace" in head:
        parent = head["trace"]["traceparent"]
        metadata["trc"], metadata["spn"] = parent[3:35], parent[36:52]
        metadata |= step.get("traced", {})
    envelope = {"type": "worker", "metadata": metadata, "data": step["input"]}
    if (policy := retry_policy(activity, step)) is not None:
        envelope["policies"] = {"retry": policy.policy}
    return step.get("priority") or activity.priority or graph.priority, envelope


def wants_task(head: Object, metadata: Object) -> bool:
    """Whether the job still has a use for this task's work."""
    if head.get("gid") != metadata.get("gid") or head["status"] in FINISHED:
        return False
    return "ending" not in head or metadata["aid"].endswith(UNDO_SUFFIX)
