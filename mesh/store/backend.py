"""One app on one connection: what its client, router and workers share."""

from collections.abc import Awaitable

import orjson

from mesh.core.format.codec import encode, encode_message
from mesh.core.format.messages import Message, Reply
from mesh.core.format.values import Signal
from mesh.core.turn import SHORT_WAIT_MS
from mesh.store.catalog import Catalog
from mesh.store.retries import Retries
from mesh.transport import parts
from mesh.transport.layout import Layout
from mesh.transport.port import Transport

GUID = "Mesh-Guid"
"""Lets a receiver recognise a signal or pending reply whose sending was retried."""
JOB_ID = "Mesh-Job-Id"
SIGNAL_ID = "Mesh-Signal-Id"
STATUS = "Mesh-Status"
CODE = "Mesh-Code"
RESUMED = "Mesh-Resumed"
"""On a task that may have been started before, through the shortcut."""


class Backend:
    def __init__(
        self, transport: Transport, app: str, replicas: int | None = None, shards: int | None = None
    ) -> None:
        self.transport = transport
        self.layout = Layout(app)
        self.catalog = Catalog(transport, self.layout, replicas, shards)
        self.retries = Retries(transport.now_ms)
        self.gather_seconds = 0.1
        """How long a router gathers ended jobs, to plan their expiry in one write."""
        self.short_wait_ms = SHORT_WAIT_MS
        """Timers up to this long are held in the process."""
        self.detaches_slow_tasks = True
        """Not under a virtual clock, which would jump ahead once no message is in flight."""
        self.waiters = 0
        """Callers waiting for a result. A virtual clock runs ahead only while there are any."""

    def send(self, message: Message) -> Awaitable[int]:
        """Queue a message for a state machine."""
        layout = self.layout
        raw = encode_message(message)
        return parts.send(self.transport, layout.step, raw, layout.values(message.to))

    def send_signal(self, signal: Signal) -> Awaitable[int]:
        headers = {GUID: signal.guid, STATUS: signal.status, CODE: str(signal.code), **signal.trace}
        if signal.id:
            headers[SIGNAL_ID] = signal.id
        subject, raw = self.layout.signal(signal.topic), orjson.dumps(signal.data)
        return parts.send(self.transport, subject, raw, self.layout.values("signal="), headers)

    def send_reply(self, reply: Reply) -> Awaitable[int]:
        layout, headers = self.layout, {GUID: reply.id} if reply.id else None
        return parts.send(
            self.transport, layout.reply, encode(reply), layout.values(reply.to), headers
        )
