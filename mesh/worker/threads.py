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
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple, Protocol


class CallResult(NamedTuple):
    """What a call returned or raised."""

    value: object = None
    error: BaseException | None = None

    def unwrap(self) -> object:
        if self.error is not None:
            raise self.error
        return self.value


class Executor(Protocol):
    """Where plain code runs: on any idle thread, or on the thread of a plain middleware."""

    def start(self, call: Callable[[], object], report: Callable[[CallResult], None]) -> None: ...


def _result_of(call: Callable[[], object]) -> CallResult:
    try:
        return CallResult(call())
    except StopIteration as error:
        # A coroutine cannot pass this one on.
        substitute = RuntimeError("the handler raised StopIteration")
        substitute.__cause__ = error
        return CallResult(error=substitute)
    except BaseException as error:
        return CallResult(error=error)


_Submission = tuple[Callable[[], object], Callable[[CallResult], None]]


class Threads:
    """Adds a thread whenever none is idle. The pool's slots bound how many there are."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[_Submission | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def start(self, call: Callable[[], object], report: Callable[[CallResult], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="mesh-handler", daemon=True).start()
        self._calls.put((call, report))

    def close(self) -> None:
        self._calls.put(None)

    def _work(self) -> None:
        while (item := self._calls.get()) is not None:
            result = _result_of(item[0])
            # Before the report frees the slot, or the next task would start another thread.
            self._idle.release()
            item[1](result)
            del item, result
        self._calls.put(None)


class _CallBack:
    """A plain middleware's `call_next()`. Its thread waits while the event loop runs the inner
    layers, and runs the plain ones among them itself, so that they share its thread."""

    def __init__(
        self, operation: Callable[[Executor], Awaitable[object]], others: Executor
    ) -> None:
        self._operation, self._others = operation, others
        self._context = contextvars.copy_context()
        self._inbox: SimpleQueue[_Submission | CallResult] = SimpleQueue()
        self._answered = False
        self._submitted = self._finished = 0

    @property
    def is_busy(self) -> bool:
        return self._submitted > self._finished

    def wait(self) -> object:
        while not isinstance(item := self._inbox.get(), CallResult):
            result = _result_of(item[0])
            self._finished += 1
            item[1](result)
        return item.unwrap()

    def start(self, call: Callable[[], object], report: Callable[[CallResult], None]) -> None:
        if self._answered:
            self._others.start(call, report)
        else:
            self._submitted += 1
            self._inbox.put((call, report))

    async def perform(self) -> CallResult:
        """Runs in the asyncio task that awaits the thread, so a timeout or a stop reaches it."""
        tokens = [variable.set(value) for variable, value in self._context.items()]
        try:
            return CallResult(await self._operation(self))
        except BaseException as error:
            return CallResult(error=error)
        finally:
            for token in tokens:
                # This fails only if the coroutine is collected unfinished.
                with suppress(ValueError):
                    token.var.reset(token)

    def answer(self, result: CallResult) -> None:
        self._answered = True
        self._inbox.put(result)


class PlainCall:
    """One call of a plain function on a thread. It may call back into the event loop."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._inbox: asyncio.Queue[_CallBack | CallResult] = asyncio.Queue()
        self._ended = False

    async def run(self, call: Callable[[], object]) -> object:
        self._executor.start(partial(contextvars.copy_context().run, call), self._send)
        try:
            while isinstance(item := await self._inbox.get(), _CallBack):
                result = await item.perform()
                item.answer(result)
                if isinstance(result.error, asyncio.CancelledError) and item.is_busy:
                    # The thread is still in the handler, and a stop does not wait for that.
                    raise result.error
        finally:
            self._ended = True
            while not self._inbox.empty():
                self._receive(self._inbox.get_nowait())
        return item.unwrap()

    def call_back(self, operation: Callable[[Executor], Awaitable[object]]) -> object:
        """On the thread, wait for the operation's result. On the loop, return its awaitable."""
        if threading.get_ident() == self._loop_thread:
            return operation(self._executor)
        call_back = _CallBack(operation, self._executor)
        self._send(call_back)
        return call_back.wait()

    def _send(self, item: _CallBack | CallResult) -> None:
        try:
            self._loop.call_soon_threadsafe(self._receive, item)
        except RuntimeError:
            self._ended = True
            self._receive(item)

    def _receive(self, item: _CallBack | CallResult) -> None:
        if not self._ended:
            self._inbox.put_nowait(item)
        elif isinstance(item, _CallBack):
            item.answer(CallResult(error=asyncio.CancelledError()))
