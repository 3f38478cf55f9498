"""Sending an atomic batch. Only its last message is answered, and that one commits it."""

import asyncio
import secrets
from collections.abc import Sequence
from typing import Any

import orjson

from mesh.errors import PermissionDenied, ServerError, Unavailable
from mesh.transport.nats import answers
from mesh.transport.nats.connection import Connection
from mesh.transport.nats.wire import LineTooLong, Packet, header_lines
from mesh.transport.port import Append, BatchRefused, BatchTooLarge, NoBatches, StoreFull

EXPECT = "Nats-Expected-Last-Subject-Sequence"
_COMMIT = {"Nats-Batch-Commit": "1", "Nats-Required-Api-Level": "5"}
"""Level 5 is that of 2.15. Earlier servers sync each message of a batch, and some mishandle
expected sequences and schedules in one."""
_REFUSALS: dict[int, type[BatchRefused]] = {
    10174: NoBatches,  # The stream does not allow them.
    10185: NoBatches,  # The server's level is too low.
    10199: BatchTooLarge,
    10111: BatchRefused,  # It sets one timer twice.
    10158: BatchRefused,  # A message with one of its ids is being stored.
    10210: BatchRefused,  # Too many batches are open.
}


def send_batch(connection: Connection, batch: Sequence[Append]) -> asyncio.Future[int]:
    identity, stored = secrets.token_urlsafe(9), asyncio.get_running_loop().create_future()
    start = f"Nats-Batch-Id: {identity}\r\nNats-Batch-Sequence: "
    try:
        wire = connection.wire_for(max(len(each.data) for each in batch), batch[0].subject)
        for number, each in enumerate(batch[:-1], 1):
            lines = f"{start}{number}\r\n"
            if each.expect is not None:
                lines += f"{EXPECT}: {each.expect}\r\n"
            if each.headers:
                lines += header_lines(each.headers)
            wire.publish_lines(each.subject, "", each.data, lines)
    except ServerError as error:
        stored.set_exception(BatchRefused(str(error)))
        return stored
    last = batch[-1]
    headers = {"Nats-Batch-Id": identity, "Nats-Batch-Sequence": str(len(batch))} | _COMMIT
    headers |= (last.headers or {}) | ({} if last.expect is None else {EXPECT: str(last.expect)})

    def read(answer: asyncio.Future[int], message: Packet) -> None:
        _read(answer, message)
        # Not in a callback, which would wait for a turn of the loop, and the next batch with it.
        if not stored.cancelled():
            stored.set_result(answer.result())

    def on_end(answer: asyncio.Future[int]) -> None:
        if (error := answer.exception()) is None or stored.cancelled():
            return
        if isinstance(error, StoreFull):
            # It may have filled up halfway through.
            stored.set_exception(Unavailable(str(error)))
        elif isinstance(error, PermissionDenied | LineTooLong | answers.Refused):
            stored.set_exception(BatchRefused(str(error)))
        else:
            stored.set_exception(error)

    answer = connection.request(last.subject, last.data, read, headers, is_append=True)
    answer.add_done_callback(on_end)
    wire.flush()
    return stored


def _read(future: asyncio.Future[Any], message: Packet) -> None:
    if b'"error"' in message.data:
        error = orjson.loads(message.data).get("error", {})
        if refusal := _REFUSALS.get(error.get("err_code")):
            raise refusal(error.get("description"))
    answers.read_sequence(future, message)
