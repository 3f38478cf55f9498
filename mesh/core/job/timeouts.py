"""A task's `timeout`, which counts from its handler's start, and its `queue_timeout`.

A Python worker times its handlers itself, and says when one is `overdue`. The job's own timer is
for workers that cannot: those in other languages, and those that hang or die. It is set once the
task is known to run, by the server's clock alone. Pending replies with a `state` tell the job:

delivered  from a router: some worker has had the task for a moment, so presumably it runs
waiting    the worker has it, and has not started it
returned   the worker has handed it back
started    its handler has started, if that was in doubt or a `queue_timeout` needs to know
overdue    its handler has outlasted the timeout

A step keeps the latest of these in `run`, and the queue sequence of its message in `heard`.
"""

from mesh.core.job.job import Job
from mesh.core.job.rows import Outcome, Step, failure
from mesh.core.job.steps import put_step, start_timer, stop_timer
from mesh.core.turn import Message


def is_timed(step: Step) -> bool:
    return "timeout_ms" in step or "queue_timeout_ms" in step


def start_waiting(job: Job, step: Step) -> None:
    """The task enters the queue. `step` must be the caller's own copy."""
    if "queue_timeout_ms" in step:
        start_timer(job, step, job.turn.now + step["queue_timeout_ms"])
        step.setdefault("queue_deadline", step["wakes"])


def on_state(job: Job, step: Step, notice: Message) -> None:
    state, was, heard = notice["metadata"]["state"], step.get("run"), step.get("heard", 0)
    if state == "delivered":
        if was == "returned":
            is_news = heard <= notice["data"].get("since", 0)
        else:
            is_news = was is None or (was == "started" and "timer" not in step)
        if not is_news:
            return
        state = "started"
    elif job.turn.carrier < heard or not job.turn.first_time(notice["id"]):
        return
    else:
        heard = job.turn.carrier
    step = {**step, "run": state, "heard": heard}
    if "started" in (was, state):
        stop_timer(job, step)
        step.pop("timer", None)
        if state != "started":
            start_waiting(job, step)
        elif "timeout_ms" in step and "stored_at" in notice:
            # A notice from this process's own workers was not stored, and needs no second timer.
            start_timer(job, step, notice["stored_at"] + step["timeout_ms"])
            job.turn.effects[-1]["by_server"] = True
    put_step(job, step)


def timed_out(job: Job, step: Step) -> Outcome:
    """The step's timer has run out."""
    if "queue_timeout_ms" not in step or step.get("run") == "started":
        return overdue(step)
    # A worker that comes to the task later reads this, and leaves it.
    job.head["withdrawn"] = max(job.head.get("withdrawn", 0), step["queue_deadline"])
    seconds = step["queue_timeout_ms"] / 1000
    return failure(408, f"no worker of {step['topic']} started the task in {seconds:g} s")


def overdue(step: Step) -> Outcome:
    return failure(408, f"{step['topic']} gave no result in {step['timeout_ms'] / 1000:g} s")
