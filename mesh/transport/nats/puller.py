"""Taking messages from a consumer on a real server."""

import asyncio
import math
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import orjson

from mesh.errors import ServerError, Unavailable
from mesh.transport.nats.answers import SECOND
from mesh.transport.nats.connection import REQUEST_SECONDS, Connection, NoService, Unanswered
from mesh.transport.nats.wire import Packet
from mesh.transport.port import Delivery

_EXCEEDED = re.compile(r"Exceeded MaxRequest(Batch|MaxBytes|Expires) of (\S+)")
_OUT_OF_BYTES = "Message Size Exceeds MaxBytes"


class _RequestTooLarge(Exception):
    """The server or the consumer limits what one request may ask for."""


class JetStreamPuller:
    """Raw pull requests feeding a callback: several times as fast as nats-py's `fetch`."""

    def __init__(
        self,
        connection: Connection,
        subject: str,
        receive: Callable[[Delivery], None],
        max_bytes: int,
    ) -> None:
        self._connection, self._subject, self._receive = connection, subject, receive
        self._usual_bytes = max_bytes
        self._inbox = connection.new_inbox()
        self._listener = connection.subscriptions.add(
            f"{self._inbox}.*", self._on_message, is_essential=True
        )
        self._open: asyncio.Future[None] | None = None
        self._remaining = 0
        self._closed = False
        # The most that one request may ask for. The server's refusals lower these.
        self._max_count = self._max_bytes = sys.maxsize
        self._max_seconds = math.inf

    async def pull(self, count: int, wait_seconds: float) -> None:
        await self._connection.subscriptions.confirm(self._listener)
        loop = asyncio.get_running_loop()
        deadline, seconds = loop.time() + wait_seconds, wait_seconds
        while count > 0 and not self._closed:
            batch = min(count, self._max_count)
            with suppress(_RequestTooLarge):
                await self._request(batch, min(seconds, self._max_seconds))
                if self._remaining > 0:
                    return
                count -= batch
            seconds = max(deadline - loop.time(), 0)

    async def _request(self, count: int, seconds: float) -> None:
        wait = {"expires": int(seconds * SECOND)} if seconds else {"no_wait": True}
        size = min(self._connection.batch_bytes(self._usual_bytes), self._max_bytes)
        self._remaining = count
        self._open = self._connection.request(
            self._subject,
            orjson.dumps({"batch": count, "max_bytes": size, **wait}),
            partial(self._read_status, count, seconds),
            seconds=seconds + REQUEST_SECONDS / 2,
            inbox=self._inbox,
        )
        # A pull is lost if the consumer's leader dies. The caller then simply pulls again.
        with suppress(Unanswered):
            await self._open

    def _read_status(
        self, count: int, seconds: float, future: asyncio.Future[Any], message: Packet
    ) -> None:
        headers = message.headers
        status, cause = headers.get("Status"), headers.get("Description", "")
        if status == "503":
            raise NoService("the consumer did not answer: it is gone, or electing a leader")
        if exceeded := _EXCEEDED.fullmatch(cause):
            if exceeded[1] == "Batch":
                self._max_count = int(exceeded[2])
            elif exceeded[1] == "MaxBytes":
                self._max_bytes = int(exceeded[2])
            else:
                self._max_seconds = seconds / 2
            raise _RequestTooLarge
        if cause == _OUT_OF_BYTES and self._remaining == count:
            raise ServerError(f"a message is over the consumer's max_bytes of {self._max_bytes}")
        if status not in ("404", "408") and cause not in (_OUT_OF_BYTES, "Batch Completed"):
            raise Unavailable(f"a pull ended: {cause}")
        future.set_result(None)

    def _on_message(self, message: Packet) -> None:
        if not message.reply:
            self._connection.on_answer(message)
            return
        # $JS.ACK.[domain.account.]stream.consumer.count.sequence.delivery.time.backlog
        tokens = message.reply.split(".")
        count, sequence, _, nanoseconds, backlog = tokens[4:9] if len(tokens) == 9 else tokens[6:11]
        self._remaining -= 1
        if self._remaining <= 0:
            self._finish()
        time_ms = int(nanoseconds) // 1_000_000
        stored = (message.subject, int(sequence), message.data, message.headers, time_ms)
        self._receive(Delivery(*stored, int(count), int(backlog), message.reply))

    def _finish(self) -> None:
        if self._open is not None and not self._open.done():
            self._open.set_result(None)

    async def close(self) -> None:
        self._closed = True
        self._connection.subscriptions.unsubscribe(self._listener)
        with suppress(Unavailable):
            await self._connection.flush()
        self._connection.subscriptions.remove(self._listener)
        self._finish()
