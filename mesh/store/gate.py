"""The gate: what runs in this process, and whose turn it is among the suspects (see `poison`).

Handlers pass it, and so do a router's suspect messages, since they all die together. While there
is no suspect, it only keeps a list. Suspects with a limit go through in groups, and hold up nobody
but each other. For a group of one, the gate is closed to all else.
"""

import asyncio
from bisect import insort
from collections.abc import Callable
from typing import Protocol

_GATHER_SECONDS = 0.25
"""What a dead process held comes back together, and should line up before the first goes in."""
_PARDON_SECONDS = 3.0


class Watched(Protocol):
    """A suspect, as the gate knows it."""

    limit: int
    rank: tuple[int, ...]
    is_pardoned: bool
    wake: asyncio.Event

    def pardon(self) -> None: ...

    def note_company(self, count: int) -> asyncio.Task[None] | None:
        """So many run now. Gives the write that takes back its record of being alone, if any."""


class Gate:
    def __init__(self) -> None:
        self.inside: dict[Entry, None] = {}
        self.suspects: dict[Watched, None] = {}
        self.is_closed = False
        self.on_open: list[Callable[[], None]] = []
        self._line: list[Watched] = []
        self._group: dict[Watched, None] = {}
        self._opened, self._emptied = asyncio.Event(), asyncio.Event()
        self._corrections: dict[asyncio.Task[None], None] = {}
        self._told = 0
        """Every suspect that has begun knows of at least so many that run."""
        self._pardon_ends = 0.0

    def add(self, suspect: Watched) -> None:
        self.suspects[suspect] = None
        if asyncio.get_running_loop().time() < self._pardon_ends:
            suspect.pardon()

    def pardon_all(self) -> None:
        """A poison message has been found, which most likely explains the others' crashes."""
        self._pardon_ends = asyncio.get_running_loop().time() + _PARDON_SECONDS
        for suspect in self.suspects:
            suspect.pardon()

    def note_entry(self) -> None:
        # One that was alone may be outside, waiting, so the count need not have risen.
        if (count := max(len(self.inside), 2)) > self._told:
            self._told = count
            for suspect in self.suspects:
                if (write := suspect.note_company(count)) and write not in self._corrections:
                    self._corrections[write] = None
                    write.add_done_callback(self._corrections.pop)

    def note_start(self, company: int) -> None:
        """A suspect has entered, and counts so many as running, itself included."""
        self._told = min(self._told, company)

    def note_exit(self) -> None:
        if not self.inside:
            self._emptied.set()

    async def until_open(self) -> None:
        while self.is_closed:
            self._opened.clear()
            await self._opened.wait()

    async def until_empty(self) -> None:
        while self.inside:
            self._emptied.clear()
            await self._emptied.wait()

    async def until_corrected(self) -> None:
        """Until no record says of another that it runs alone."""
        if self._corrections:
            await asyncio.wait(self._corrections)

    async def join_group(self, suspect: Watched) -> None:
        """Wait for its turn, or for its pardon, with which it needs none."""
        insort(self._line, suspect, key=lambda each: each.rank)
        try:
            await asyncio.sleep(_GATHER_SECONDS)
            while not suspect.is_pardoned:
                if self._line[0] is suspect and self._has_room_for(suspect):
                    self._group[suspect] = None
                    self.is_closed = suspect.limit == 1
                    return
                suspect.wake.clear()
                await suspect.wake.wait()
        finally:
            self._line.remove(suspect)
            self._wake_first()

    def leave_group(self, suspect: Watched) -> None:
        if suspect not in self._group:
            return
        del self._group[suspect]
        self._wake_first()
        if self.is_closed:
            self.is_closed = False
            self._opened.set()
            for callback in self.on_open:
                asyncio.get_running_loop().call_soon(callback)

    def _has_room_for(self, suspect: Watched) -> bool:
        return all(len(self._group) < each.limit for each in (suspect, *self._group))

    def _wake_first(self) -> None:
        if self._line:
            self._line[0].wake.set()


class Entry:
    """One handler's way through the gate. It is outside while it waits for a job or a call."""

    __slots__ = ("gate",)

    def __init__(self, gate: Gate) -> None:
        self.gate = gate

    def try_enter(self) -> bool:
        """The quick way, while there are no suspects."""
        if is_free := not self.gate.suspects:
            self.gate.inside[self] = None
        return is_free

    async def enter(self) -> None:
        if self not in self.gate.inside:
            await self.gate.until_open()
            self.enter_now()
            await self.gate.until_corrected()

    def enter_now(self) -> None:
        """For a handler that cannot wait, even if the gate is closed."""
        gate = self.gate
        if self not in gate.inside:
            gate.inside[self] = None
            if gate.suspects:
                gate.note_entry()

    def leave(self) -> None:
        gate = self.gate
        gate.inside.pop(self, None)
        if gate.is_closed:
            gate.note_exit()
