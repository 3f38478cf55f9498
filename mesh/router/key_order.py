"""Jobs with one concurrency key ask for it in the order of their starts.

Their first records are written side by side, and may be stored in any order. Only the requests wait
for each other, and only until the one before is on its way.
"""

from collections import OrderedDict
from collections.abc import Callable

from mesh.router.in_flight import InFlight


class KeyOrder:
    def __init__(self) -> None:
        self._lines: dict[str, OrderedDict[InFlight, Callable[[], None] | None]] = {}
        """By semaphore: the starts that have not asked yet, with the request if it is ready."""

    def add(self, semaphore: str, start: InFlight) -> None:
        line = self._lines.setdefault(semaphore, OrderedDict())
        # A start that comes again is not held up by later ones.
        if not line or next(reversed(line)).sequence < start.sequence:
            line[start] = None
            start.on_end = lambda: self._leave(semaphore, start)

    def in_turn(self, semaphore: str, source: InFlight, ask: Callable[[], None]) -> None:
        line = self._lines.get(semaphore)
        if line is None or line.get(source, ask) is not None:
            ask()
        else:
            line[source] = ask
            self._go_on(semaphore)

    def _leave(self, semaphore: str, start: InFlight) -> None:
        """It was a repeat, has failed, or was handed back."""
        if (line := self._lines.get(semaphore)) and start in line and line[start] is None:
            del line[start]
            self._go_on(semaphore)

    def _go_on(self, semaphore: str) -> None:
        line = self._lines[semaphore]
        while line and (ask := next(iter(line.values()))) is not None:
            line.popitem(last=False)
            ask()
        if not line and self._lines.get(semaphore) is line:
            del self._lines[semaphore]
