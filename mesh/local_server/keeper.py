"""The keeper: a detached watchdog process for the local server.

It stops the server when the last member (a process that uses it) was killed, and restarts it if it
dies while it has members. The keeper has no state, so a member can replace it at any time.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from .folder import Folder

_WATCH_SECONDS = 0.1
_RESTART_PAUSE_SECONDS = 0.5

# Loads this folder as a package of its own, since importing `mesh` would load all its libraries.
_BOOTSTRAP = (
    "import sys, types; "
    "sys.modules['mesh_local'] = package = types.ModuleType('mesh_local'); "
    "package.__path__ = sys.argv[1:]; "
    "from mesh_local.keeper import main; main()"
)


def command() -> list[str]:
    """The command that starts a keeper for its working directory."""
    return [sys.executable, "-P", "-c", _BOOTSTRAP, str(Path(__file__).absolute().parent)]


def main() -> None:
    # Ignored, so that a SIGTERM to every Python process does not leave the server running.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    folder = Folder(Path.cwd())
    server_pid = None
    while _is_ours(folder):
        with folder.gate(timeout_seconds=-1):
            if not folder.server.log.exists():
                break
            if not folder.has_members():
                folder.stop_server()
                return
            died = not folder.server.is_running()
            if died:
                _restart(folder)
            if (pid := folder.server.pid()) != server_pid:
                server_pid = pid
                _log(f"Watching server {pid}")
        time.sleep(_RESTART_PAUSE_SECONDS if died else _WATCH_SECONDS)
    # The folder was deleted, and the server's lock with it, so use the last process id seen.
    if server_pid is not None:
        with suppress(ProcessLookupError):
            os.kill(server_pid, signal.SIGTERM)


def _is_ours(folder: Folder) -> bool:
    """Whether the folder's keeper.log is still the file that this process writes."""
    try:
        return os.path.samestat(folder.keeper.log.stat(), os.fstat(sys.stderr.fileno()))
    except FileNotFoundError:
        return False


def _restart(folder: Folder) -> None:
    _log("The server died; starting it again")
    try:
        folder.start_server()
    except OSError as error:
        _log(f"Cannot start the server: {error}")


def _log(message: str) -> None:
    print(f"[{os.getpid()}] {time.strftime('%Y/%m/%d %H:%M:%S')} {message}", file=sys.stderr)
