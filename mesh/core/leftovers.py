"""Telling whether a signal was meant for an earlier job: a double click, or a late approval.

A job's `origin` is the queue sequence of its start, or of its awaiting ancestor's, so it compares
with a signal's `number` without any clock. A signal that is older than a job is a *leftover* if a
job older than the signal waited on its key, at any time from 7 days before it was sent.

A mailbox remembers its waits as `periods`: [the lowest origin, when the last wait ended]. A new
period begins when nobody has waited for 7 days.
"""

from mesh.core.state import State
from mesh.jsondata import Object

MEMORY_MS = 7 * 86_400_000


def note_wait(state: State, origin: int, began: int, now: int) -> None:
    """As a wait begins and as it ends, before `waiters` changes."""
    periods = state.head.get("periods", [])
    if periods and (state.rows("waiters") or began <= periods[-1][1] + MEMORY_MS):
        periods = [*periods[:-1], [min(origin, periods[-1][0]), now]]
    else:
        # The period before is for a signal of that time which is still on its way here.
        periods = [*(periods if state.rows("signals") else periods[-1:]), [origin, now]]
    state.head["periods"] = periods


def needed_until(state: State) -> int:
    periods = state.head.get("periods")
    return int(periods[-1][1] + MEMORY_MS) if periods else 0


def is_leftover(state: State, waiter: Object, signal: Object) -> bool:
    if waiter.get("queue") or signal["number"] > waiter.get("origin", 0):
        return False
    *earlier, (origin, _) = state.head["periods"]
    return origin < signal["number"] or any(
        first < signal["number"] and signal["at"] <= ended + MEMORY_MS for first, ended in earlier
    )
