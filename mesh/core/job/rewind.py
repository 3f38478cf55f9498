"""Rewinding: the state before an event is rebuilt, and then takes the place of the job's own.

A record may hold many events. To stop between two of them, those before are played again on the
state before the record, with their recorded results and times. That is the only place where the
past is evaluated again, and what it would send is thrown away.
"""

from mesh.core.job import hooks, joins
from mesh.core.job.activities import begin
from mesh.core.job.data import revert
from mesh.core.job.ending import freeze, leave_groups, unpark
from mesh.core.job.fanout import continue_each
from mesh.core.job.handover import prepare_redos
from mesh.core.job.job import Job
from mesh.core.job.recount import recount
from mesh.core.job.redo import take_newer_results
from mesh.core.job.repair import go_on, move_to, next_generation
from mesh.core.job.results import conclude, remember_success
from mesh.core.job.rows import FINISHED, Outcome, Step, key_of
from mesh.core.job.scope import pick
from mesh.core.job.transitions import settle
from mesh.core.state import Tables
from mesh.core.turn import Message, Turn
from mesh.errors import WrongState
from mesh.jsondata import Object

_RESTORED = ("data", "parked", "cells", "joins", "writes", "tracked", "tracking")
_TO_REDO = ("request", "sees", "cell", "each", "index", "item")
_RESULTS = {"succeeded": "success", "progress": "pending", "failed": "error"}


def initial_state(head: Object, start_data: Object, trigger: str, turn: Turn) -> None:
    """Give the turn's empty state the form that it has just before the trigger runs."""
    turn.state.head = {**head, "status": "running", "active": {}, "undos": 0, "redos": 0}
    for name in ("ending", "redoing", "queued"):
        turn.state.head.pop(name, None)
    turn.state.put("start", "input", start_data)
    job = Job(turn)
    joins.add_branch(job, {"activity": trigger, "address": ",0", "sees": {}})
    freeze(job)


def play_again(turn: Turn, events: list[tuple[int, Object]]) -> None:
    """Apply numbered events to the state that they followed, and leave every branch parked."""
    job = Job(turn)
    unpark(job)
    for number, event in events:
        turn.now, job.head["events"], job.work = event["at"], number - 1, 0
        if event["type"] in ("job_retried", "job_rewound"):
            job.head["status"] = "running"
            revert(job)
            move_to(job, event["version"])
        elif "activity" in event and job.verdict is None and "ending" not in job.head:
            _play(job, event)
    if job.verdict is not None or "ending" in job.head or job.head["status"] in FINISHED:
        raise WrongState("the job had already stopped by then; retry it, or rewind further")
    freeze(job)


def _play(job: Job, event: Object) -> None:
    key = event["activity"] + event["address"]
    step: Step | None = job.state.get("steps", key)
    job.head["status"] = "running"
    if step is None:
        branch = next((b for b in job.ready if "resume" not in b and key_of(b) == key), None)
        parent = key.rpartition(",")[0]
        if branch is not None:
            job.ready.remove(branch)
            begin(job, branch)
        elif job.state.get("items", parent) is not None:
            continue_each(job, parent)
    elif step["kind"] == "each":
        continue_each(job, key)
    elif event["type"] == "signalled":
        hooks.wake_by_signal(job, step, {"signal": event["signal"], "mailbox": event["mailbox"]})
    elif event["type"] in _RESULTS and not event.keys() & {"retry_at", "late", "payload"}:
        _play_result(job, step, event)


def _play_result(job: Job, step: Step, event: Object) -> None:
    status = _RESULTS[event["type"]]
    outcome = Outcome(status, event["code"], event.get("output", {}), event.get("error"))
    outcome = outcome._replace(undos=event.get("undos", ()))
    if step["kind"] == "hook":
        hooks.wake_by_timer(job, step)
    elif status != "pending":
        undo = remember_success(job, step, outcome) if status == "success" else None
        conclude(job, step, outcome, undo)
        recount(job)
    elif "sees" in step:
        settle(job, step, outcome)


def snapshot_of(turn: Turn, afresh: str | None, redone: dict[str, Object]) -> Object:
    """`afresh` is an activity that keeps none of its items' results. `redone` has the results of
    the steps that were undone and done again since."""
    state = turn.state
    take_newer_results(Job(turn), redone)
    tables: Tables = {name: dict(state.rows(name)) for name in (*_RESTORED, "undos", "replays")}
    for key, branch in tables["parked"].items():
        # A step that is run again on purpose must not look like a repeat to its handler.
        dropped = ("guid", "kept" if branch["activity"] == afresh else "")
        tables["parked"][key] = {name: branch[name] for name in branch if name not in dropped}
    counters = {name: state.head.get(name, 0) for name in ("serial", "data_bytes")}
    return {"tables": tables, "version": state.head["version"], **counters}


def rewind(job: Job, command: Message) -> None:
    head, state, snapshot = job.head, job.state, command["snapshot"]
    is_handed_over = head["status"] == "completed" and head.get("parent", {}).get("undo")
    undos_then = {} if is_handed_over else snapshot["tables"]["undos"]
    if head["status"] == "completed":
        # It let go of its undos without running them.
        for position, entry in undos_then.items():
            state.put("undos", position, entry)
        head["undos"] = len(state.rows("undos"))
    elif head["status"] not in FINISHED:
        freeze(job)
        leave_groups(job)
    next_generation(job)
    cells = dict(state.rows("cells"))
    for name in _RESTORED:
        state.clear(name)
        for key, row in snapshot["tables"].get(name, {}).items():
            state.put(name, key, row)
    head["serial"] = max(head["serial"], snapshot["serial"])
    head["data_bytes"] = snapshot["data_bytes"]
    _keep_cells_of_late(job, cells)
    _reconcile_undos(job, undos_then)
    for key in list(state.rows("undone")):
        state.put("undone", key, True)
    for name in ("children", "replays", "results", "revert"):
        state.clear(name)
    for position, replay in enumerate(command["signals"]):
        state.put("replays", str(position), replay)
    version, head["version"] = head["version"], snapshot["version"]
    fields = {"to": command["to_event"], "signals": len(command["signals"])}
    job.note("job_rewound", **fields, version=version, generation=head["generation"])
    prepare_redos(job, rewound=True)
    go_on(job, version)


def _keep_cells_of_late(job: Job, cells: dict[str, Object]) -> None:
    """An abandoned attempt may still succeed, and its undo reads the outputs that it saw."""
    late = dict(job.state.rows("late"))
    seen = sorted({number for row in late.values() for number in row["sees"].values()})
    moved = {number: job.new_cell(cells[str(number)]) for number in seen}
    for key, row in late.items():
        sees = {name: moved[number] for name, number in row["sees"].items()}
        job.state.put("late", key, {**row, "sees": sees})


def _reconcile_undos(job: Job, then: dict[str, Object]) -> None:
    """Every success that still stands can be undone later, on whichever timeline it happened.
    One from before the target that has been undone since must be done again."""
    state = job.state
    taken = [entry for _, entry in sorted(then.items(), key=_position) if "late" not in entry]
    before = {(entry["activity"], entry["address"]): entry for entry in taken}
    for _, entry in sorted(state.rows("redos").items(), key=_position, reverse=True):
        if "stands" in entry:
            state.put("undos", str(state.count("undos")), entry)
    for position, entry in sorted(state.rows("undos").items(), key=_position):
        # How to do it again belongs to the timeline, and how to undo it does not.
        # A late success is never the one whose result the past state holds.
        earlier = {} if "late" in entry else before.pop((entry["activity"], entry["address"]), {})
        undo = {name: entry[name] for name in entry if name not in (*_TO_REDO, "stands")}
        state.put("undos", position, pick(earlier, *_TO_REDO) | undo)
    state.clear("redos")
    job.head["redos"] = 0
    for entry in reversed(before.values()):
        if "request" in entry:
            state.put("redos", str(state.count("redos")), entry)


def _position(item: tuple[str, Object]) -> int:
    return int(item[0])
