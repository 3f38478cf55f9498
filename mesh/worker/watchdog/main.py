"""The watchdog's process. `launcher` starts it."""

import asyncio
import logging
import os
import socket
from collections import deque
from collections.abc import Iterator

import orjson

from mesh.worker.watchdog.parent import Parent
from mesh.worker.watchdog.setup import Login
from mesh.worker.watchdog.stand_in import TICK_SECONDS, StandIn
from mesh.worker.watchdog.table import TableReader

_READ_BYTES = 65536
_FILES_PER_READ = 64
_LAST_SECONDS = 5.0
"""How long it tries to hand back the tasks of a dead parent. The server soon does so itself."""


class _Channel:
    """The socket from the parent, which sends a file and a line for each service."""

    def __init__(self) -> None:
        self._socket = socket.socket(fileno=0)
        # The log goes to the same socket, and must not block when a stalled parent leaves it full.
        self._socket.setblocking(False)
        self._files: deque[int] = deque()
        self._unread = b""
        self.is_open = True

    def read(self) -> Iterator[tuple[TableReader, Login]]:
        while self.is_open:
            try:
                data, files, _, _ = socket.recv_fds(self._socket, _READ_BYTES, _FILES_PER_READ)
            except BlockingIOError:
                return
            except ConnectionError:
                data, files = b"", []
            self.is_open = bool(data)
            self._files += files
            *lines, self._unread = (self._unread + data).split(b"\n")
            for line in lines:
                yield TableReader(self._files.popleft()), orjson.loads(line)


async def _watch(parent: Parent) -> None:
    channel = _Channel()
    async with asyncio.timeout(None) as deadline, asyncio.TaskGroup() as stand_ins:
        while True:
            # The socket stays open if the parent has forked a child that outlives it.
            is_orphan = os.getppid() != parent.pid
            for table, login in channel.read():
                stand_ins.create_task(StandIn(parent, table, login).run())
            if is_orphan or not channel.is_open:
                break
            await asyncio.sleep(TICK_SECONDS)
        parent.is_dead = True
        deadline.reschedule(asyncio.get_running_loop().time() + _LAST_SECONDS)


def main(parent_pid: int) -> None:
    logging.basicConfig(format="%(message)s")
    logging.raiseExceptions = False
    asyncio.run(_watch(Parent(parent_pid)))
