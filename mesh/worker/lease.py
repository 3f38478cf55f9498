"""A lease: a process's right to start a task that it holds.

A task that a stalled process has not started goes to another worker, and nobody tells the first.
So a lease expires a little before that can happen, and is checked at the last moment, on the thread
that is about to run the user's code. Once a task has started, its lease no longer expires: if the
process stalls, the watchdog keeps the task alive.
"""

import inspect
import math
from collections.abc import Callable

from mesh.core.format.tasks import TaskMetadata
from mesh.worker.heartbeat import Heartbeat
from mesh.worker.watchdog.table import ANSWERED, ENDED, HELD, RUNNING, TaskTable


class LeaseExpired(Exception):
    """The task must not start here: another worker may have it by now."""


class Leases:
    """What the leases of one pool share."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self.now = heartbeat.now
        self.table: TaskTable | None = None
        """Where the watchdog reads them, if there is one."""


class Lease:
    """`begin`, `end` and `run` may be called on any thread."""

    __slots__ = ("_now", "_row", "_table", "began", "ended", "expires", "timeout")

    def __init__(
        self, leases: Leases, expires: float, receipt: str, metadata: TaskMetadata | None
    ) -> None:
        """A task that came by the shortcut has no `receipt`."""
        self._now, self.expires, self.timeout = leases.now, expires, math.inf
        self.began: float | None = None
        self.ended: float | None = None
        self._table = table = leases.table
        self._row = 0 if table is None else table.add((receipt, metadata), HELD, expires)

    @property
    def has_expired(self) -> bool:
        return self.began is None and self._now() > self.expires

    def require(self) -> None:
        if self.has_expired:
            raise LeaseExpired

    def describe(self, receipt: str, metadata: TaskMetadata) -> None:
        """The body of a fetched task has been read."""
        if (table := self._table) is not None:
            old, self._row = self._row, table.add((receipt, metadata), HELD, self.expires)
            table.remove(old)

    def extend(self, expires: float) -> None:
        if expires > self.expires:
            self.expires = expires
            if (table := self._table) is not None:
                table.set_expiry(self._row, expires)

    def begin(self) -> None:
        # Marked before it is checked, since the process may stall between any two lines.
        if (table := self._table) is not None:
            table.mark(self._row, RUNNING, self._now() + self.timeout)
        if (now := self._now()) > self.expires:
            self._mark(HELD)
            raise LeaseExpired
        self.began = now

    def end(self) -> None:
        """The task has its result, perhaps without having run."""
        if self.began is None:
            self.begin()
        if self.ended is None:
            self.ended = self._now()
            self._mark(ENDED)

    def run(self, call: Callable[[], object]) -> object:
        """Run the outermost of a task's plain functions. An awaitable result is not its end."""
        self.begin()
        result = None
        try:
            return (result := call())
        finally:
            if not inspect.isawaitable(result):
                self.end()

    def note_answered(self) -> None:
        self._mark(ANSWERED)

    def release(self) -> None:
        """A handler that still waits for its thread will not start."""
        table, self._table, self.expires = self._table, None, -math.inf
        if table is not None:
            table.remove(self._row)

    def _mark(self, state: float) -> None:
        if (table := self._table) is not None:
            table.mark(self._row, state, math.inf)
