"""An event loop in a greenlet, unseen by the other greenlets of its thread.

asyncio keeps the running loop for each thread, and under gevent all greenlets share one. They would
take themselves for async code, in which Django refuses to run a query. So the running loop is put
away whenever its greenlet is switched out.
"""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import greenlet  # type: ignore[import-untyped]


class _Switcher:
    """Greenlet's trace function for one thread. It calls the one that was there before."""

    def __init__(self) -> None:
        self.loops: dict[greenlet.greenlet, asyncio.AbstractEventLoop | None] = {}
        self._others_loop = asyncio._get_running_loop()
        self._previous = greenlet.settrace(self)

    def __call__(self, event: str, pair: tuple[greenlet.greenlet, greenlet.greenlet], /) -> None:
        origin, target = pair
        if origin in self.loops:
            self.loops[origin] = asyncio._get_running_loop()
            asyncio._set_running_loop(self.loops.get(target, self._others_loop))
        elif target in self.loops:
            self._others_loop = asyncio._get_running_loop()
            asyncio._set_running_loop(self.loops[target])
        if self._previous is not None:
            self._previous(event, pair)

    @contextmanager
    def adding(self, owner: greenlet.greenlet) -> Iterator[None]:
        self._others_loop, self.loops[owner] = asyncio._get_running_loop(), None
        asyncio._set_running_loop(None)
        try:
            yield
        finally:
            del self.loops[owner]
            asyncio._set_running_loop(self._others_loop)


def own_event_loop() -> AbstractContextManager[None]:
    """Within this context, the current greenlet has a running loop of its own."""
    present = greenlet.gettrace()
    switcher = present if isinstance(present, _Switcher) else _Switcher()
    return switcher.adding(greenlet.getcurrent())
