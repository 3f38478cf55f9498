"""From a delivery on the queue to the inputs of state machines, or to the dead letters."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

from mesh.core.job.admission import admit
from mesh.core.job.commands import COMMANDS, abort_for
from mesh.core.keys import digest, kind_of_key
from mesh.core.turn import Message
from mesh.errors import InvalidData, MeshError, NewerFormat, UnknownTopic
from mesh.jsondata import decode_object
from mesh.names import is_topic
from mesh.router.actors import Input
from mesh.router.committer import Committer
from mesh.router.expiry import Expiry
from mesh.router.in_flight import SETBACK_SECONDS, Carrier, Carriers
from mesh.router.signal_order import SignalLines
from mesh.store.backend import JOB_ID, Backend
from mesh.store.incoming import read_internal, read_reply, refusal_of_reply, reject
from mesh.store.poison import CONDEMNED, SUSPECT_FROM_DELIVERY, Strikes
from mesh.store.reservations import claim, waiting_start
from mesh.supervisor import Background
from mesh.telemetry import spans
from mesh.transport import parts
from mesh.transport.port import Delivery, Stored

logger = logging.getLogger("mesh")

_TRIAL_SECONDS = 60


class Intake:
    def __init__(
        self,
        backend: Backend,
        carriers: Carriers,
        committer: Committer,
        expiry: Expiry,
        background: Background,
    ) -> None:
        self._backend, self._carriers, self._committer = backend, carriers, committer
        self._expiry, self._background = expiry, background
        self._signals = SignalLines(backend, carriers, committer, background)
        self._strikes = Strikes(backend, backend.layout.queue)
        self._lanes: dict[str, Carrier] = {}
        self._prefix = len(backend.layout.root) + 1

    def receive(self, delivery: Delivery) -> None:
        carrier = self._carriers.take(delivery)
        if carrier is None:
            return
        kind, _, topic = delivery.subject[self._prefix :].partition(".")
        if delivery.count >= SUSPECT_FROM_DELIVERY:
            self._background.spawn(self._try_suspect(carrier, delivery, kind, topic))
        elif self._submit_at_once(carrier, delivery, kind):
            self._carriers.let_go(carrier)
        else:
            self._background.spawn(self._handle(carrier, delivery, kind, topic))

    def _submit_at_once(self, carrier: Carrier, delivery: Delivery, kind: str) -> bool:
        """Most messages need no reading from the server before they are applied."""
        if kind in ("start", "signal") or parts.PARTS in delivery.headers:
            return False
        try:
            message = _read(kind, delivery, delivery.data)
        except MeshError:
            return False
        type = message["type"]
        if type in COMMANDS or type == "expire" or _has_lane(message) or _follows(message):
            return False
        self._submit(message, carrier, len(delivery.data))
        return True

    def _submit(self, message: Message, carrier: Carrier, weight: int = 0) -> None:
        if message["type"] == "start" and "trace" not in message and spans.is_tracing():
            message["trace"] = spans.sent(message["topic"], {"mesh.job.id": message["id"]}, {})
        self._committer.submit(message["to"], Input(message, carrier, weight=weight))

    async def _try_suspect(
        self, carrier: Carrier, delivery: Delivery, kind: str, topic: str
    ) -> None:
        async def step_back() -> None:
            if kind == "signal" and is_topic(topic):
                await _for_a_while(self._signals.wait_until_first(topic, delivery))

        async with self._strikes.trial(delivery.sequence, step_back) as may_run:
            await self._handle(carrier, delivery, kind if may_run else "condemned " + kind, topic)
            await _for_a_while(carrier.wait())

    async def _handle(self, carrier: Carrier, delivery: Delivery, kind: str, topic: str) -> None:
        try:
            route = partial(self._route, carrier, delivery, kind, topic)
            await self._backend.retries.forever("route a message", route)
        except Exception as error:
            unforeseen = not isinstance(error, NewerFormat)
            logger.error(
                "a message on %s must wait: %s", delivery.subject, error, exc_info=unforeseen
            )
            self._carriers.hand_back(carrier, SETBACK_SECONDS)
        self._carriers.let_go(carrier)

    async def _route(self, carrier: Carrier, delivery: Delivery, kind: str, topic: str) -> None:
        backend, raw = self._backend, b""
        try:
            if kind.endswith(("start", "signal")) and not is_topic(topic):
                raise UnknownTopic("the subject does not end in a valid topic")
            if kind == "signal":
                self._signals.add(topic, carrier)
                return
            raw = await parts.body(backend.transport, backend.layout, delivery)
            if kind.startswith("condemned"):
                await self._condemn(carrier, delivery, kind.split()[1], raw)
            elif kind == "start":
                await self._start_from_outside(carrier, delivery, topic, raw)
            else:
                await self._apply(carrier, _read(kind, delivery, raw), len(raw))
        except (InvalidData, UnknownTopic) as error:
            await reject(backend, delivery, str(error))
            if kind == "reply" and (refusal := refusal_of_reply(raw, str(error))):
                self._submit(refusal, carrier)

    async def _apply(self, carrier: Carrier, message: Message, weight: int) -> None:
        if message["type"] == "expire":
            await self._expiry.purge(message)
            return
        if message["type"] in COMMANDS:
            # A command may overtake the start of its job.
            if waiting := await waiting_start(self._backend, message["to"]):
                self._submit(waiting[0], self._borrowed(waiting[1]))
        elif _follows(message):
            await self._apply_earlier_reports(message)
        elif _has_lane(message):
            await self._start_in_order(carrier, message, weight)
            return
        self._submit(message, carrier, weight)

    def _borrowed(self, sequence: int) -> Carrier:
        return Carrier(sequence, None, self._backend.transport.now_ms())

    async def _apply_earlier_reports(self, reply: Message) -> None:
        """Another router may hold a pending reply that must not come after this one."""
        transport, layout = self._backend.transport, self._backend.layout
        earlier: list[tuple[Message, int]] = []
        below = 2**63
        with suppress(InvalidData):
            while 0 < (sequence := _follows(reply)) < below:
                stored = await transport.get(layout.queue, below := sequence)
                if stored is None or stored.subject != layout.reply:
                    break
                reply = read_reply(stored, await parts.body(transport, layout, stored))
                earlier.append((reply, sequence))
        for message, sequence in reversed(earlier):
            self._submit(message, self._borrowed(sequence))

    async def _start_in_order(self, carrier: Carrier, start: Message, weight: int) -> None:
        """Jobs with one concurrency key ask for it in the order of their starts."""
        lane = start["lane"]["to"]
        ahead, self._lanes[lane] = self._lanes.get(lane), carrier

        async def forget() -> None:
            await carrier.wait()
            if self._lanes.get(lane) is carrier:
                del self._lanes[lane]

        self._background.spawn(forget())
        if ahead is not None and ahead.sequence < carrier.sequence:
            await ahead.wait()
        self._submit(start, carrier, weight)

    async def _start_from_outside(
        self, carrier: Carrier, delivery: Delivery, topic: str, raw: bytes
    ) -> None:
        catalog = self._backend.catalog
        data = decode_object(raw, "the start data")
        if topic not in (await catalog.active()).graphs:
            await catalog.refresh()
        life = digest(delivery.sequence, delivery.time_ms)
        job_id = delivery.headers.get(JOB_ID)
        start = admit(await catalog.active(), topic, data, life, delivery.time_ms, job_id)
        start["origin"] = delivery.sequence
        caller = spans.outside_trace(delivery.headers)
        if trace := spans.sent(topic, {"mesh.job.id": start["id"]}, caller):
            start["trace"] = trace
        if await self._carriers.prove(carrier) and not await claim(self._backend, start):
            raise InvalidData(f"Duplicate job: {start['id']}")

    async def _condemn(self, carrier: Carrier, delivery: Delivery, kind: str, raw: bytes) -> None:
        message: Message = {}
        # A newer format raises here, before anything is touched.
        with suppress(InvalidData):
            message = _read(kind, delivery, raw) if kind in ("reply", "slot", "step") else {}
        await reject(self._backend, delivery, CONDEMNED)
        if message and message["type"] != "expire":
            # Even with nothing to apply, what the message may have caused must still be sent.
            is_job = kind_of_key(message["to"]) == "job"
            abort = abort_for(message, carrier.sequence, CONDEMNED) if is_job else None
            self._committer.submit(message["to"], Input(abort, carrier))


async def _for_a_while(wait: Awaitable[None]) -> None:
    """Not for ever: what a suspect waits for may in turn be waiting for the suspect."""
    with suppress(TimeoutError):
        await asyncio.wait_for(wait, _TRIAL_SECONDS)


def _read(kind: str, stored: Stored, raw: bytes) -> Message:
    return read_reply(stored, raw) if kind == "reply" else read_internal(raw)


def _has_lane(message: Message) -> bool:
    return message["type"] == "start" and bool(message.get("lane"))


def _follows(message: Message) -> int:
    return message["metadata"].get("after") or 0 if message["type"] == "response" else 0
