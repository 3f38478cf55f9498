"""The task table: shared memory that a service writes, and its watchdog reads.

Writing takes no system call and no lock. The memory is an array of floats, each of which is written
in one piece. After the table's header come rows, each a header and a JSON body. A row keeps its
place and size for good, and is used again for a body that fits. Its serial is 0 while it is free or
being filled, so a reader trusts what it has read if the serial is the same before and after.

Times are those of `time.monotonic`, which all processes of a machine share.
"""

import mmap
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mesh.core.format.codec import encode

BEAT_SECONDS = 0.25
STALL_SECONDS = 0.75
"""A process has stalled if its last heartbeat is older."""

# The states of a row. The first four are those of a task.
HELD, RUNNING, ENDED, ANSWERED, SETUP, SNAPSHOT = map(float, range(6))

_BEAT, _IS_CLOSED, _LAST_SERIAL, _END, _FIRST_ROW = range(5)
_SIZE, _SERIAL, _STATE, _EXPIRES, _DUE, _LENGTH, _BODY = range(7)
_WORD_BYTES = 8
_FIRST_BYTES = 256 * 1024


def _anonymous_file() -> int:
    try:
        return os.memfd_create("mesh-tasks")
    except (AttributeError, OSError):
        with tempfile.TemporaryFile() as file:
            return os.dup(file.fileno())


class TaskTable:
    """A row is known by the index of its first word. Only `mark` may be called on any thread."""

    def __init__(self) -> None:
        self.file = _anonymous_file()
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        """By size in words, which is a power of two."""
        self._serial, self._end = 0.0, _FIRST_ROW
        self._map(_FIRST_BYTES)
        self.beat()

    def _map(self, size: int) -> None:
        """A thread may still write through the earlier mapping, which has the same pages."""
        os.ftruncate(self.file, size)
        self._bytes = mmap.mmap(self.file, size)
        self._words = memoryview(self._bytes).cast("d")

    def beat(self) -> None:
        self._words[_BEAT] = time.monotonic()

    def close(self) -> None:
        self._words[_IS_CLOSED] = 1
        os.close(self.file)

    def add(self, value: object, state: float, expires: float = 0) -> int:
        body = encode(value)
        length = len(body)
        size = 1 << (length // _WORD_BYTES + _BODY).bit_length()
        row = free.pop() if (free := self._free[size]) else self._new_row(size)
        words, start = self._words, (row + _BODY) * _WORD_BYTES
        self._bytes[start : start + length] = body
        words[row + _LENGTH] = length
        words[row + _STATE] = state
        words[row + _EXPIRES] = expires
        words[row + _SERIAL] = words[_LAST_SERIAL] = self._serial = self._serial + 1
        return row

    def _new_row(self, size: int) -> int:
        row, end = self._end, self._end + size
        if end > len(self._words):
            self._map(2 * end * _WORD_BYTES)
        self._words[row + _SIZE] = size
        self._words[_END] = self._end = end
        return row

    def mark(self, row: int, state: float, due: float) -> None:
        words = self._words
        words[row + _DUE] = due
        words[row + _STATE] = state

    def set_expiry(self, row: int, expires: float) -> None:
        self._words[row + _EXPIRES] = expires

    def remove(self, row: int) -> None:
        words = self._words
        words[row + _SERIAL] = 0.0
        self._free[int(words[row + _SIZE])].append(row)


class TableRow(NamedTuple):
    serial: float
    state: float
    expires: float
    """Of a task that has not started: until when it is surely this process's."""
    due: float
    """Of a running task: when its timeout is over."""
    body: bytes


class TableReader:
    def __init__(self, file: int) -> None:
        self._file = file
        self._map()

    def _map(self) -> None:
        self._bytes = mmap.mmap(self._file, 0, access=mmap.ACCESS_READ)
        self._words = memoryview(self._bytes).cast("d")

    def close(self) -> None:
        os.close(self._file)

    @property
    def beat(self) -> float:
        return self._words[_BEAT]

    @property
    def is_closed(self) -> bool:
        return bool(self._words[_IS_CLOSED])

    @property
    def last_serial(self) -> float:
        return self._words[_LAST_SERIAL]

    def rows(self, *states: float) -> Iterator[TableRow]:
        row, end = _FIRST_ROW, int(self._words[_END])
        if end > len(self._words):
            self._map()
        words = self._words
        while row < end:
            if (serial := words[row + _SERIAL]) and (state := words[row + _STATE]) in states:
                start = (row + _BODY) * _WORD_BYTES
                body = self._bytes[start : start + int(words[row + _LENGTH])]
                found = TableRow(serial, state, words[row + _EXPIRES], words[row + _DUE], body)
                if words[row + _SERIAL] == serial:
                    yield found
            row += int(words[row + _SIZE])
