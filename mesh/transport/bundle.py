"""Many small items in one notice."""

import asyncio
from collections.abc import Callable

from msgspec import Raw

from mesh.limits import PART_BYTES


class Bundle:
    """What is added in one turn of the loop is sent together. No item may pass `PART_BYTES`."""

    def __init__(self, send: Callable[[list[Raw]], None]) -> None:
        self._send, self._loop = send, asyncio.get_running_loop()
        self._items: list[Raw] = []
        self._size = 0

    def add(self, item: bytes) -> None:
        if self._size + len(item) > PART_BYTES:
            self.flush()
        if not self._items:
            self._loop.call_soon(self.flush)
        self._items.append(Raw(item))
        self._size += len(item)

    def flush(self) -> None:
        if items := self._items:
            self._items, self._size = [], 0
            self._send(items)
