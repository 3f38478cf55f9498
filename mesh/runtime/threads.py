"""Threads for plain handlers.

They are daemons, unlike the standard pool's: a handler that outlasts the drain has had its task
handed back, and must not keep the process from ending.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any


class Threads:
    """The pool's slots bound how many are busy, so a thread is added whenever none is idle."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="mesh-handler", daemon=True).start()
        self._calls.put((future, call))
        return future

    def close(self) -> None:
        self._calls.put(None)

    def _work(self) -> None:
        while (item := self._calls.get()) is not None:
            self._run(*item)
            del item
        self._calls.put(None)

    def _run(self, future: Future[Any], call: Callable[[], Any]) -> None:
        if not future.set_running_or_notify_cancel():
            self._idle.release()
            return
        try:
            try:
                result = call()
            finally:
                # Before the slot is free again, or the next task would start another thread.
                self._idle.release()
        except StopIteration:
            # An asyncio future cannot carry this one.
            future.set_exception(RuntimeError("the handler raised StopIteration"))
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)
