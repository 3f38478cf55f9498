"""A blocking connection that survives a fork: it has a portal for each process."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from mesh.client.app import App
from mesh.errors import Unavailable
from mesh.sync.portal import CLOSED, Portal

Opening = Callable[[], AbstractAsyncContextManager[App]]


class Link:
    """Threads do not survive a fork, so a child connects anew on its first call."""

    def __init__(self, opening: Opening) -> None:
        self._opening = opening
        self._closed = False
        # A child keeps a reference to its parent's portal: freeing it would close shared sockets.
        self._portals = {os.getpid(): Portal(opening)}
        self._locks: dict[int, threading.Lock] = {}

    @property
    def portal(self) -> Portal[App]:
        pid = os.getpid()
        if pid not in self._portals:
            with self._locks.setdefault(pid, threading.Lock()):
                if self._closed:
                    raise Unavailable(CLOSED)
                if pid not in self._portals:
                    self._portals[pid] = Portal(self._opening)
        return self._portals[pid]

    def close(self) -> None:
        was_closed, self._closed = self._closed, True
        if not was_closed and (portal := self._portals.get(os.getpid())):
            portal.close()
