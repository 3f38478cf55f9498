"""Joining and leaving the users of a shared server: the first starts it, the last stops it."""

import re
import secrets
import time
from pathlib import Path

from filelock import FileLock

from mesh.errors import ServerError
from mesh.local_server import keeper
from mesh.local_server.binary import checked_version
from mesh.local_server.daemon import POLL_SECONDS
from mesh.local_server.folder import Folder, Settings

_START_TIMEOUT_SECONDS = 120
_READY = re.compile(r"client connections on 127\.0\.0\.1:(\d+).*Server is ready", re.DOTALL)


class Membership:
    """One use of the server of `directory`. `join` and `leave` block, and need one thread."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._folder = Folder(directory / "local-server")
        self._path = self._folder.members / f"{secrets.token_hex(8)}.lock"
        self._lock = FileLock(self._path)

    def join(self, binary: Path) -> Settings:
        """Return once the server is ready. Call `leave` afterwards, even if this raises."""
        try:
            _make_private(self._directory)
            _make_private(self._folder.path)
            with self._folder.gate():
                return self._join(binary)
        except OSError as error:
            raise ServerError(
                f"Cannot run a local server in {self._directory}: {error}\n"
                "Set MESH_DIR to a folder that you can write, or MESH_URL to a running server."
            ) from error

    def leave(self) -> None:
        """The last member to leave returns only when nothing uses the folder any more."""
        if not self._lock.is_locked:
            return
        self._lock.release()
        if not self._folder.members.exists():  # It was deleted, so the keeper stops the server.
            return
        try:
            with self._folder.gate():
                self._path.unlink(missing_ok=True)
                if not self._folder.has_members():
                    self._stop_all()
        except OSError as error:
            raise ServerError(f"Cannot stop the server in {self._directory}: {error}") from error

    def _join(self, binary: Path) -> Settings:
        folder = self._folder
        is_first = not folder.has_members()
        if is_first:
            self._stop_all()  # A server that killed members left behind may be half stopped.
            token = secrets.token_hex(32)
            folder.write_settings(Settings(str(binary), token))
            folder.write_config(token, checked_version(binary, str(binary)))
        folder.members.mkdir(exist_ok=True)
        self._lock.acquire()
        # The keeper comes first, so that a server has one even if this process is killed now.
        if not folder.keeper.is_running():
            folder.keeper.start(keeper.command())
        if not folder.server.is_running():
            folder.start_server()
        settings = folder.read_settings()._replace(port=self._wait_for_port())
        if is_first:
            folder.write_settings(settings)
        return settings

    def _wait_for_port(self) -> int:
        server = self._folder.server
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while server.is_running() and time.monotonic() < deadline:
            if ready := _READY.search(server.output()):
                return int(ready[1])
            time.sleep(POLL_SECONDS)
        what = "is not ready in time" if server.is_running() else "did not start"
        raise ServerError(
            f"The local nats-server {what}: {_cause(server.output())}\nIts log is {server.log}"
        )

    def _stop_all(self) -> None:
        self._folder.stop_server()
        self._folder.keeper.kill()


def _make_private(path: Path) -> None:
    """Create a folder that other users and git do not see. One that exists is left as it is."""
    try:
        path.mkdir(mode=0o700, parents=True)
    except FileExistsError:
        return
    (path / ".gitignore").write_text("*\n")


def _cause(log: str) -> str:
    lines = [line for line in log.splitlines() if line and not line.endswith("] Launched")]
    errors = [line for line in lines if "[INF]" not in line]
    tail = [re.sub(r"^\[\d+\] .*?\[[A-Z]{3}\] ", "", line) for line in (errors or lines)[-3:]]
    return "; ".join(tail) or "it logged nothing"
