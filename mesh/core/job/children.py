"""Starting the child of an await activity.

The table `children` remembers each awaited child until it has succeeded. When the job is retried
and makes the same request, it adopts that child, which then goes on from its own failed step.
`adoption` has the child's side.
"""

from mesh.core.job.admission import admit
from mesh.core.job.events import result_for
from mesh.core.job.handover import latest_order, standing_for_child
from mesh.core.job.job import Job
from mesh.core.job.rows import Outcome, Step, failure, key_of
from mesh.core.keys import digest, job_key
from mesh.errors import InvalidData, UnknownTopic
from mesh.jsondata import Object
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
    if awaited and job.activity(step).undoes_child:
        parent["undo"] = True
    if order := latest_order(head):
        parent["order"] = order
    if awaited:
        parent |= _lineage(head, key)
    if awaited and (holds := _held_keys(head)):
        parent["holds"] = holds
    request, earlier = digest(step["topic"], step["input"]), job.state.get("children", key)
    adopts = awaited and earlier and earlier["request"] == request and earlier["gid"] != head["gid"]
    if adopts:
        child_id, life = step["child"] = earlier["child"]
        identity = f"{head['gid']}/adopt"
        fields = {"life": life, "parent": parent, "version": head["version"]}
        fields["standing"] = standing_for_child(job, step)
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
                origin=head.get("origin", 1) if awaited else None,
                config=head.get("config", {}) | job.activity(step).child_config,
                standing=standing_for_child(job, step),
                trace=head.get("trace"),
            )
        except UnknownTopic as error:
            return failure(500, str(error))
        except InvalidData as error:
            return failure(422, str(error))
        step["child"] = [start["id"], start["life"]]
        refused = result_for(parent, "error", 409, {"message": f"Duplicate job: {start['id']}"})
        if awaited and ("since" in parent or step["retries"]) and start["id"] != start["life"]:
            # This step's own child may hold the id, from before a timeout, a rewind or an undo.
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


def _held_keys(head: Object) -> Object:
    """Semaphore -> the life of its nearest holder, among this job and those that await it."""
    inherited: Object = head.get("parent", {}).get("holds", {})
    return inherited | {head["lane"]["to"]: head["life"]} if "lane" in head else inherited


def _lineage(head: Object, key: str) -> Object:
    """The child's `place` in its family, and `since` when, if an ancestor has been restarted."""
    above = head.get("parent", {})
    lineage: Object = {"place": digest(above.get("place", head["life"]), key)}
    if "generation" in head or "since" in above:
        lineage["since"] = max(head.get("restarted", 0), above.get("since", 0))
    return lineage
