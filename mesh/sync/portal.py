"""An event loop in a thread of its own, which any other thread can call into."""

import asyncio
import os
import selectors
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from typing import Any, Generic, TypeVar

from mesh.errors import InvalidOption, Unavailable

Target = TypeVar("Target")
Result = TypeVar("Result")

CLOSED = "the connection is closed"


if sys.platform != "win32":

    class _Selector(selectors.PollSelector):
        """Not epoll: a forked child shares an epoll set, and in tidying up would take the parent's
        sockets off it."""

        def __init__(self) -> None:
            super().__init__()
            self._pid = os.getpid()

        def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
            ready = super().select(timeout)
            if os.getpid() != self._pid:
                # A greenlet outlives a fork, unlike a thread, and would read the parent's answers.
                threading.Event().wait()
            return ready


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    return asyncio.SelectorEventLoop(_Selector())


class Portal(Generic[Target]):
    """Holds an async context open until `close`.

    The thread is a daemon: calls return only once the server has confirmed them, so a process that
    ends without closing loses nothing.
    """

    def __init__(self, context: Callable[[], AbstractAsyncContextManager[Target]]) -> None:
        self.pid = os.getpid()
        self._loop, self._creator = _new_loop(), threading.get_native_id()
        self._lock = threading.Lock()
        self._calls: set[Future[Any]] = set()
        self._closed = False
        self._leave = asyncio.Event()
        self._opened: Future[Target] = Future()
        self._ended: Future[None] = Future()
        self._holder = self._loop.create_task(self._hold(context))
        self._thread = threading.Thread(target=self._run, name="mesh", daemon=True)
        self._thread.start()
        try:
            self.target = self._opened.result()
        except BaseException:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._holder.cancel)
            self._thread.join()
            raise

    def _run(self) -> None:
        with ExitStack() as stack:
            if threading.get_native_id() == self._creator:
                # gevent or eventlet has made this thread a greenlet, so that package is installed.
                from mesh.sync.greenlets import own_event_loop

                stack.enter_context(own_event_loop())
            runner = stack.enter_context(asyncio.Runner(loop_factory=lambda: self._loop))
            runner.run(asyncio.wait([self._holder]))

    async def _hold(self, context: Callable[[], AbstractAsyncContextManager[Target]]) -> None:
        try:
            async with context() as target:
                self._opened.set_result(target)
                try:
                    await self._leave.wait()
                finally:
                    self._refuse_calls()
        except BaseException as error:
            (self._ended if self._opened.done() else self._opened).set_exception(error)
        else:
            self._ended.set_result(None)

    def _refuse_calls(self) -> None:
        with self._lock:
            self._closed = True
            calls = list(self._calls)
        for call in calls:
            call.cancel()

    def run(self, operation: Callable[[], Awaitable[Result]]) -> Result:
        async def perform() -> Result:
            return await operation()

        self._require_other_thread()
        with self._lock:
            if self._closed or self.pid != os.getpid():
                raise Unavailable(CLOSED)
            call = asyncio.run_coroutine_threadsafe(perform(), self._loop)
            self._calls.add(call)
        try:
            return call.result()
        except CancelledError:
            raise Unavailable(CLOSED) from None
        finally:
            # If Ctrl-C has ended the wait, the operation must stop too.
            call.cancel()
            with self._lock:
                self._calls.discard(call)

    def close(self) -> None:
        self._require_other_thread()
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._leave.set)
        self._thread.join()
        self._ended.result()

    def _require_other_thread(self) -> None:
        if threading.current_thread() is self._thread:
            raise InvalidOption("a blocking call cannot be made from an async handler of its app")
