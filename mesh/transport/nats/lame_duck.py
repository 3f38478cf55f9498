"""Leaving a server that is about to stop (a lame duck), with no message lost, doubled or reordered.

For a moment both connections have every subscription, so a message in flight arrives by at least
one, and a second copy is dropped. New writes wait until the old server has handled earlier ones.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

from mesh.transport.nats.client import ServerClient
from mesh.transport.nats.wire import Packet, Wire

_DRAIN_SECONDS = 2.0
_OVERLAP_SECONDS = 0.5
"""For the cluster to learn of the new subscriptions, and later for the last copies to arrive."""


class ServerSwitch:
    """Create it after the subscriptions are written to the new wire, and before any other write."""

    def __init__(self, old: ServerClient, new: Wire) -> None:
        self._old, self._new = old, new
        self._lead_of_old: Counter[int] = Counter()
        """How many more times each message has come by the old wire than by the new."""
        old.wire.accepts = partial(self._is_first_copy, 1)
        new.accepts = partial(self._is_first_copy, -1)
        new.pause()

    def _is_first_copy(self, side: int, number: bytes, packet: Packet) -> bool:
        key = hash((number, packet.subject, packet.reply, packet.data, *packet.headers.items()))
        self._lead_of_old[key] += side
        return self._lead_of_old[key] * side > 0

    async def run(
        self, appends: Collection[asyncio.Future[Any]], must_hurry: Callable[[], bool]
    ) -> None:
        """`appends` are those that the old server has yet to confirm."""
        old, wire = self._old, self._old.wire
        try:
            await asyncio.wait([wire.ping(), *appends], timeout=_DRAIN_SECONDS)
            self._new.resume()
            await asyncio.sleep(_OVERLAP_SECONDS)
            for number in wire.receivers:
                wire.unsubscribe(number)
            await asyncio.wait([wire.ping()], timeout=_DRAIN_SECONDS)
            # With `allow_responses`, only the connection that took a call may answer it.
            while wire.unanswered and not old.lost.is_set() and not must_hurry():
                with suppress(TimeoutError):
                    await asyncio.wait_for(old.lost.wait(), _OVERLAP_SECONDS)
            wire.unanswered.clear()
            await asyncio.wait([wire.ping()], timeout=_DRAIN_SECONDS)
            await old.abort()
            await asyncio.sleep(_OVERLAP_SECONDS)
        finally:
            self._new.accepts = None
            await old.abort()
