"""The folder through which processes share one server.

Each user of the server is a *member*, and holds a lock file of its own for as long as it lives. The
*gate* is a mutex between processes, held to join, to leave, and to start or stop a process.

The keeper loads this module without the rest of mesh, hence the relative import.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from .daemon import POLL_SECONDS, Daemon

_GATE_TIMEOUT_SECONDS = 180
_STOP_GRACE_SECONDS = 15

# Paths are relative to the folder, so that its name never needs quoting.
_CONFIG = """\
host: 127.0.0.1
authorization {{ token: "{token}" }}
jetstream {{
  store_dir: "store"
  sync_interval: always
  {limits}
}}
"""
# From this version on a stream takes 1,000 consumers by default. Older ones refuse the setting.
_CONSUMERS_CAPPED_SINCE = (2, 15)
_UNCAPPED = "limits { default_max_consumers: -1 }"


class Settings(NamedTuple):
    """What it takes to start the same server again."""

    binary: str
    token: str
    port: int = -1  # The server picks a free one.


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.members = path / "members"
        self.server = Daemon(path / "server.log")
        self.keeper = Daemon(path / "keeper.log")
        self._gate = FileLock(path / "gate.lock")

    @contextmanager
    def gate(self, timeout_seconds: float = _GATE_TIMEOUT_SECONDS) -> Iterator[None]:
        with self._gate.acquire(timeout_seconds, poll_interval=POLL_SECONDS):
            yield

    def has_members(self) -> bool:
        """Whether any member lives. Deletes the lock files of any dead ones that it finds."""
        for path in self.members.glob("*.lock"):
            try:
                with FileLock(path, timeout=0):
                    pass
            except Timeout:
                return True
            path.unlink(missing_ok=True)
        return False

    def read_settings(self) -> Settings:
        return Settings(**json.loads((self.path / "settings.json").read_bytes()))

    def write_settings(self, settings: Settings) -> None:
        self._write_private("settings.json", json.dumps(settings._asdict()))

    def write_config(self, token: str, version: tuple[int, ...]) -> None:
        limits = _UNCAPPED if version >= _CONSUMERS_CAPPED_SINCE else ""
        self._write_private("server.conf", _CONFIG.format(token=token, limits=limits))

    def start_server(self) -> None:
        settings = self.read_settings()
        self.server.start([settings.binary, "--config=server.conf", f"--port={settings.port}"])

    def stop_server(self) -> None:
        self.server.stop(_STOP_GRACE_SECONDS)

    def _write_private(self, name: str, text: str) -> None:
        descriptor = os.open(self.path / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
