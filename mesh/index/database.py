"""One SQL database, used from a thread of its own so that the event loop never waits for it."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from mesh.errors import DatabaseUnavailable, InvalidOption
from mesh.index.location import Location

Result = TypeVar("Result")

_LOCK_SECONDS = 30
_CLOSE_SECONDS = 2
_SETUP_LOCK = int.from_bytes(b"mesh")
_POSTGRES_DEFAULTS = {"connect_timeout": "5", "tcp_user_timeout": "30000", "keepalives_idle": "30"}
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _read_url(location: Location) -> URL:
    if location.url is None:
        return URL.create("sqlite", database=str(location.file or ":memory:"))
    url = None
    with suppress(ArgumentError, ValueError):
        url = make_url(location.url)
    if url is not None and url.drivername == "sqlite" and not (url.host or url.username):
        return url
    # With an unescaped @, part of the password would be taken for the host, and shown in errors.
    if (
        url is None
        or url.drivername not in ("postgres", "postgresql", "postgresql+psycopg")
        or location.url.count("@") > 1
    ):
        raise InvalidOption(
            f"the URL of {location.label} must look like postgresql://user:password@host/database "
            "or sqlite:///path, with any password in it percent-encoded"
        )
    if find_spec("psycopg") is None:
        raise InvalidOption(
            f"{location.label} needs the PostgreSQL driver: in mesh's folder, "
            "pip install '.[postgres]'"
        )
    return url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})


class Database:
    def __init__(self, location: Location, set_up: Callable[[Connection], None]) -> None:
        self._location, self._url, self._set_up = location, _read_url(location), set_up
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="mesh-sql")
        self._engine: Engine | None = None
        self._inode: int | None = None

    async def run(self, work: Callable[[Connection], Result]) -> Result:
        """In one transaction. `work` must be safe to repeat."""
        return await asyncio.wrap_future(self._thread.submit(self._run, work))

    async def close(self) -> None:
        closing = asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown(wait=False)
        await asyncio.wait([closing], timeout=_CLOSE_SECONDS)

    def _run(self, work: Callable[[Connection], Result]) -> Result:
        # A second try recovers from a lost connection, dropped tables or a damaged file.
        damaged = False
        for _ in range(2):
            try:
                with self._connect(damaged).begin() as connection:
                    return work(connection)
            except (DBAPIError, OSError) as error:
                cause = error.orig if isinstance(error, DBAPIError) else error
                damaged = getattr(cause, "sqlite_errorcode", 0) & 0xFF in _DAMAGED
                self._disconnect()
        reason = str(cause).strip()
        for secret in (self._url.password, *self._url.normalized_query.get("password", ())):
            reason = reason.replace(secret, "***") if secret else reason
        raise DatabaseUnavailable(f"cannot use {self._location.label}: {reason.splitlines()[0]}")

    def _connect(self, damaged: bool) -> Engine:
        file = self._location.file
        if file is not None and _inode(file) != self._inode:
            self._disconnect()
        if self._engine is not None:
            return self._engine
        if file is None:
            return self._open()
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(f"{file}.lock", timeout=_LOCK_SECONDS):
            # If the inode has changed, another process has replaced the damaged file already.
            if not file.exists() or (damaged and _inode(file) == self._inode):
                for suffix in ("", "-wal", "-shm"):
                    Path(f"{file}{suffix}").unlink(missing_ok=True)
                file.touch(mode=0o600)
            self._inode = _inode(file)
            return self._open()

    def _open(self) -> Engine:
        is_sqlite = self._url.drivername == "sqlite"
        # A prepared statement would keep the plan that suited the tables while they were small.
        options: dict[str, Any] = (
            {"timeout": _LOCK_SECONDS} if is_sqlite else {"prepare_threshold": None}
        )
        self._engine = create_engine(self._url, connect_args=options, hide_parameters=True)
        with self._engine.begin() as connection:
            if self._location.file is not None:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").all()
                connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
                connection.exec_driver_sql("PRAGMA cache_size = -32000")
            connection.exec_driver_sql(
                "BEGIN IMMEDIATE" if is_sqlite else f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})"
            )
            self._set_up(connection)
        return self._engine

    def _disconnect(self) -> None:
        engine, self._engine = self._engine, None
        if engine is not None:
            engine.dispose()


def _inode(file: Path) -> int | None:
    try:
        return file.stat().st_ino
    except FileNotFoundError:
        return None
