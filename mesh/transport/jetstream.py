"""The port on a real server, through JetStream's request API."""

import asyncio
import secrets
import time
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

import orjson
from nats.aio.msg import Msg

from mesh.errors import ServerError, Unavailable
from mesh.flow.durations import iso_text
from mesh.jsondata import Object
from mesh.transport.connection import REQUEST_SECONDS, Connection, Unanswered
from mesh.transport.port import (
    ACK_WAIT_SECONDS,
    Conflict,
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

_SECOND = 1_000_000_000
_MAX_CONSUMERS = 30_000
_SCAN_BYTES = 8 * 1024 * 1024
_CONFLICTS = (10071, 10164)
_NO_STREAM = 10059
_NO_CONSUMER = 10014
_NO_MESSAGE = (10037, 10043, 10057)
_STREAM_EXISTS = 10058
_CONSUMER_EXISTS = (10013, 10148)
_IN_FLIGHT = 10158


class Refused(ServerError):
    def __init__(self, number: int, message: str) -> None:
        super().__init__(message)
        self.number = number


def _status(message: Msg) -> str | None:
    return message.headers.get("Status") if message.headers and not message.data else None


def _read_json(future: asyncio.Future[Any], message: Msg) -> None:
    future.set_result(_parse(message))


def _read_sequence(future: asyncio.Future[Any], message: Msg) -> None:
    future.set_result(_parse(message)["seq"])


def _parse(message: Msg) -> Object:
    if _status(message):
        raise Unavailable(
            "JetStream did not answer: it is off, electing a leader, or lacks the app"
        )
    answer: Object = orjson.loads(message.data)
    error = answer.get("error")
    if error is None:
        return answer
    number, text = error.get("err_code", 0), f"the server answered: {error.get('description')}"
    if number in _CONFLICTS:
        raise Conflict(text)
    if number == _NO_STREAM:
        raise NoStream(text)
    if number not in _NO_MESSAGE and (error.get("code", 0) >= 429 or number == _IN_FLIGHT):
        raise Unavailable(text)
    raise Refused(number, text)


def _time_ms(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp() * 1000)


class JetStreamTransport:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        domain = connection.settings.domain
        self._api = f"$JS.{domain}.API" if domain else "$JS.API"

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def new_id(self) -> str:
        return secrets.token_hex(12)

    async def _call(self, operation: str, body: Object | None = None) -> Object:
        data = b"" if body is None else orjson.dumps(body)
        answer: Object = await self._connection.request(
            f"{self._api}.{operation}", data, _read_json
        )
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
            "subjects": list(spec.subjects),
            "retention": "workqueue" if spec.work_queue else "limits",
            "storage": "file",
            "num_replicas": spec.replicas or (3 if self._connection.clustered else 1),
            "max_age": spec.max_age_seconds * _SECOND,
            "max_msgs_per_subject": 1 if spec.latest_only else -1,
            "max_consumers": _MAX_CONSUMERS,
            "allow_direct": True,
            "allow_msg_schedules": spec.schedules,
        }
        await self._call_unless((_STREAM_EXISTS,), f"STREAM.CREATE.{spec.name}", config)

    async def delete_stream(self, stream: str) -> None:
        with suppress(NoStream):
            await self._call(f"STREAM.DELETE.{stream}")

    async def _pages(self, operation: str, field: str) -> list[Any]:
        found: list[Any] = []
        while True:
            page = await self._call(operation, {"offset": len(found)})
            found += page[field] or []
            if not page[field] or len(found) >= page["total"]:
                return found

    async def stream_names(self) -> list[str]:
        return await self._pages("STREAM.NAMES", "streams")

    async def stream_info(self, stream: str) -> StreamInfo:
        state = (await self._call(f"STREAM.INFO.{stream}"))["state"]
        return StreamInfo(state["messages"], state["bytes"], state["last_seq"])

    async def subject_counts(self, stream: str, pattern: str) -> dict[str, int]:
        answer = await self._call(f"STREAM.INFO.{stream}", {"subjects_filter": pattern})
        return dict(answer["state"].get("subjects") or {})

    def append(
        self, subject: str, data: bytes, headers: Headers | None = None, expect: int | None = None
    ) -> asyncio.Future[int]:
        if expect is not None:
            headers = {**(headers or {}), "Nats-Expected-Last-Subject-Sequence": str(expect)}
        return self._connection.request(subject, data, _read_sequence, headers or None)

    def schedule(self, subject: str, at_ms: int, target: str, data: bytes) -> asyncio.Future[int]:
        headers = {"Nats-Schedule": f"@at {iso_text(at_ms)}", "Nats-Schedule-Target": target}
        return self.append(subject, data, headers)

    async def _read(self, stream: str, query: Object) -> Stored | None:
        answer = await self._call_unless(_NO_MESSAGE, f"STREAM.MSG.GET.{stream}", query)
        if answer is None:
            return None
        found = answer["message"]
        lines = b64decode(found.get("hdrs", "")).decode(errors="replace").split("\r\n")[1:]
        headers = {name: value.strip() for name, _, value in (x.partition(":") for x in lines if x)}
        data = b64decode(found.get("data", ""))
        return Stored(found["subject"], found["seq"], data, headers, _time_ms(found["time"]))

    async def last(self, stream: str, subject: str) -> Stored | None:
        return await self._read(stream, {"last_by_subj": subject})

    async def get(self, stream: str, sequence: int) -> Stored | None:
        return await self._read(stream, {"seq": sequence})

    async def first(self, stream: str, pattern: str, start: int = 1) -> Stored | None:
        return await self._read(stream, {"seq": start, "next_by_subj": pattern})

    async def scan(self, stream: str, pattern: str, start: int, limit: int) -> list[Stored]:
        found: list[Stored] = []

        def read(future: asyncio.Future[Any], message: Msg) -> None:
            headers = message.headers or {}
            if "Nats-Subject" not in headers:
                future.set_result(None)
                return
            sequence, at = int(headers["Nats-Sequence"]), _time_ms(headers["Nats-Time-Stamp"])
            found.append(Stored(headers["Nats-Subject"], sequence, message.data, headers, at))

        query = {"seq": start, "next_by_subj": pattern, "batch": limit, "max_bytes": _SCAN_BYTES}
        await self._connection.request(
            f"{self._api}.DIRECT.GET.{stream}", orjson.dumps(query), read
        )
        return found

    async def purge(self, stream: str, pattern: str, below: int = 0) -> None:
        # The server reads a bound of 1 as no bound.
        if below != 1:
            await self._call(f"STREAM.PURGE.{stream}", {"filter": pattern, "seq": below})

    async def delete(self, stream: str, sequence: int) -> None:
        query = {"seq": sequence, "no_erase": True}
        await self._call_unless(_NO_MESSAGE, f"STREAM.MSG.DELETE.{stream}", query)

    async def create_consumer(self, spec: ConsumerSpec) -> None:
        # Asking first lets a process that may not create consumers use those that exist.
        if await self._call_unless((_NO_CONSUMER,), f"CONSUMER.INFO.{spec.stream}.{spec.name}"):
            return
        config = {
            "durable_name": spec.name,
            "filter_subject": spec.subject,
            "deliver_policy": "new" if spec.only_new else "all",
            "ack_policy": "explicit",
            "ack_wait": int(ACK_WAIT_SECONDS * _SECOND),
            "max_deliver": -1,
            "max_ack_pending": -1,
            "max_waiting": 10_000,
            "inactive_threshold": spec.idle_seconds * _SECOND,
        }
        body = {"stream_name": spec.stream, "config": config, "action": "create"}
        await self._call_unless(
            _CONSUMER_EXISTS, f"CONSUMER.CREATE.{spec.stream}.{spec.name}", body
        )

    async def delete_consumer(self, stream: str, name: str) -> None:
        await self._call_unless((_NO_CONSUMER,), f"CONSUMER.DELETE.{stream}.{name}")

    async def pause_consumer(self, stream: str, name: str, paused: bool) -> None:
        body = {"pause_until": "2200-01-01T00:00:00Z"} if paused else {}
        await self._call(f"CONSUMER.PAUSE.{stream}.{name}", body)

    async def consumers(self, stream: str) -> list[ConsumerInfo]:
        return [
            ConsumerInfo(
                each["name"],
                each["config"].get("filter_subject", ">"),
                each["num_pending"],
                each["num_ack_pending"],
                each["num_waiting"],
            )
            for each in await self._pages(f"CONSUMER.LIST.{stream}", "consumers")
        ]

    async def puller(
        self, stream: str, consumer: str, receive: Callable[[Delivery], None]
    ) -> "JetStreamPuller":
        subject = f"{self._api}.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        return JetStreamPuller(self._connection, subject, receive)

    async def acknowledge(self, delivery: Delivery) -> None:
        def read(future: asyncio.Future[Any], message: Msg) -> None:
            if _status(message):
                raise Unavailable("the consumer did not confirm an acknowledgement")
            future.set_result(None)

        await self._connection.request(delivery.receipt, b"", read)

    def settle(self, delivery: Delivery) -> None:
        self._connection.publish(delivery.receipt, b"")

    def release(self, delivery: Delivery, delay_seconds: float = 0) -> None:
        delay = b' {"delay":%d}' % (delay_seconds * _SECOND) if delay_seconds else b""
        self._connection.publish(delivery.receipt, b"-NAK" + delay)

    def keep_alive(self, delivery: Delivery) -> None:
        self._connection.publish(delivery.receipt, b"+WPI")

    def notify(self, subject: str, data: bytes) -> None:
        self._connection.publish(subject, data)

    async def listen(
        self, pattern: str, receive: Callable[[Notice], None], group: str = ""
    ) -> Callable[[], None]:
        listener = self._connection.listen(
            pattern,
            lambda message: receive(Notice(message.subject, message.data, message.reply)),
            group,
        )
        return lambda: self._connection.stop_listening(listener)

    async def ask(self, subject: str, data: bytes, timeout: float) -> bytes:
        def read(future: asyncio.Future[Any], message: Msg) -> None:
            if _status(message):
                raise NoListener(f"nobody listens on {subject}")
            future.set_result(message.data)

        async with asyncio.timeout(timeout):
            answer: bytes = await self._connection.request(subject, data, read, seconds=timeout + 1)
        return answer

    async def survey(self, subject: str, seconds: float) -> list[bytes]:
        answers: list[bytes] = []

        def read(future: asyncio.Future[Any], message: Msg) -> None:
            if _status(message):
                future.set_result(None)
            else:
                answers.append(message.data)

        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._connection.request(subject, b"", read, seconds=seconds + 1)
        return answers

    async def flush(self) -> None:
        await self._connection.flush()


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
        wait = {"expires": int(wait_seconds * _SECOND)} if wait_seconds else {"no_wait": True}
        self._wanted = count
        self._open = self._connection.request(
            self._subject,
            orjson.dumps({"batch": count, **wait}),
            self._read_status,
            seconds=wait_seconds + REQUEST_SECONDS / 2,
            inbox=self._inbox,
        )
        # A pull that a dead leader took with it is simply made again.
        with suppress(Unanswered):
            await self._open

    def _read_status(self, future: asyncio.Future[Any], message: Msg) -> None:
        headers = message.headers or {}
        if headers.get("Status") not in ("404", "408"):
            raise Unavailable(f"a pull ended: {headers.get('Description', 'nobody answered')}")
        future.set_result(None)

    def _on_message(self, message: Msg) -> None:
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
                message.headers or {},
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
