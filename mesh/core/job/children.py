"""Starting the child of an await activity.

The table `children` remembers each awaited child until it has succeeded. When the job is retried
and makes the same request, it adopts that child, which then goes on from its own failed step.
`adoption` has the child's side.
"""

from mesh.core.job.admission import admit
from mesh.core.job.events import result_for
from mesh.core.job.job import Job
from mesh.core.job.rows import Outcome, Step, failure, key_of
from mesh.core.keys import digest, job_key
from mesh.errors import InvalidData, UnknownTopic
from mesh.limits import MAX_CHILD_DEPTH


def start_child(job: Job, step: Step) -> Outcome | None:
    """Sets the step's `child`, or gives the reason why there can be none."""
    head, turn, key = job.head, job.turn, key_of(step)
    awaited = not step.get("detached")
    depth = head.get("depth", 0) + 1 if awaited else 0
    if depth > MAX_CHILD_DEPTH:
        return failure(422, f"awaited jobs nest deeper than {MAX_CHILD_DEPTH} levels")
    parent = {
        "guid": step["guid"],
        "jid": head["id"],
        "gid": head["gid"],
        "life": head["life"],
        "generation": head.get("generation", 0),
        "aid": step["activity"],
        "dad": step["address"],
        "try": step["retries"],
        "await": awaited,
    }
    request, earlier = digest(step["topic"], step["input"]), job.state.get("children", key)
    adopts = awaited and earlier and earlier["request"] == request and earlier["gid"] != head["gid"]
    if adopts:
        child_id, life = step["child"] = earlier["child"]
        identity = f"{head['gid']}/adopt"
        fields = {"life": life, "parent": parent, "version": head["version"]}
        turn.send(job_key(child_id), "adopt", id=identity, **fields)
    else:
        try:
            start = admit(
                job.flow if awaited else turn.flow(turn.active_version),
                step["topic"],
                step["input"],
                digest(head["gid"], key, step["retries"]),
                turn.now,
                parent=parent,
                depth=depth,
                config=head.get("config"),
                trace=head.get("trace"),
            )
        except UnknownTopic as error:
            return failure(500, str(error))
        except InvalidData as error:
            return failure(422, str(error))
        step["child"] = [start["id"], start["life"]]
        refused = result_for(parent, "error", 409, {"message": f"Duplicate job: {start['id']}"})
        if awaited and parent["generation"] and start["id"] != start["life"]:
            # The id may be held by this step's own child, from before a rewind or an undo.
            fields = {"id": f"{start['life']}/replace", "start": start, "refused": refused}
            refused = {"type": "replace", "to": start["to"], **fields}
        turn.effect("start", start=start, refused=refused)
    if awaited:
        row = {
            "child": step["child"],
            "request": request,
            "gid": head["gid"],
            "adopted": bool(adopts),
        }
        job.state.put("children", key, row)
    return None
