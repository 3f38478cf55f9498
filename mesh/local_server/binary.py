"""Find a nats-server program that is new enough, or fetch one."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from mesh.errors import ServerError
from mesh.local_server.version import MINIMUM_VERSION, Version, require_version, version_in

PROGRAM = "nats-server.exe" if sys.platform == "win32" else "nats-server"
_VERSION_TIMEOUT_SECONDS = 30
_ADVICE = (
    f"Put nats-server {MINIMUM_VERSION} or newer on PATH, name one in MESH_NATS_SERVER, "
    "or set MESH_URL to a running server."
)


def server_binary() -> Path:
    """Return MESH_NATS_SERVER, else a new enough server on PATH, else the one in the cache.

    Blocks while an empty cache is filled. Raises ServerError.
    """
    if named := os.environ.get("MESH_NATS_SERVER"):
        return _named(named)
    cached = platformdirs.user_cache_path("mesh", appauthor=False) / PROGRAM
    on_path = [Path(folder, PROGRAM).absolute() for folder in os.get_exec_path() if folder]
    for candidate in [*on_path, cached]:
        if _is_usable(candidate):
            return candidate
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(cached.with_name("fetch.lock")):
            if not _is_usable(cached):  # Another process may have fetched it while we waited.
                _fetch(cached)
    except OSError as error:
        raise ServerError(f"Cannot fetch nats-server into the cache: {error}\n{_ADVICE}") from error
    return cached


def _named(name: str) -> Path:
    path = Path(shutil.which(name) or name).expanduser().absolute()
    if not path.is_file():
        raise ServerError(f"MESH_NATS_SERVER names {name}, which is no file. Correct or unset it.")
    checked_version(path, f"MESH_NATS_SERVER ({path})")
    return path


def _is_usable(path: Path) -> bool:
    if shutil.which(path) is None:
        return False
    try:
        checked_version(path, str(path))
    except ServerError:
        return False
    return True


def checked_version(path: Path, where: str) -> Version:
    """Ask the program for its version. Raises ServerError if it is too old or does not run."""
    try:
        answer = subprocess.run(
            [path, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_VERSION_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ServerError(f"{where} cannot be run: {error}") from error
    if answer.returncode != 0:
        raise ServerError(f"{where} cannot be run: {answer.stderr.strip() or 'it failed'}")
    require_version(answer.stdout, where)
    return version_in(answer.stdout)


def _fetch(destination: Path) -> None:
    # Imported late: HTTP and archives are needed once, and start-up time counts on every run.
    from mesh.local_server import debian, release

    sources: list[tuple[str, Callable[[Path], Path]]] = [("the NATS release", release.fetch)]
    if debian.is_debian():
        sources.insert(0, ("Debian's package", debian.fetch))
    failures = []
    for name, fetch in sources:
        print(f"mesh: fetching nats-server ({name}) into {destination.parent}", file=sys.stderr)
        # Beside the destination, so that the rename is atomic.
        with tempfile.TemporaryDirectory(prefix="fetch-", dir=destination.parent) as scratch:
            try:
                program = fetch(Path(scratch))
                checked_version(program, "the fetched program")
            except ServerError as error:
                failures.append(f"  {name}: {error}")
            else:
                program.replace(destination)
                return
    raise ServerError("\n".join(["Cannot fetch nats-server.", *failures, _ADVICE]))
