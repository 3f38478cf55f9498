"""The context of `app.serve`: it ends the block when the service must stop, and drains first."""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager

from mesh.service.service import Service
from mesh.store.backend import Backend
from mesh.worker import process_signals
from mesh.worker.options import ServeOptions, ServiceArguments
from mesh.worker.subtasks import containing_exits
from mesh.worker.workers import Workers

logger = logging.getLogger("mesh")


class ServeArguments(ServiceArguments, total=False):
    """All the keywords of `app.serve`, for the calls that pass them on."""

    index: bool
    attribute_stores: Mapping[str, str] | None


class _Terminated(Exception):
    pass


_terminations: dict[int, list[Callable[[], None]]] = {}
"""What to call on SIGTERM, by process id, so that a forked child calls none of its parent's."""


@asynccontextmanager
async def serving(
    backend: Backend,
    workers: Workers | None,
    options: ServeOptions,
    following: AbstractAsyncContextManager[None],
) -> AsyncIterator[Service]:
    service, host = Service(backend, workers, options), asyncio.current_task()
    assert host is not None
    if service.pool is not None and options.max_concurrent_tasks == 1:
        logger.warning(
            "with max_concurrent_tasks=1 no slot is kept for calls: they fail while a task runs"
        )
    inside, cancelled = True, False

    def end_block(failure: object) -> None:
        nonlocal cancelled
        if inside:
            cancelled = host.cancel()

    service.failure.add_done_callback(end_block)
    async with following:
        with (
            _on_sigterm(lambda: service.fail(_Terminated())),
            containing_exits(host.get_loop()),
            process_signals.while_serving(),
        ):
            try:
                await service.start()
                yield service
            except asyncio.CancelledError:
                if not cancelled or host.cancelling() > 1:
                    raise
            finally:
                inside = False
                if cancelled:
                    host.uncancel()
                await service.stop()
    if service.failure.done():
        if not isinstance(service.failure.result(), _Terminated):
            raise service.failure.result()
        raise SystemExit(128 + signal.SIGTERM)


@contextmanager
def _on_sigterm(callback: Callable[[], None]) -> Iterator[None]:
    """Call back on SIGTERM, unless the program has a handler of its own for that."""
    loop = asyncio.get_running_loop()
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return

    callbacks = _terminations.setdefault(os.getpid(), [])

    def terminate(number: int, frame: object) -> None:
        for each in list(callbacks):
            loop.call_soon_threadsafe(each)

    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        process_signals.install(signal.SIGTERM, terminate)
    callbacks.append(callback)
    try:
        yield
    finally:
        callbacks.remove(callback)
        is_own = getattr(signal.getsignal(signal.SIGTERM), "__module__", "") == __name__
        if is_own and not callbacks:
            process_signals.uninstall(signal.SIGTERM)
