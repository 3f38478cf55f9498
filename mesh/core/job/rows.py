"""What a job stores, by table.

start     `input`: the start data; `after`: how the job ended whose event started this one
data      job data, by top-level key
steps     a `Step` per open activity run
parked    branches that may not go on
cells     outputs that a branch can see
joins     a `Join` per join and round that is still open
items     the list of each running `each`
results   the results of its items so far
undos     successes to undo, by position in a stack
repeats   where each effect is in that stack, once the job has been retried
late      abandoned attempts whose success needs undoing, and stopped children that have not ended
redos     undone steps, for a retry
undone    the new idempotency key of each step that was undone; `true` until it needs one
children  awaited children that a retry would adopt
replays   signals that a rewind gives again
writes    runs of job maps that a redo may change; see `writelog`
tracked   the keys of job data that those touch
tracking  whether that must be every key
revert    `last`: what the failed step's job maps replaced, for a retry to put back
standing  results of a child's steps that were not undone, for the child that replaces it
inherited those that this job was given, as such a child
undone_elsewhere  steps to do again, though they had no undo here: an await whose child was partly
          undone, or one whose inherited result was
ending    `data`: of the error, while the job undoes its steps; `undos`: those given to the parent

Like every machine, it also has `outbox` and `seen`, which `mesh.core.upkeep` prunes.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

from mesh.jsondata import Json, Object
from mesh.limits import MAX_ERROR_CHARACTERS

FINISHED = frozenset({"completed", "failed", "interrupted"})
UNDO_SUFFIX = ":undo"
POISONED = 599
"""The code of a task that kept killing its workers. It is never retried."""


class Step(TypedDict, total=False):
    """A branch at an activity. It has a `kind` once the activity has begun and must wait."""

    activity: str
    address: str
    sees: dict[str, int]
    """Activity id -> its cell on this branch; `#<loop>` -> the cell that counts its firings."""
    kind: Literal["task", "child", "delay", "hook", "each"]
    began: int
    fired: int
    """Pending results so far."""
    timer: str
    wakes: int
    again: Object
    """On the way back to a loop: the cycle's input."""
    resume: str
    """Not a branch, but a reminder to go on with the open step of this key."""
    # Tasks and children
    topic: str
    input: Object
    guid: str
    retries: int
    timeout_ms: int
    queue_timeout_ms: int
    run: Object
    """What is known of a timed task's handler; see `timeouts`."""
    child: list[str]
    """Its job id and life."""
    detached: bool
    traced: Object
    """What the worker adds to its span."""
    standing: bool
    """It takes a result from the child that this job replaces; see `handover`."""
    undo: int
    redo: int
    retry: Object
    priority: str
    """Of a child's undo, which this job's graph does not describe."""
    # Hooks
    times_out: bool
    due: int
    """When its timer ran out, if the wait is held open for signals sent before that."""
    mailboxes: dict[str, Object]
    # `each`, and its items
    started: int
    running: int
    failures: int
    error: Object
    kept: Object
    """Its items and their results, when the job stopped."""
    resumed: bool
    """It began with results that were kept."""
    parent: str
    index: int
    item_digest: str


class Join(TypedDict, total=False):
    activity: str
    round: str
    """The address of its loop's round."""
    open: int
    sees: dict[str, int]
    address: str
    """Of the deepest arrival, if there was one."""
    done: bool


class Outcome(NamedTuple):
    status: str
    code: int
    data: Object
    error: Object | None = None
    span: str | None = None
    """The id of the span in which a worker traced the attempt."""
    undos: Sequence[Object] = ()
    """Those that a completed child hands over."""
    more_undos: bool = False
    """It will give its result once more, when no undo can be added."""


def key_of(step: Step) -> str:
    return step["activity"] + step["address"]


def success(data: Object) -> Outcome:
    return Outcome("success", 200, data)


def failure(code: int, message: str, **details: Json) -> Outcome:
    error = {"code": code, "message": message[:MAX_ERROR_CHARACTERS]}
    error.update((name, value) for name, value in details.items() if value)
    return Outcome("error", code, {}, error)


def outcome_of(status: str, code: int, data: Object, stack: str | None = None) -> Outcome:
    """What a reply or signal means. The other fields of an error are its `data`."""
    if status != "error":
        return Outcome(status, 202 if status == "pending" else code, data)
    code = 500 if code == 200 else code
    message, stack = data.get("message"), stack or data.get("stack")
    return failure(
        code,
        message if isinstance(message, str) else f"error {code}",
        stack=stack[-MAX_ERROR_CHARACTERS:] if isinstance(stack, str) else None,
        error=data.get("error"),
        data={name: data[name] for name in data if name not in ("message", "stack")},
    )
