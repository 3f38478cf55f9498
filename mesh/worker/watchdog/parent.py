"""The serving process, as its watchdog sees it."""

import math
import subprocess
import time
from contextlib import suppress
from pathlib import Path

_PS_SECONDS = 1.0


class Parent:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.is_dead = False
        self._listed, self._listed_at = "", -math.inf

    def is_frozen(self) -> bool:
        """Whether it is stopped, by a signal or a debugger. Its handlers then do not run."""
        try:
            state = Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b") ")[2].decode()
        except OSError:
            state = self._state_by_ps()
        return state.startswith(("T", "t"))

    def _state_by_ps(self) -> str:
        if time.monotonic() > self._listed_at + _PS_SECONDS:
            self._listed_at = time.monotonic()
            command = ["ps", "-o", "state=", "-p", str(self.pid)]
            with suppress(OSError):
                self._listed = subprocess.run(command, capture_output=True, text=True).stdout
        return self._listed.strip()
