"""Trying again when the server is away, and keeping count of it."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from mesh.errors import ServerError, Timeout, Unavailable
from mesh.jsondata import Object

logger = logging.getLogger("mesh")

Result = TypeVar("Result")

CALLER_RETRY_SECONDS = 15.0
"""Long enough for a cluster to elect a leader."""
_FIRST_DELAY_SECONDS = 0.02
_MAX_DELAY_SECONDS = 1.0
_FAILURES_KEPT = 20
_LOG_EVERY_MS = 10_000


def jittered(seconds: float) -> float:
    """So that what failed together is not tried again together."""
    return seconds * random.uniform(0.5, 1)


@dataclass(slots=True)
class Failure:
    what: str
    cause: str
    last_ms: int
    count: int = 0
    logged_ms: int = 0


class Retries:
    """Each pending operation is for a message in flight or a running task, which bounds them."""

    def __init__(self, now_ms: Callable[[], int]) -> None:
        self.pending = 0
        self.failed = 0
        self.rejection_watchers: list[Callable[[ServerError], None]] = []
        self._now_ms = now_ms
        self._failures: dict[str, Failure] = {}

    def describe(self) -> Object:
        latest = [
            {"what": each.what, "cause": each.cause, "last": each.last_ms, "count": each.count}
            for each in reversed(self._failures.values())
        ]
        return {"pending": self.pending, "failed": self.failed, "latest": latest}

    async def forever(self, what: str, operation: Callable[[], Awaitable[Result]]) -> Result:
        try:
            return await operation()
        except ServerError as error:
            return await self.again(what, operation, error)

    async def again(
        self,
        what: str,
        operation: Callable[[], Awaitable[Result]],
        error: ServerError,
        pause: float = _FIRST_DELAY_SECONDS,
    ) -> Result:
        """Go on trying an operation that has just failed."""
        self.pending += 1
        delay = pause
        try:
            while True:
                self.note(what, error)
                await asyncio.sleep(jittered(delay))
                delay = min(delay * 2, _MAX_DELAY_SECONDS)
                try:
                    return await operation()
                except ServerError as next_error:
                    error = next_error
        finally:
            self.pending -= 1

    def note(self, what: str, error: ServerError) -> None:
        now = self._now_ms()
        failure = self._failures.pop(what, None) or Failure(what, "", now)
        failure.cause, failure.last_ms, failure.count = str(error), now, failure.count + 1
        self._failures[what] = failure
        if len(self._failures) > _FAILURES_KEPT:
            del self._failures[next(iter(self._failures))]
        self.failed += 1
        if now - failure.logged_ms > _LOG_EVERY_MS:
            failure.logged_ms = now
            logger.warning("could not %s, and will try again: %s", what, error)
        if not isinstance(error, Unavailable):
            for watcher in self.rejection_watchers:
                watcher(error)


async def with_retries(what: str, operation: Callable[[], Awaitable[Result]]) -> Result:
    """For callers: outlast a short outage, then raise `Timeout`."""
    loop = asyncio.get_running_loop()
    deadline, delay = loop.time() + CALLER_RETRY_SECONDS, _FIRST_DELAY_SECONDS
    while True:
        try:
            return await operation()
        except Unavailable as error:
            if loop.time() >= deadline:
                raise Timeout(
                    f"could not {what} within {CALLER_RETRY_SECONDS:g} s: {error}"
                ) from None
        await asyncio.sleep(jittered(delay))
        delay = min(delay * 2, _MAX_DELAY_SECONDS / 2)
