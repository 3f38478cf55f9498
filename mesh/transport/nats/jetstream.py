"""The port on a real server, through JetStream's request API."""

import asyncio
import logging
import secrets
import time
from base64 import b64decode
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from mesh.errors import ServerError, Unavailable
from mesh.jsondata import Object
from mesh.transport.budget import ByteBudget
from mesh.transport.nats import answers
from mesh.transport.nats.answers import SECOND, NoJetStream, Refused, status_of, time_ms
from mesh.transport.nats.batch import EXPECT, send_batch
from mesh.transport.nats.connection import Connection, NoService
from mesh.transport.nats.puller import JetStreamPuller
from mesh.transport.nats.wire import Packet, parse_headers
from mesh.transport.port import (
    ACK_WAIT_SECONDS,
    PULL_BYTES,
    SCAN_BYTES,
    Append,
    ConsumerInfo,
    ConsumerSpec,
    Delivery,
    Headers,
    NoListener,
    NoStream,
    Notice,
    Stored,
    StreamInfo,
    StreamSpec,
)

logger = logging.getLogger("mesh")

_REPLICAS = 3
_MAX_CONSUMERS = 30_000
"""With no limit on the stream or the account, the server would allow 1,000."""
_BYTES_IN_READS = 32 * 1024 * 1024
_PROBE_SECONDS = 1.0
_SCAN_HEADERS = frozenset(
    f"Nats-{name}"
    for name in ("Stream", "Subject", "Sequence", "Time-Stamp", "Num-Pending", "Last-Sequence")
)


def _fewer_replicas(replicas: int, error: Refused) -> int:
    """How many to try after this refusal; 0 if fewer would not help."""
    if error.number == answers.NOT_CLUSTERED and replicas > 1:
        return 1
    is_small = error.number == answers.NO_PEERS and replicas == _REPLICAS
    return replicas - 1 if is_small or error.number == answers.NO_TIER else 0


def _consumer_info(answer: Object) -> ConsumerInfo:
    config = answer["config"]
    subject, *also = config.get("filter_subjects") or [config.get("filter_subject", ">")]
    return ConsumerInfo(
        answer["name"],
        subject,
        answer["num_pending"],
        answer["num_ack_pending"],
        answer["num_waiting"],
        answer["delivered"]["stream_seq"],
        answer["num_redelivered"],
        answer.get("paused", False),
        answer["ack_floor"]["stream_seq"],
        tuple(also),
    )


def _changeable(spec: StreamSpec) -> Object:
    transform = spec.split and {
        "src": f"{spec.split[0]}.*",
        "dest": f"{spec.split[1]}.{{{{split(1,~)}}}}",
    }
    return {
        "subjects": list(spec.subjects),
        "subject_transform": transform,
        "allow_atomic": True,
        "allow_msg_schedules": spec.schedules,
    }


class JetStreamTransport:
    def __init__(self, connection: Connection, folder: Path | None = None) -> None:
        self.folder = folder
        """Where the server keeps its data, if it is the local one."""
        self._connection = connection
        self._reads = ByteBudget(_BYTES_IN_READS)
        domain = connection.settings.domain
        self._api = f"$JS.{domain}.API" if domain else "$JS.API"

    @property
    def connection(self) -> Connection:
        return self._connection

    async def require_jetstream(self) -> None:
        """Raise if there is no JetStream. Other errors pass: a cluster may soon have a leader."""
        connection, subject = self._connection, f"{self._api}.INFO"
        try:
            await connection.request(subject, b"", answers.read_json, seconds=_PROBE_SECONDS)
        except NoJetStream:
            if domain := connection.settings.domain:
                lack = f"reaches no JetStream domain {domain}"
            else:
                lack = "has no JetStream for this account: start it with --jetstream, or set domain"
            raise ServerError(f"the server at {connection.where} {lack}") from None
        except ServerError:
            pass

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def new_id(self) -> str:
        return secrets.token_hex(12)

    async def _call(self, operation: str, body: Object | None = None) -> Object:
        data = b"" if body is None else orjson.dumps(body)
        subject = f"{self._api}.{operation}"
        answer: Object = await self._connection.request(subject, data, answers.read_json)
        return answer

    async def _call_unless(
        self, harmless: tuple[int, ...], operation: str, body: Object | None = None
    ) -> Object | None:
        try:
            return await self._call(operation, body)
        except Refused as error:
            if error.number in harmless:
                return None
            raise

    async def create_stream(self, spec: StreamSpec) -> None:
        config = {
            "name": spec.name,
            "first_seq": spec.first_sequence,
            "retention": "workqueue" if spec.work_queue else "limits",
            "storage": "file",
            "max_age": spec.max_age_seconds * SECOND,
            "max_msgs_per_subject": 1 if spec.latest_only else -1,
            "allow_direct": True,
        }
        # Found by trying: the connected server may be a leaf node, which hides the cluster's size.
        replicas = spec.replicas or _REPLICAS
        while True:
            try:
                config |= _changeable(spec) | {"num_replicas": replicas}
                made = await self._add_stream(config)
                break
            except Refused as error:
                if spec.replicas is not None or not (fewer := _fewer_replicas(replicas, error)):
                    raise
                replicas = fewer
        if spec.replicas is None and replicas < _REPLICAS and made and "cluster" in made:
            why = "the cluster or the account allows no more"
            logger.warning("%s has %d of %d replicas: %s", spec.name, replicas, _REPLICAS, why)

    async def _add_stream(self, config: Object) -> Object | None:
        """None if it exists with other settings."""
        add = partial(self._call_unless, answers.STREAM_EXISTS, f"STREAM.CREATE.{config['name']}")
        try:
            return await add(config | {"max_consumers": _MAX_CONSUMERS})
        except Refused as error:
            if error.number != answers.TOO_MANY_CONSUMERS:
                raise
        # The account allows fewer. A stream with no limit of its own follows the account's.
        return await add(config)

    async def update_stream(self, spec: StreamSpec) -> None:
        config = (await self._call(f"STREAM.INFO.{spec.name}"))["config"]
        await self._call(f"STREAM.UPDATE.{spec.name}", config | _changeable(spec))

    async def delete_stream(self, stream: str) -> None:
        with suppress(NoStream):
            await self._call(f"STREAM.DELETE.{stream}")

    async def stream_names(self) -> list[str]:
        names: dict[str, None] = {}
        offset = 0
        while True:
            page = await self._call("STREAM.NAMES", {"offset": offset})
            listed = dict.fromkeys((page["streams"] or []) + (page.get("missing") or []))
            names, offset = names | listed, offset + len(listed)
            if not listed or offset >= page["total"]:
                return list(names)

    async def stream_info(self, stream: str) -> StreamInfo:
        answer = await self._call(f"STREAM.INFO.{stream}")
        state, replicas = answer["state"], answer["config"]["num_replicas"]
        return StreamInfo(state["messages"], state["bytes"], state["last_seq"], replicas)

    async def subject_counts(self, stream: str, pattern: str) -> dict[str, int]:
        found: dict[str, int] = {}
        while True:
            query = {"subjects_filter": pattern, "offset": len(found)}
            answer, before = await self._call(f"STREAM.INFO.{stream}", query), len(found)
            found |= answer["state"].get("subjects") or {}
            if len(found) == before or len(found) >= answer["total"]:
                return found

    def append(
        self, subject: str, data: bytes, headers: Headers | None = None, expect: int | None = None
    ) -> asyncio.Future[int]:
        if expect is not None:
            headers = {**(headers or {}), EXPECT: str(expect)}
        read = answers.read_sequence
        return self._connection.request(subject, data, read, headers, is_append=True)

    def append_all(self, batch: Sequence[Append]) -> asyncio.Future[int]:
        return send_batch(self._connection, batch)

    async def _begin_read(self) -> None:
        self._reads.limit = self._connection.batch_bytes(_BYTES_IN_READS, cautious=8 * SCAN_BYTES)
        await self._reads.acquire(SCAN_BYTES)

    async def _read(self, stream: str, query: Object) -> Stored | None:
        await self._begin_read()
        try:
            answer = await self._call_unless(answers.NO_MESSAGE, f"STREAM.MSG.GET.{stream}", query)
        finally:
            self._reads.release(SCAN_BYTES)
        if answer is None:
            return None
        found = answer["message"]
        headers = parse_headers(b64decode(found.get("hdrs", "")))
        data = b64decode(found.get("data", ""))
        return Stored(found["subject"], found["seq"], data, headers, time_ms(found["time"]))

    async def last(self, stream: str, subject: str) -> Stored | None:
        return await self._read(stream, {"last_by_subj": subject})

    async def get(self, stream: str, sequence: int) -> Stored | None:
        return await self._read(stream, {"seq": sequence})

    async def first(self, stream: str, pattern: str, start: int = 1) -> Stored | None:
        return await self._read(stream, {"seq": start, "next_by_subj": pattern})

    async def scan(self, stream: str, pattern: str, start: int, limit: int) -> list[Stored]:
        found: list[Stored] = []

        def read(future: asyncio.Future[Any], message: Packet) -> None:
            headers = message.headers
            status = None if "Nats-Sequence" in headers else headers.get("Status", "")
            if status == "503":
                raise NoJetStream(f"no replica of {stream} answered")
            # 204 ends a batch, and 404 stands for an empty one.
            if status not in (None, "204") and (found or status != "404"):
                cause = f"{status} {headers.get('Description', '')}".strip()
                raise Unavailable(f"a read of {stream} broke off: the server answered {cause}")
            # Each answer names the one before it, so one that a route dropped is noticed.
            before = found[-1].sequence if found else 0
            if int(headers.get("Nats-Last-Sequence", before)) != before:
                raise Unavailable(f"a read of {stream} lost messages on their way from the server")
            if status is not None:
                future.set_result(None)
                return
            sequence, at = int(headers["Nats-Sequence"]), time_ms(headers["Nats-Time-Stamp"])
            own = {name: headers[name] for name in headers.keys() - _SCAN_HEADERS}
            found.append(Stored(headers["Nats-Subject"], sequence, message.data, own, at))

        query = {"seq": start, "next_by_subj": pattern, "batch": limit, "max_bytes": SCAN_BYTES}
        await self._begin_read()
        try:
            with suppress(NoJetStream):
                subject = f"{self._api}.DIRECT.GET.{stream}"
                await self._connection.request(subject, orjson.dumps(query), read)
                return found
        finally:
            self._reads.release(SCAN_BYTES)
        # The leader answers when replicas do not, and tells a missing stream from an outage.
        stored = await self.first(stream, pattern, start)
        return [stored] if stored else []

    async def purge(self, stream: str, pattern: str, below: int = 0) -> None:
        # The server reads a bound of 1 as no bound.
        if below != 1:
            await self._call(f"STREAM.PURGE.{stream}", {"filter": pattern, "seq": below})

    async def delete(self, stream: str, sequence: int) -> None:
        query = {"seq": sequence, "no_erase": True}
        await self._call_unless(answers.NO_MESSAGE, f"STREAM.MSG.DELETE.{stream}", query)

    async def create_consumer(self, spec: ConsumerSpec) -> None:
        # Asking first lets a process that may not create consumers use those that exist.
        if await self.consumer(spec.stream, spec.name):
            return
        subjects = [spec.subject, *spec.also]
        filters: Object = (
            {"filter_subjects": subjects} if spec.also else {"filter_subject": spec.subject}
        )
        config = {
            "durable_name": spec.name,
            **filters,
            "deliver_policy": "new" if spec.only_new else "all",
            "ack_policy": "explicit",
            "ack_wait": int(ACK_WAIT_SECONDS * SECOND),
            "max_deliver": -1,
            "max_ack_pending": -1,
            "max_waiting": 10_000,
            "inactive_threshold": spec.idle_seconds * SECOND,
        }
        body = {"stream_name": spec.stream, "config": config, "action": "create"}
        operation = f"CONSUMER.CREATE.{spec.stream}.{spec.name}"
        await self._call_unless(answers.CONSUMER_EXISTS, operation, body)

    async def delete_consumer(self, stream: str, name: str) -> None:
        await self._call_unless(answers.NO_CONSUMER, f"CONSUMER.DELETE.{stream}.{name}")

    async def pause_consumer(self, stream: str, name: str, paused: bool) -> None:
        body = {"pause_until": "2200-01-01T00:00:00Z"} if paused else {}
        await self._call(f"CONSUMER.PAUSE.{stream}.{name}", body)

    async def consumer(self, stream: str, name: str) -> ConsumerInfo | None:
        answer = await self._call_unless(answers.NO_CONSUMER, f"CONSUMER.INFO.{stream}.{name}")
        return None if answer is None else _consumer_info(answer)

    async def consumers(self, stream: str) -> list[ConsumerInfo]:
        found: dict[str, ConsumerInfo | None] = {}
        offset = 0
        while True:
            page = await self._call(f"CONSUMER.LIST.{stream}", {"offset": offset})
            # A consumer that did not answer in time is `missing`, and takes a place on its page.
            # If all its servers are down, it is also listed, with no name and all its counts 0.
            missing = page.get("missing") or []
            listed = {each["name"]: each for each in page["consumers"] or [] if each["name"]}
            found |= {name: _consumer_info(each) for name, each in listed.items()}
            for name in missing:
                try:
                    found[name] = await self.consumer(stream, name)
                except Unavailable as error:
                    raise Unavailable(f"the consumer {name} of {stream} is away: {error}") from None
            size = len({*listed, *missing})
            offset += size
            if not size or offset >= page["total"]:
                return [each for each in found.values() if each is not None]

    async def puller(
        self,
        stream: str,
        consumer: str,
        receive: Callable[[Delivery], None],
        max_bytes: int = PULL_BYTES,
    ) -> JetStreamPuller:
        subject = f"{self._api}.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        return JetStreamPuller(self._connection, subject, receive, max_bytes)

    async def acknowledge(self, delivery: Delivery) -> None:
        def read(future: asyncio.Future[Any], message: Packet) -> None:
            if status_of(message):
                raise NoService("the consumer did not confirm an acknowledgement")
            future.set_result(None)

        await self._connection.request(delivery.receipt, b"", read)

    def acknowledge_nowait(self, delivery: Delivery) -> None:
        self._connection.publish(delivery.receipt, b"")

    def hand_back(self, delivery: Delivery, delay_seconds: float = 0) -> None:
        delay = b' {"delay":%d}' % (delay_seconds * SECOND) if delay_seconds else b""
        self._connection.publish(delivery.receipt, b"-NAK" + delay)

    def keep_alive(self, delivery: Delivery) -> None:
        self._connection.publish(delivery.receipt, b"+WPI")

    def notify(self, subject: str, data: bytes) -> None:
        self._connection.publish(subject, data)

    async def listen(
        self, pattern: str, receive: Callable[[Notice], None], group: str = ""
    ) -> Callable[[], None]:
        subscriptions = self._connection.subscriptions
        listener = subscriptions.add(
            pattern,
            lambda message: receive(Notice(message.subject, message.data, message.reply)),
            group,
        )
        return lambda: subscriptions.remove(listener)

    def hears(self, pattern: str) -> bool:
        return self._connection.subscriptions.is_accepted(pattern)

    async def ask(self, subject: str, data: bytes, timeout: float) -> bytes:
        def read(future: asyncio.Future[Any], message: Packet) -> None:
            if status_of(message):
                raise NoListener(f"nobody listens on {subject}")
            future.set_result(message.data)

        async with asyncio.timeout(timeout):
            answer: bytes = await self._connection.request(subject, data, read, seconds=timeout + 1)
        return answer

    async def survey(self, subject: str, seconds: float) -> list[bytes]:
        replies: list[bytes] = []

        def read(future: asyncio.Future[Any], message: Packet) -> None:
            if status_of(message):
                future.set_result(None)
            else:
                replies.append(message.data)

        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._connection.request(subject, b"", read, seconds=seconds + 1)
        return replies

    async def flush(self) -> None:
        await self._connection.flush()
