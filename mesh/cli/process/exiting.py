"""A command's process, from its start to its exit status."""

import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from itertools import pairwise
from typing import Any, NoReturn

from mesh.cli.failure import FAILED, Failure, exit_status
from mesh.errors import FlowError, MeshError

Outcome = Coroutine[Any, Any, None] | None

_LINGER_SECONDS = 2.0
_LOGIN = re.compile(r"(?:[^,]*?://)?([^,]+@)")


def run_process(command: Callable[[], Outcome]) -> NoReturn:
    status = FAILED
    try:
        status = _status_of(command)
    finally:
        # Python would wait for ever for a handler that is stuck in a thread.
        watchdog = threading.Timer(_LINGER_SECONDS, exit_now, [status])
        watchdog.daemon = True
        watchdog.start()
    sys.exit(status)


def _status_of(command: Callable[[], Outcome]) -> int:
    try:
        if (coroutine := command()) is not None:
            from mesh.cli.process.event_loop import run_until_stopped

            run_until_stopped(coroutine)
    except MeshError as error:
        report(error)
        return exit_status(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The pipe's reader has exited, as `head` does. What is still buffered cannot be flushed.
        exit_now(0)
    return 0


def report(error: MeshError) -> None:
    from mesh.cli.render.output import messages, say_error
    from mesh.cli.render.problems import print_problems

    if isinstance(error, FlowError | Failure):
        print_problems(error.problems, messages())
    if str(error) and not isinstance(error, FlowError):
        say_error(_without_logins(str(error)))


def _without_logins(message: str) -> str:
    """Hide the logins of URLs on the command line, which a message about them might quote."""
    for previous, argument in pairwise(sys.argv):
        is_url = previous == "--url" or argument.startswith("--url=") or "://" in argument
        for login in _LOGIN.findall(argument.removeprefix("--url=")) if is_url else ():
            message = message.replace(login, "***@")
    return message


def exit_now(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, RuntimeError):
            stream.flush()
    os._exit(status)
