"""Pulling from the queue's consumers, each as far as its share has room."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial

from mesh.errors import ServerError
from mesh.router.in_flight import InFlightMessages
from mesh.router.shares import Allowance, Share
from mesh.store.backend import Backend
from mesh.supervisor import Background
from mesh.transport.port import PULL_BYTES, ConsumerSpec, Delivery, Puller

PULL_SECONDS = 5.0
_MESSAGES_PER_PULL = 250
_STARTS_PER_PULL = 100
_START_BYTES = 1024 * 1024
_BACKLOGS_AT_ONCE = 16
"""Graphs may be many, and a pull for a backlog is filled at once."""


class Pulling:
    def __init__(
        self,
        backend: Backend,
        in_flight: InFlightMessages,
        receive: Callable[[Delivery, Share], None],
        background: Background,
    ) -> None:
        self._backend, self._in_flight = backend, in_flight
        self._receive, self._background = receive, background
        self._starts, self._backlogs = Allowance(), asyncio.Semaphore(_BACKLOGS_AT_ONCE)
        self._pullers: dict[str, Puller | None] = {}
        self._graphs: set[str] = set()
        self._is_open = True

    def follow(self, graphs: Iterable[str]) -> None:
        """Begin to pull the starts of these graphs, and all that is not a start."""
        layout = self._backend.layout
        # First pulls go only so many at once, and few apps have starts from outside.
        for spec in sorted(layout.queue_consumers(graphs), key=layout.takes_outside_starts):
            if graph := layout.graph_of_consumer(spec.name):
                self._graphs.add(graph)
            if spec.name not in self._pullers and self._is_open:
                self._pullers[spec.name] = None
                is_start = spec not in (layout.steps, layout.signals)
                share = Share(self._starts if is_start else Allowance(), is_of_starts=is_start)
                self._background.keep("the router", partial(self._pull, spec, share, is_start))

    async def close(self) -> None:
        self._is_open = False
        await asyncio.gather(*(each.close() for each in self._pullers.values() if each))

    async def _pull(self, spec: ConsumerSpec, share: Share, is_start: bool) -> None:
        backend, changed = self._backend, self._in_flight.changed
        outside = backend.layout.outside_starts[:-1] if spec == backend.layout.stray_starts else ""
        has_backlog = True

        def receive(delivery: Delivery) -> None:
            nonlocal has_backlog
            has_backlog = delivery.backlog > 0
            if not self._is_open:
                backend.transport.hand_back(delivery)
            elif outside and delivery.subject.removeprefix(outside) in self._graphs:
                backend.transport.acknowledge_nowait(delivery)
            else:
                self._receive(delivery, share)

        most, size = (
            (_STARTS_PER_PULL, _START_BYTES) if is_start else (_MESSAGES_PER_PULL, PULL_BYTES)
        )
        puller = self._pullers[spec.name] or await backend.transport.puller(
            spec.stream, spec.name, receive, size
        )
        self._pullers[spec.name] = puller
        while self._is_open:
            if share.room <= 0:
                changed.clear()
                await changed.wait()
                continue
            try:
                if is_start and has_backlog:
                    async with self._backlogs:
                        has_backlog = False
                        await puller.pull(max(min(share.room, most), 1), 0)
                else:
                    await puller.pull(min(share.room, most), PULL_SECONDS)
            except ServerError as error:
                has_backlog = True
                repair = partial(backend.transport.create_consumer, spec)
                await backend.retries.again("take from the queue", repair, error, pause=0.25)
