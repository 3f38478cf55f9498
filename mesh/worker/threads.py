"""Threads for plain handlers and plain middleware.

They are daemons, unlike the standard pool's: a handler that outlasts the drain has had its task
handed back, and must not keep the process from ending.

Results and exceptions cross between threads as values. A future would refuse `StopIteration`, and
take `CancelledError` or `GeneratorExit` as meant for the task that awaits it.
"""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple, Protocol, TypeVar, cast

Result = TypeVar("Result")


class Outcome(NamedTuple):
    result: object = None
    error: BaseException | None = None

    def unwrap(self) -> object:
        if self.error is not None:
            raise self.error
        return self.result


class Host(Protocol):
    """Where plain code runs."""

    def start(self, call: Callable[[], object], report: Callable[[Outcome], None]) -> None: ...


def _outcome_of(call: Callable[[], object]) -> Outcome:
    try:
        return Outcome(call())
    except StopIteration as error:
        # A coroutine cannot pass this one on.
        substitute = RuntimeError("the handler raised StopIteration")
        substitute.__cause__ = error
        return Outcome(error=substitute)
    except BaseException as error:
        return Outcome(error=error)


_Submission = tuple[Callable[[], object], Callable[[Outcome], None]]


class Threads:
    """The pool bounds how many are busy, so a thread is added whenever none is idle."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[_Submission | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def start(self, call: Callable[[], object], report: Callable[[Outcome], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="mesh-handler", daemon=True).start()
        self._calls.put((call, report))

    def submit(self, call: Callable[[], Result]) -> Future[Result]:
        """For mesh's own calls, whose exceptions a future can carry."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()

        def report(outcome: Outcome) -> None:
            if outcome.error is None:
                future.set_result(cast("Result", outcome.result))
            else:
                future.set_exception(outcome.error)

        self.start(call, report)
        return future

    def close(self) -> None:
        self._calls.put(None)

    def _work(self) -> None:
        while (item := self._calls.get()) is not None:
            outcome = _outcome_of(item[0])
            # Before the slot is free again, or the next task would start another thread.
            self._idle.release()
            item[1](outcome)
            del item, outcome
        self._calls.put(None)


class _Request:
    """A thread that waits for a coroutine, and meanwhile runs the plain code within it."""

    def __init__(self, operation: Callable[[Host], Awaitable[object]], otherwise: Host) -> None:
        self._operation, self._otherwise = operation, otherwise
        self._context = contextvars.copy_context()
        self._inbox: SimpleQueue[_Submission | Outcome] = SimpleQueue()
        self._answered = False
        self._submitted = self._finished = 0

    @property
    def is_busy(self) -> bool:
        return self._submitted > self._finished

    def wait(self) -> object:
        while not isinstance(item := self._inbox.get(), Outcome):
            outcome = _outcome_of(item[0])
            self._finished += 1
            item[1](outcome)
        return item.unwrap()

    def start(self, call: Callable[[], object], report: Callable[[Outcome], None]) -> None:
        if self._answered:
            self._otherwise.start(call, report)
        else:
            self._submitted += 1
            self._inbox.put((call, report))

    async def perform(self) -> Outcome:
        """In the task that waits for the thread, so that a timeout or a stop reaches it."""
        tokens = [variable.set(value) for variable, value in self._context.items()]
        try:
            return Outcome(await self._operation(self))
        except BaseException as error:
            return Outcome(error=error)
        finally:
            for token in tokens:
                # This fails only if the coroutine is collected unfinished.
                with suppress(ValueError):
                    token.var.reset(token)

    def answer(self, outcome: Outcome) -> None:
        self._answered = True
        self._inbox.put(outcome)


class PlainCall:
    """One call of plain code from the event loop, which may call back into it."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._inbox: asyncio.Queue[_Request | Outcome] = asyncio.Queue()
        self._ended = False

    async def run(self, call: Callable[[], object]) -> object:
        self._host.start(partial(contextvars.copy_context().run, call), self._send)
        try:
            while isinstance(item := await self._inbox.get(), _Request):
                outcome = await item.perform()
                item.answer(outcome)
                if isinstance(outcome.error, asyncio.CancelledError) and item.is_busy:
                    # The thread is still in the handler, and a stop does not wait for that.
                    raise outcome.error
        finally:
            self._ended = True
            while not self._inbox.empty():
                self._receive(self._inbox.get_nowait())
        return item.unwrap()

    def call_back(self, operation: Callable[[Host], Awaitable[object]]) -> object:
        """From the thread, wait for the operation. On the event loop, give it to be awaited."""
        if threading.get_ident() == self._loop_thread:
            return operation(self._host)
        request = _Request(operation, self._host)
        self._send(request)
        return request.wait()

    def _send(self, item: _Request | Outcome) -> None:
        try:
            self._loop.call_soon_threadsafe(self._receive, item)
        except RuntimeError:
            self._ended = True
            self._receive(item)

    def _receive(self, item: _Request | Outcome) -> None:
        if not self._ended:
            self._inbox.put_nowait(item)
        elif isinstance(item, _Request):
            item.answer(Outcome(error=asyncio.CancelledError()))
