"""Telling whether a signal was meant for an earlier job: a double click, or a late approval.

A job's `origin` and a signal's `sequence` are both places in the queue, so they compare without any
clock. A signal that is older than a job is a *leftover* if a job older than the signal waited on
its key, at any time from 7 days before it was sent.

A mailbox remembers its waits as periods. A new period begins when nobody has waited for 7 days.
"""

from mesh.core.format.machines import StoredMailbox, WaitPeriod
from mesh.core.format.messages import Waiter
from mesh.core.format.values import ReceivedSignal

MEMORY_MS = 7 * 86_400_000


def note_wait(state: StoredMailbox, origin: int, began: int, now: int) -> None:
    """As a wait begins and as it ends, before `waiters` changes."""
    periods = state.head.periods
    if periods and (state.waiters or began <= periods[-1].ended + MEMORY_MS):
        state.head.periods = (*periods[:-1], WaitPeriod(min(origin, periods[-1].origin), now))
    else:
        # The period before is kept for a signal of that time which is still on its way here.
        state.head.periods = (
            *(periods if state.signals else periods[-1:]),
            WaitPeriod(origin, now),
        )


def needed_until(state: StoredMailbox) -> int:
    return state.head.periods[-1].ended + MEMORY_MS if state.head.periods else 0


def is_leftover(state: StoredMailbox, waiter: Waiter, signal: ReceivedSignal) -> bool:
    if waiter.queue or signal.sequence > waiter.origin:
        return False
    *earlier, latest = state.head.periods
    return latest.origin < signal.sequence or any(
        period.origin < signal.sequence and signal.at <= period.ended + MEMORY_MS
        for period in earlier
    )
