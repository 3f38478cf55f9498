"""What a job tells the world: events, the jobs that they start, and results for its parent."""

from mesh.core.job.admission import start_or_bury
from mesh.core.job.handover import hand_over
from mesh.core.job.job import Job
from mesh.core.job.scope import job_metadata, pick
from mesh.core.keys import digest, job_key
from mesh.jsondata import Json, Object


def announce_early(job: Job, *, final: bool) -> None:
    """`emit` and `persist`. The job's ending says the same if it comes now."""
    if job.ready or job.state.rows("steps") or job.state.rows("parked"):
        publish_event(job)
        if final:
            answer_success(job)
        else:
            data = dict(job.state.rows("data"))
            answer_parent(job, "pending", 202, data, id=f"{job.head['gid']}-{job.state.count()}")


def publish_event(job: Job) -> None:
    topic = job.graph.publishes
    if topic is None:
        return
    head, turn = job.head, job.turn
    guid = f"{head['gid']}-{job.state.count()}"
    data = dict(job.state.rows("data"))
    metadata = job_metadata(head, job.flow.app, job.graph.trigger) | {"guid": guid}
    turn.effect("event", topic=topic, body={"metadata": metadata, "data": data})
    active = turn.flow(turn.active_version)
    for graph in active.graphs.values():
        if graph.after and graph.after.topic == topic and head["status"] in graph.after.statuses:
            life = digest(guid, graph.topic)
            trace, after = head.get("trace"), _outcome(head)
            start_or_bury(turn, active, graph.topic, data, life, trace=trace, after=after)


def _outcome(head: Object) -> Object:
    """What a job that starts `after` this one reads as `job.metadata.after`."""
    error = head.get("error")
    if error is not None:
        error = {"activity": None, "data": {}} | pick(error, "code", "message", "activity", "data")
    return {"job_id": head["id"], "topic": head["topic"], "status": head["status"], "error": error}


def answer_success(job: Job) -> None:
    """With the undos, if the parent takes them over."""
    head, fields = job.head, {}
    if "parent" not in head:
        return
    # A job that was mended has answered already, but its parent's retry will ask again.
    is_due = head["status"] == "completed" or not head.get("answered")
    if head["parent"].get("undo") and head["status"] != "interrupted" and is_due:
        fields["undos"] = hand_over(job)
    answer_parent(job, "success", 200, dict(job.state.rows("data")), **fields)


def answer_before_late_replies(job: Job) -> None:
    """The parent can go on now. `answer_success` follows, with the undos of late successes."""
    if not job.head.get("answered"):
        result = result_for(job.head["parent"], "success", 200, dict(job.state.rows("data")))
        job.turn.effect("send", message=result | {"undos": hand_over(job), "more_undos": True})


def answer_error(job: Job, error: Object, **fields: Json) -> None:
    data = error.get("data", {}) | pick(error, "message", "stack", "error")
    answer_parent(job, "error", error["code"], data, **fields)


def answer_parent(job: Job, status: str, code: int, data: Object, **fields: Json) -> None:
    parent = job.head.get("parent")
    if parent is None or job.head.get("answered"):
        return
    if status != "pending":
        job.head["answered"] = True
    job.turn.effect("send", message=result_for(parent, status, code, data) | fields)


def result_for(parent: Object, status: str, code: int, data: Object) -> Object:
    return {
        "type": "result",
        "to": job_key(parent["jid"]),
        "metadata": parent,
        "status": status,
        "code": code,
        "data": data,
    }
