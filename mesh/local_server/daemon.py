"""A detached process that any other process can watch and stop, through its log file.

The process inherits a lock on its log, which the system drops when it ends, however it ends. Lines
of the log start with `[pid]`. So while the lock is held, that id has not been reused.
"""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

POLL_SECONDS = 0.002
_KILL_TIMEOUT_SECONDS = 10
_HEAD_BYTES = 4096

if sys.platform == "win32":
    _KILL = signal.SIGTERM
    _DETACHED = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP

    def _lock(log: BinaryIO) -> None:
        """The open file is the lock: Windows refuses to rename it."""

    def _is_locked(path: Path) -> bool:
        try:
            path.rename(path)
        except PermissionError:
            return True
        return False

else:
    # Not filelock: this lock has to outlive the process that takes it.
    import fcntl

    _KILL = signal.SIGKILL
    _DETACHED = 0

    def _lock(log: BinaryIO) -> None:
        fcntl.flock(log, fcntl.LOCK_EX)

    def _is_locked(path: Path) -> bool:
        with path.open("rb") as log:
            try:
                fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False


class Daemon:
    """The process that writes to `log`, if there is one. Callers take turns to start and stop."""

    def __init__(self, log: Path) -> None:
        self.log = log

    def is_running(self) -> bool:
        try:
            return _is_locked(self.log)
        except FileNotFoundError:
            return False

    def output(self) -> str:
        """What the present run, or else the last one, has logged."""
        return self.log.read_text(encoding="utf-8", errors="replace")

    def pid(self) -> int | None:
        if not self.is_running():
            return None
        with self.log.open("rb") as log:
            head = log.read(_HEAD_BYTES)
        # The last one: where a launcher started the program, the first is the launcher's.
        found = re.findall(rb"^\[(\d+)\] ", head, re.MULTILINE)
        return int(found[-1]) if found else None

    def start(self, command: Sequence[str]) -> None:
        """Run `command` in the log's folder, out of reach of this terminal's Ctrl-C."""
        with suppress(FileNotFoundError):
            self.log.with_suffix(".previous.log").write_bytes(self.log.read_bytes())
        with self.log.open("ab", buffering=0) as log:
            _lock(log)
            log.truncate(0)
            process = subprocess.Popen(
                command,
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                creationflags=_DETACHED,
            )
            log.write(f"[{process.pid}] Launched\n".encode())
        # Another process may stop it, but only its parent can reap it.
        threading.Thread(target=process.wait, name="mesh-reaper", daemon=True).start()

    def stop(self, grace_seconds: float) -> None:
        """Ask the process to end, kill it after `grace_seconds`, and return once it is gone."""
        if not self._end(signal.SIGTERM, grace_seconds):
            self.kill()

    def kill(self) -> None:
        if not self._end(_KILL, _KILL_TIMEOUT_SECONDS):
            raise TimeoutError(f"the process that writes {self.log} does not end")

    def _end(self, number: int, timeout_seconds: float) -> bool:
        deadline = time.monotonic() + timeout_seconds
        signalled, first_line = None, b""
        while self.is_running():
            if signalled is None and (signalled := self.pid()) is not None:
                first_line = self._first_line()
                with suppress(ProcessLookupError):
                    os.kill(signalled, number)
            # A new process may have taken the lock since the last poll. It rewrites the log.
            if first_line and first_line != self._first_line():
                break
            if time.monotonic() > deadline:
                return False
            time.sleep(POLL_SECONDS)
        return True

    def _first_line(self) -> bytes:
        with self.log.open("rb") as log:
            return log.readline()
