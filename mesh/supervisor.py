"""Restarting what ends, with backoff: the workers' lifespan, and mesh's own loops."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from mesh.arguments import is_count, is_seconds, require

logger = logging.getLogger("mesh")


class Clock(Protocol):
    def time(self) -> float: ...

    async def sleep(self, seconds: float) -> None: ...


class LoopClock:
    def time(self) -> float:
        return asyncio.get_running_loop().time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


@dataclass(frozen=True, slots=True, kw_only=True)
class Backoff:
    """When and how fast to restart. Times are in seconds."""

    minimum: float = 0.5
    maximum: float = 30.0
    jitter: float = 0.2
    """Each delay is moved by up to this fraction either way, within the bounds."""
    policy: Callable[[int], float] | None = None
    """Restarts in a row, from 0 -> delay, in place of doubling. The bounds still hold."""
    reset: Literal["never", "stable"] | float = 60.0
    """The count starts again after a run this long; "stable" means as long as `minimum`."""
    restart_on: Literal["failure", "stop", "both"] = "both"
    grace: float = 0.0
    """How long a restarted lifespan must stay up before it is given tasks."""
    calls: Literal["buffer", "fail"] = "buffer"
    call_buffer: int = 100
    clock: Clock = field(default_factory=LoopClock)

    def __post_init__(self) -> None:
        for name in ("minimum", "maximum", "grace"):
            require(is_seconds(getattr(self, name)), name, "seconds", getattr(self, name))
        require(self.minimum > 0, "minimum", "above 0", self.minimum)
        require(self.maximum >= self.minimum, "maximum", "at least minimum", self.maximum)
        require(is_seconds(self.jitter) and self.jitter <= 1, "jitter", "0 to 1", self.jitter)
        require(self.policy is None or callable(self.policy), "policy", "a function", self.policy)
        resets = self.reset in ("never", "stable") or is_seconds(self.reset)
        require(resets, "reset", '"never", "stable" or seconds', self.reset)
        ends = self.restart_on in ("failure", "stop", "both")
        require(ends, "restart_on", '"failure", "stop" or "both"', self.restart_on)
        require(self.calls in ("buffer", "fail"), "calls", '"buffer" or "fail"', self.calls)
        require(is_count(self.call_buffer), "call_buffer", "a count", self.call_buffer)

    def delay(self, in_a_row: int, fraction: float) -> float:
        wanted = self.policy(in_a_row) if self.policy else self.minimum * 2 ** min(in_a_row, 60)
        bounded = min(max(wanted, self.minimum), self.maximum)
        least = max(bounded * (1 - self.jitter), self.minimum)
        return least + fraction * (min(bounded * (1 + self.jitter), self.maximum) - least)

    def was_stable(self, seconds: float) -> bool:
        if self.reset == "never":
            return False
        return seconds >= (self.minimum if self.reset == "stable" else self.reset)


class Supervisor:
    def __init__(
        self, name: str, backoff: Backoff, log_extra: Mapping[str, object] | None = None
    ) -> None:
        self._log_extra = log_extra
        self.name, self.backoff = name, backoff
        self.restarts = 0
        self._is_last_run = False

    def stop_restarting(self) -> None:
        self._is_last_run = True

    async def run(self, body: Callable[[int], Awaitable[None]]) -> None:
        """Run `body(1)`, `body(2)`, … until it ends in a way that is not to be restarted."""
        backoff, in_a_row = self.backoff, 0
        while True:
            began = backoff.clock.time()
            try:
                await body(self.restarts + 1)
            except Exception:
                if backoff.restart_on == "stop" or self._is_last_run:
                    raise
                logger.exception(
                    "%s failed, and will be restarted", self.name, extra=self._log_extra
                )
            else:
                if backoff.restart_on == "failure" or self._is_last_run:
                    return
            if backoff.was_stable(backoff.clock.time() - began):
                in_a_row = 0
            await backoff.clock.sleep(backoff.delay(in_a_row, random.random()))
            in_a_row += 1
            self.restarts += 1


_OWN_LOOPS = Backoff(minimum=0.1, maximum=5, restart_on="failure")


class Background:
    """Holds a component's tasks, so that none is lost, fails unlogged or outlives it."""

    def __init__(self) -> None:
        # Not a set: a simulation must cancel them in the same order every time.
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._supervisors: list[Supervisor] = []

    @property
    def restarts(self) -> int:
        return sum(supervisor.restarts for supervisor in self._supervisors)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks[task] = None
        task.add_done_callback(self._on_done)
        return task

    def adopt(self, task: asyncio.Task[Any]) -> asyncio.Task[Any]:
        """Like `spawn`, for a task whose outcome somebody else reads."""
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def _on_done(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            logger.error("a background task failed", exc_info=error)

    def keep(self, name: str, loop: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """Run a loop until it returns, restarting it if it fails."""
        supervisor = Supervisor(name, _OWN_LOOPS)
        self._supervisors.append(supervisor)
        return self.spawn(supervisor.run(lambda number: loop()))

    async def cancel(self, timeout_seconds: float = 2) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout_seconds)
