"""Running a command's coroutine, with logs, telemetry and signals.

The first SIGINT or SIGTERM cancels the coroutine, which may clean up for as long as it needs. The
second ends the process at once.
"""

import asyncio
import gc
import os
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from mesh.cli.failure import Failure, before_abort
from mesh.cli.process.exiting import exit_now
from mesh.cli.process.logs import log_to_standard_error
from mesh.client.services import handle_stop_signals
from mesh.telemetry.export import exporting

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

_CLOSE_SECONDS = 0.5
_OBJECTS_PER_COLLECTION = 50_000


def run_until_stopped(coroutine: Coroutine[Any, Any, None]) -> None:
    # Jobs make few reference cycles, and collecting as often as usual slows a router by a fifth.
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    loop = new_event_loop()
    task = loop.create_task(coroutine)
    received: list[int] = []

    def on_signal(number: int, frame: object) -> None:
        if received or task.done():
            for action in before_abort:
                with suppress(OSError):
                    action()
            exit_now(128 + number)
        received.append(number)
        loop.call_soon_threadsafe(task.cancel)

    # Not `loop.add_signal_handler`: this must run even while a user's handler blocks the loop.
    handle_stop_signals(on_signal)
    log_to_standard_error()
    with exporting():
        try:
            loop.run_until_complete(task)
        except asyncio.CancelledError:
            raise Failure(status=128 + received[0]) from None
        finally:
            loop.run_until_complete(_cancel_the_rest())
            loop.close()


async def read_standard_input() -> bytes:
    """Wait for some input, or its end, in a daemon thread: the process can exit meanwhile."""
    result: Future[bytes] = Future()
    result.set_running_or_notify_cancel()

    def read() -> None:
        try:
            result.set_result(os.read(0, 4096))
        except OSError as error:
            result.set_exception(error)

    threading.Thread(target=read, daemon=True).start()
    return await asyncio.wrap_future(result)


async def _cancel_the_rest() -> None:
    """Unlike `asyncio.run`, this waits neither for threads nor for tasks that will not stop."""
    rest = asyncio.all_tasks() - {asyncio.current_task()}
    for task in rest:
        task.cancel()
    closing = asyncio.create_task(asyncio.get_running_loop().shutdown_asyncgens())
    await asyncio.wait({*rest, closing}, timeout=_CLOSE_SECONDS)
