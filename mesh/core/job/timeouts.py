"""A task's `timeout`, which counts from its handler's start, and its `queue_timeout`.

A Python worker times its handlers itself. The job's own timer is for workers that cannot: those in
other languages, and those that hang or die. It goes by the server's clock alone, from pending
replies that have a `state`:

queued     from a router: a task with a `queue_timeout` has entered the queue
delivered  from a router: some worker has had the task for a moment, so presumably it runs
waiting    a worker has it, and has not started it; this is repeated while it is so
returned   a worker has handed it back
started    its handler starts, where that was in doubt or a `queue_timeout` needs to know
overdue    its handler has outlasted the timeout
closed     from a router: the task was given up, and a Python worker that has not said `started` by
           now will not start it

A step keeps the latest in `run`: the `state`, the queue sequence at which it was `heard`, the count
of the `delivery` that it is about, the task's `sequence` in its stream, and `queued_at` until it
starts or is returned.
"""

from mesh.core.job.job import Job
from mesh.core.job.rows import FINISHED, Outcome, Step, failure, key_of
from mesh.core.job.scope import pick
from mesh.core.job.steps import put_step, start_timer, stop_timer
from mesh.core.keys import digest
from mesh.core.turn import Message
from mesh.jsondata import Object

GRACE_MS = 10_000
"""Added where the worker may time the handler itself. In this time the server hands on the tasks of
a worker that has died, and a busy worker can say that it has not started."""
_MAX_GIVEN_UP = 1000


def on_state(job: Job, step: Step, notice: Message) -> None:
    state, facts, run = notice["metadata"]["state"], notice["data"], step.get("run", {})
    was = run.get("state")
    if state == "closed":
        return
    if state == "queued":
        news: Object = {"state": was or state} | ({} if was else {"queued_at": notice["stored_at"]})
    elif state == "delivered":
        if not _has_been_taken(run, facts):
            return
        news = {"state": "started"}
    else:
        is_old = job.turn.carrier < run.get("heard", 0) or (
            state == "returned" and facts.get("delivery", 1) < run.get("delivery", 1)
        )
        if is_old or not job.turn.first_time(notice["id"]):
            return
        news = {"state": state, "heard": job.turn.carrier, **pick(facts, "delivery")}
        if state != "waiting":
            run = {name: run[name] for name in run if name != "queued_at"}
    step = {**step, "run": run | news | pick(facts, "sequence")}
    if state in ("started", "delivered"):
        grace = 0 if facts.get("no_python") else GRACE_MS
        limit = step["timeout_ms"] + grace if "timeout_ms" in step else 0
        _set_timer(job, step, notice["stored_at"], limit)
    elif news["state"] != "started" and (was == "started" or "timer" not in step):
        since: int = run.get("queued_at") or notice["stored_at"]
        _set_timer(job, step, since, step.get("queue_timeout_ms", 0))
    put_step(job, step)


def _has_been_taken(run: Object, facts: Object) -> bool:
    """Whether a router's `delivered` is about a delivery that the job has not heard of.

    It may say that whatever was handed back before the queue sequence `since` is with a worker
    again, or that every unfinished task of the topic has been `redelivered`.
    """
    if run.get("state") in (None, "queued"):
        return True
    if run["state"] == "started":
        return False
    is_first = run.get("delivery") == 1
    return bool(run["heard"] <= facts.get("since", 0) or (is_first and facts.get("redelivered")))


def _set_timer(job: Job, step: Step, since: int, after_ms: int) -> None:
    stop_timer(job, step)
    step.pop("timer", None)
    if after_ms:
        start_timer(job, step, since + after_ms)
        job.turn.effects[-1]["by_server"] = True


def timed_out(step: Step) -> Outcome:
    """The step's timer has run out."""
    if "queue_timeout_ms" not in step or step["run"]["state"] == "started":
        return overdue(step)
    seconds = step["queue_timeout_ms"] / 1000
    return failure(408, f"no worker of {step['topic']} started the task in {seconds:g} s")


def overdue(step: Step) -> Outcome:
    return failure(408, f"{step['topic']} gave no result in {step['timeout_ms'] / 1000:g} s")


def withdraw(job: Job, step: Step) -> None:
    """Keep a task that has timed out from starting, or from starting again after a crash.

    It leaves the queue where that is safe. Until it is answered, the head lists it for workers.
    """
    mark = _mark(job.head["gid"], key_of(step), step["retries"])
    job.head["given_up"] = [*job.head.get("given_up", ()), mark][-_MAX_GIVEN_UP:]
    _remove_task(job, step, needs_answer=job.activity(step).is_undoable and "undo" not in step)


def _remove_task(job: Job, step: Step, *, needs_answer: bool) -> None:
    if sequence := step.get("run", {}).get("sequence"):
        metadata = {"jid": job.head["id"], "gid": job.head["gid"], "guid": step["guid"]}
        metadata |= {"aid": step["activity"], "dad": step["address"], "try": step["retries"]}
        fields = {"priority": job.activity(step).priority or job.graph.priority}
        fields |= pick(step, "topic", "priority")
        job.turn.effect(
            "withdraw", sequence=sequence, metadata=metadata, needs_answer=needs_answer, **fields
        )


def on_late_state(job: Job, identity: str, notice: Message) -> None:
    """The job need not wait for the answer to a task that was given up before it started."""
    late, state = job.state.get("late", identity), notice["metadata"].get("state")
    if late is None or late.get("run", {}).get("state") in (None, "started"):
        return
    if state == "started" or (
        state == "delivered" and _has_been_taken(late["run"], notice["data"])
    ):
        job.state.put("late", identity, {**late, "run": late["run"] | {"state": "started"}})
    elif state == "closed":
        job.state.pop("late", identity)
        _remove_task(job, late, needs_answer=False)


def note_answer(job: Job, metadata: Object) -> None:
    if "given_up" in job.head and (mark := _mark_of(metadata)) in job.head["given_up"]:
        job.head["given_up"] = [each for each in job.head["given_up"] if each != mark]


def has_given_up(head: Object, metadata: Object) -> bool:
    """Whether a timed task has timed out, or its job is over."""
    return not head or head["status"] in FINISHED or _mark_of(metadata) in head.get("given_up", ())


def _mark_of(metadata: Object) -> str:
    return _mark(metadata["gid"], metadata["aid"] + metadata["dad"], metadata.get("try", 0))


def _mark(gid: str, key: str, retries: int) -> str:
    return digest(gid, key, retries)[:12]
