"""Starting a process's watchdog for its first service, and ending it after the last.

One socket joins the two. The watchdog receives each service's login on it, with the file of the
service's table, and writes its log to it. It has no other file of its parent's.
"""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import orjson

from mesh.worker.watchdog.setup import Login
from mesh.worker.watchdog.table import TaskTable

logger = logging.getLogger("mesh")

_SEND_SECONDS = 5.0
_FIRST_RESTART_SECONDS = 1.0
_MAX_RESTART_SECONDS = 300.0
_LOG_BYTES = 65536
_UNPROTECTED = "a handler that stalls this process for 10 s may be run twice"

# Its imports would slow the parent's start, so it first waits a second, unless the parent dies.
_BOOTSTRAP = (
    "import select, sys; "
    "hang_up = select.poll(); hang_up.register(0, select.POLLHUP); hang_up.poll(1000); "
    "sys.path[:] = sys.argv[2:]; "
    "from mesh.worker.watchdog.main import main; main(int(sys.argv[1]))"
)


class Launcher:
    """Services on any thread may call it."""

    def __init__(self) -> None:
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._logins: dict[TaskTable, Login] = {}
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._next_start, self._delay = 0.0, _FIRST_RESTART_SECONDS

    def add(self, table: TaskTable, login: Login) -> None:
        with self._lock:
            self._logins[table] = login
            if self._running is None:
                self._start()
            else:
                self._introduce(table)

    def remove(self, table: TaskTable) -> None:
        # A forked child that unwinds must leave its parent's table and watchdog alone.
        if os.getpid() != self._pid:
            return
        with self._lock:
            del self._logins[table]
            table.close()
            if not self._logins:
                self._stop()

    def check(self) -> None:
        """Pass on the watchdog's log, and start it again if it has ended."""
        with self._lock:
            if self._running is None:
                if time.monotonic() >= self._next_start:
                    self._start()
                return
            process, channel = self._running
            with suppress(OSError):
                if text := channel.recv(_LOG_BYTES).decode(errors="replace").strip():
                    logger.warning("the watchdog says: %s", text)
            if process.poll() is not None:
                self._fail(f"has ended with status {process.returncode}")

    def _start(self) -> None:
        try:
            self._running = _spawn()
        except OSError as error:
            self._fail(f"cannot be started ({error})")
        for table in self._logins:
            self._introduce(table)

    def _introduce(self, table: TaskTable) -> None:
        if self._running is None:
            return
        channel = self._running[1]
        try:
            channel.settimeout(_SEND_SECONDS)
            socket.send_fds(channel, [b" "], [table.file])
            channel.sendall(orjson.dumps(self._logins[table]) + b"\n")
            channel.setblocking(False)
        except OSError as error:
            self._fail(f"cannot be reached ({error})")

    def _fail(self, what: str) -> None:
        self._stop()
        logger.warning("the watchdog %s; until it runs again, %s", what, _UNPROTECTED)
        self._next_start = time.monotonic() + self._delay
        self._delay = min(self._delay * 2, _MAX_RESTART_SECONDS)

    def _stop(self) -> None:
        if self._running is not None:
            (process, channel), self._running = self._running, None
            # First, or it would take the closed socket for the death of this process.
            process.kill()
            process.wait()
            channel.close()


def _spawn() -> tuple[subprocess.Popen[bytes], socket.socket]:
    if getattr(sys, "frozen", False) or not sys.executable:
        raise OSError("this program has no Python interpreter to run it with")
    paths = [*map(str, sys.path), str(Path(__file__).parents[3])]
    command = [sys.executable, "-P", "-c", _BOOTSTRAP, str(os.getpid()), *paths]
    ours, theirs = socket.socketpair()
    # It inherits the mask, so a signal that asks the whole group to stop never reaches it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        file = theirs.fileno()
        return subprocess.Popen(command, stdin=file, stdout=file, stderr=file), ours
    except BaseException:
        ours.close()
        raise
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()


_launchers: dict[int, Launcher] = {}
"""By process id, so that a forked child which serves has a watchdog of its own."""


def launcher() -> Launcher:
    return _launchers.setdefault(os.getpid(), Launcher())
