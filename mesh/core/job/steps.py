"""Opening and closing steps, and letting go of whatever a step waits for."""

from mesh.core.job.job import Job
from mesh.core.job.rows import Step, key_of
from mesh.core.job.scope import pick
from mesh.core.keys import job_key
from mesh.core.turn import SHORT_WAIT_MS
from mesh.jsondata import Json, Object

_BRANCH_FIELDS = ("activity", "address", "sees", "fired", "again", "kept", "resume")
_SEE_CELLS = ("steps", "parked", "joins", "undos", "late", "redos")
_WRITES_PER_BRANCH = 32
"""Rows of the write log are quick to look through, and a long loop may leave thousands."""
_SWEEP_ALWAYS_BELOW = 32
_ABOVE_EVERY_ORDER = 2**62


def put_step(job: Job, step: Step) -> None:
    key = key_of(step)
    if "parent" not in step and key not in job.state.rows("steps"):
        _count_active(job, step["activity"], 1)
    job.state.put("steps", key, step)


def close_step(job: Job, step: Step) -> None:
    if "again" in step:
        # It has the key of its loop, which is still open if a pending result began this round.
        return
    stop_timer(job, step)
    for mailbox in step.get("mailboxes", ()):
        job.turn.send(
            mailbox, "leave", member=waiter_id(job, step), origin=job.head.get("origin", 0)
        )
    if job.state.pop("steps", key_of(step)) is not None and "parent" not in step:
        _count_active(job, step["activity"], -1)


def _count_active(job: Job, activity: str, change: int) -> None:
    active = job.head["active"].copy()
    if count := active.pop(activity, 0) + change:
        active[activity] = count
    job.head["active"] = active


def waiter_id(job: Job, step: Step) -> str:
    return f"{job.head['gid']}/{key_of(step)}"


def start_timer(job: Job, step: Step, at: int) -> None:
    step["wakes"] = at
    step["timer"] = job.turn.set_timer(job.head["gid"], at, step=key_of(step))


def stop_timer(job: Job, step: Step) -> None:
    # A timer that is about to fire is cheaper to ignore than to withdraw.
    if "timer" in step and step["wakes"] - job.turn.now > SHORT_WAIT_MS:
        job.turn.effect("cancel", timer=step["timer"])


def branch_of(step: Step) -> Step:
    """The branch without what its activity added on beginning."""
    return {name: step[name] for name in _BRANCH_FIELDS if name in step}  # type: ignore[return-value,literal-required]


def attempt_id(gid: str | None, key: str, retries: int) -> str:
    return f"{gid}/{key}/{retries}"


def abandon_attempt(job: Job, step: Step, *, descend: bool = True) -> None:
    """Stop caring for the result of a running attempt, unless a success would need undoing.

    A child that is stopped is remembered too, since it may have steps of its own to undo.
    """
    if step.get("kind") not in ("task", "child") or "undo" in step:
        return
    stops_child = "child" in step and descend and not step.get("detached")
    if stops_child:
        _interrupt_child(job, *step["child"])
    if stops_child or job.activity(step).is_undoable:
        expect_late_reply(job, step)


def expect_late_reply(job: Job, step: Step, **fields: Json) -> None:
    identity = attempt_id(job.head["gid"], key_of(step), step["retries"])
    late: Object = {**step, "gid": job.head["gid"], **fields}
    if "parent" in step:
        parent = late.pop("parent")
        late["sees"] = job.state.get("steps", parent)["sees"]
        late["item"] = job.state.get("items", parent)[step["index"]]
    if "redo" in step:
        late |= pick(job.state.get("redos", str(step["redo"])), "index", "item")
    job.state.put("late", identity, late)


def _interrupt_child(job: Job, child_id: str, life: str) -> None:
    message = {
        "type": "interrupt",
        "to": job_key(child_id),
        "id": f"{job.head['gid']}/parent",
        "parent_gid": job.head["gid"],
        "life": life,
        "reason": f"its parent, job {job.head['id']}, no longer waits for it",
        "undo": (job.verdict or {}).get("undo", True),
        "down_to": _ABOVE_EVERY_ORDER,
    }
    # An interrupt that overtook the child's start would find no job, so it follows the start.
    for effect in (*job.state.rows("outbox").values(), *job.turn.effects):
        if effect["kind"] == "start" and effect["start"]["life"] == life:
            job.turn.effect("start", start=effect["start"], refused=effect["refused"], then=message)
            return
    job.turn.effect("send", message=message)


def cancel_steps(job: Job, steps: list[Step], *, descend: bool = True) -> list[Step]:
    """Close open steps with their items. Gives the branches, from which they could begin again."""
    keys = {key_of(step) for step in steps}
    items = [item for item in job.state.rows("steps").values() if item.get("parent") in keys]
    for step in (*items, *steps):
        abandon_attempt(job, step, descend=descend)
        close_step(job, step)
        job.note("cancelled", step, began=step["began"])
    return [restartable(job, step) for step in steps]


def restartable(job: Job, step: Step) -> Step:
    branch = branch_of(step)
    if step.get("kind") == "each" and "kept" not in step:
        branch["kept"] = take_items(job, key_of(step))
    # The same idempotency key guards against a second effect.
    if "guid" in step:
        branch["guid"] = step["guid"]
    return branch


def take_items(job: Job, key: str) -> Object:
    """Remove an `each`'s rows. Gives its items, their results and the errors among them."""
    items = job.state.pop("items", key)
    rows = [job.state.pop("results", f"{key}#{index}") or {} for index in range(len(items))]
    return {
        "items": items,
        "results": [row.get("data") for row in rows],
        "errors": [row["error"] for row in rows if "error" in row],
    }


def sweep_cells(job: Job) -> None:
    """Drop outputs that no branch can see. With many branches, only as often as pays for it."""
    state = job.state
    if len(state.rows("cells")) <= len(job.graph.activities) and not job.turn.is_heavy:
        # No more than one pass through the graph may leave.
        return
    holders = [state.rows(table) for table in _SEE_CELLS]
    size = sum(map(len, holders)) + len(state.rows("writes")) // _WRITES_PER_BRANCH
    holders.append(state.rows("writes"))
    if size >= _SWEEP_ALWAYS_BELOW:
        if job.head["serial"] < job.head.get("swept", 0) + size:
            return
        job.head["swept"] = job.head["serial"]
    seen: set[int] = set()
    for rows in holders:
        for row in rows.values():
            if "sees" in row:
                seen.update(row["sees"].values())
            if "cell" in row:
                seen.add(row["cell"])
    for key in [key for key in state.rows("cells") if int(key) not in seen]:
        state.pop("cells", key)
