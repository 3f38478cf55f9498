"""Signal handlers that stay in their process.

A forked child inherits its parent's handlers, and the file descriptor that wakes the parent's event
loop. `multiprocessing` ends its children with SIGTERM, so they would live on, and the parent could
take the signal as its own. A child therefore gets back the handlers that mesh replaced. One that a
task's handler forks also loses those of the program that hosts mesh, such as uvicorn.
"""

import dis
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from mesh.telemetry.logs import current_task

SignalHandler = Callable[[int, FrameType | None], object]

_DEFAULTS: dict[int, SignalHandler | int] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}
_replaced: dict[int, tuple[SignalHandler, SignalHandler | int | None]] = {}
"""By signal: mesh's handler, and the one before it."""
_forking = threading.local()
_services: list[object] = []


@contextmanager
def while_serving() -> Iterator[None]:
    _services.append(service := object())
    try:
        yield
    finally:
        _services.remove(service)


def _may_be_for_a_task() -> bool:
    """A thread that a handler starts has no `current_task`, and `multiprocessing` forks on one."""
    is_main = threading.current_thread() is threading.main_thread()
    return current_task.get(None) is not None or (bool(_services) and not is_main)


def install(number: int, handler: SignalHandler) -> None:
    _replaced[number] = handler, signal.signal(number, handler)


def uninstall(number: int) -> None:
    """A handler that somebody has installed since stays."""
    handler, previous = _replaced.pop(number, (None, None))
    if handler is not None and signal.getsignal(number) is handler:
        signal.signal(number, previous)


def came_from_signal(error: BaseException) -> bool:
    """Whether Ctrl-C or SIGTERM raised it, in whatever code happened to be running."""
    if not isinstance(error, KeyboardInterrupt | SystemExit):
        return False
    if threading.current_thread() is not threading.main_thread() or error.__traceback__ is None:
        return False
    last = error.__traceback__
    while last.tb_next is not None:
        last = last.tb_next
    handlers = [signal.getsignal(number) for number in _DEFAULTS]
    if isinstance(error, KeyboardInterrupt) and signal.default_int_handler in handlers:
        # Python's own handler has no frame: its exception comes from where nothing was raised.
        return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS"
    codes = [getattr(getattr(each, "func", each), "__code__", None) for each in handlers]
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _before_fork() -> None:
    # Signals are blocked until the child has its own handlers, or an early one would be lost.
    _forking.is_for_task = _may_be_for_a_task()
    concerned = _replaced or _forking.is_for_task
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _DEFAULTS) if concerned else None


def _after_fork() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _in_child() -> None:
    if getattr(_forking, "mask", None) is None:
        return
    signal.set_wakeup_fd(-1)
    for number, default in _DEFAULTS.items():
        uninstall(number)
        if _forking.is_for_task and callable(signal.getsignal(number)):
            signal.signal(number, default)
    _after_fork()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
