"""Taking messages from a consumer on a real server."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from mesh.errors import Unavailable
from mesh.transport.answers import SECOND
from mesh.transport.connection import REQUEST_SECONDS, Connection, NoService, Unanswered
from mesh.transport.port import Delivery
from mesh.transport.wire import Packet

_PULL_BYTES = 16 * 1024 * 1024
"""The server drops a client that falls 64 MB behind."""


class JetStreamPuller:
    """Raw pull requests feeding a callback: several times as fast as nats-py's `fetch`."""

    def __init__(
        self, connection: Connection, subject: str, receive: Callable[[Delivery], None]
    ) -> None:
        self._connection, self._subject, self._receive = connection, subject, receive
        self._inbox = connection.new_inbox()
        self._listener = connection.listen(f"{self._inbox}.*", self._on_message)
        self._open: asyncio.Future[None] | None = None
        self._wanted = 0
        self._closed = False

    async def pull(self, count: int, wait_seconds: float) -> None:
        if self._closed:
            return
        wait = {"expires": int(wait_seconds * SECOND)} if wait_seconds else {"no_wait": True}
        size = max(_PULL_BYTES, 2 * self._connection.max_payload)
        self._wanted = count
        self._open = self._connection.request(
            self._subject,
            orjson.dumps({"batch": count, "max_bytes": size, **wait}),
            self._read_status,
            seconds=wait_seconds + REQUEST_SECONDS / 2,
            inbox=self._inbox,
        )
        # A pull that a dead leader took with it is simply made again.
        with suppress(Unanswered):
            await self._open

    def _read_status(self, future: asyncio.Future[Any], message: Packet) -> None:
        headers = message.headers
        status, cause = headers.get("Status"), headers.get("Description", "")
        if status == "503":
            raise NoService("the consumer did not answer: it is gone, or electing a leader")
        if status not in ("404", "408") and "MaxBytes" not in cause and "Completed" not in cause:
            raise Unavailable(f"a pull ended: {cause}")
        future.set_result(None)

    def _on_message(self, message: Packet) -> None:
        if not message.reply:
            self._connection.on_answer(message)
            return
        # $JS.ACK.[domain.account.]stream.consumer.count.sequence.delivery.time.backlog
        tokens = message.reply.split(".")
        count, sequence, _, nanoseconds, backlog = tokens[4:9] if len(tokens) == 9 else tokens[6:11]
        self._wanted -= 1
        if self._wanted <= 0:
            self._finish()
        self._receive(
            Delivery(
                message.subject,
                int(sequence),
                message.data,
                message.headers,
                int(nanoseconds) // 1_000_000,
                int(count),
                int(backlog),
                message.reply,
            )
        )

    def _finish(self) -> None:
        if self._open is not None and not self._open.done():
            self._open.set_result(None)

    async def close(self) -> None:
        self._closed = True
        with suppress(Unavailable):
            await self._connection.drain(self._listener)
        self._connection.stop_listening(self._listener)
        self._finish()
