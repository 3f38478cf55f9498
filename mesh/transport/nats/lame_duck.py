"""Moving from a server in lame duck mode to another, with no message lost, repeated or reordered.

For a moment both connections have every subscription, so answers and deliveries that are on their
way arrive by at least one. New writes wait until the old server has dealt with the earlier ones.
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
    """Make it once the new connection's subscriptions are written, and before anything else is."""

    def __init__(self, old: ServerClient, new: Wire) -> None:
        self._old, self._new = old, new
        self._surplus: Counter[int] = Counter()
        """How many more times each message has come by the old wire than by the new."""
        old.wire.admits, new.admits = partial(self._is_first, 1), partial(self._is_first, -1)
        new.hold()

    def _is_first(self, side: int, subscription: bytes, packet: Packet) -> bool:
        key = hash(
            (subscription, packet.subject, packet.reply, packet.data, *packet.headers.items())
        )
        self._surplus[key] += side
        return self._surplus[key] * side > 0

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
            self._new.admits = None
            await old.abort()
