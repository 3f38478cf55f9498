"""The port: all that mesh asks of JetStream. Both implementations pass one test suite.

Any call may raise `Unavailable`, after which a write may or may not have landed, or
`PermissionDenied`. A call that names a stream which does not exist raises `NoStream`.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from mesh.errors import ServerError, Unavailable
from mesh.flow.durations import iso_text

Headers = dict[str, str]

MESSAGE_ID = "Nats-Msg-Id"
EXPECT_ON = "Nats-Expected-Last-Subject-Sequence-Subject"
"""A pattern of subjects that an append's `expect` is about, in place of its own subject."""
SCHEDULE, SCHEDULE_TARGET, SCHEDULER = "Nats-Schedule", "Nats-Schedule-Target", "Nats-Scheduler"
RETURNED = "$JS.EVENT.ADVISORY.CONSUMER.MSG_NAKED"
"""On `<RETURNED>.<stream>.<consumer>`, the server announces each message that is handed back,
with its `stream_seq` and `deliveries`."""
ACK_WAIT_SECONDS = 10.0
KEEP_ALIVE_SECONDS = 2.0
PULL_BYTES = 8 * 1024 * 1024
"""By default the server drops a client that falls 64 MB behind."""
MAX_BATCH = 1000
SCAN_BYTES = 512 * 1024
"""What a scan asks for, and what any read counts as: the size of its answer is not known before."""


def schedule_headers(at_ms: int, target: str) -> Headers:
    """Have the message appear on `target` at a time. It replaces all that its subject holds."""
    return {SCHEDULE: f"@at {iso_text(at_ms)}", SCHEDULE_TARGET: target}


def cancel_headers(schedule_subject: str) -> Headers:
    """Have storing the message remove a schedule. Unlike a purge, that can be part of a batch."""
    return {SCHEDULER: schedule_subject, "Nats-Schedule-Next": "purge"}


class Conflict(Exception):
    """The subject's last sequence was not the expected one."""


class NoStream(ServerError):
    """The stream does not exist: its app was never created, or was deleted."""


class StoreFull(Unavailable):
    """The server or the account has no room for this. Nothing was stored."""


class BatchRefused(Exception):
    """Nothing of the batch was stored. Its messages may fare better one by one."""


class BatchTooLarge(BatchRefused):
    """The server is set to take fewer than `MAX_BATCH` messages at once."""


class NoBatches(BatchRefused):
    """The stream takes none, or its server is older than 2.15."""


class NoListener(ServerError):
    """Nobody listens on the subject that was asked."""


@dataclass(slots=True, eq=False)
class Append:
    """The arguments of `Transport.append`."""

    subject: str
    data: bytes
    headers: Headers | None
    expect: int | None


@dataclass(slots=True)
class Stored:
    subject: str
    sequence: int
    data: bytes
    headers: Headers
    time_ms: int


@dataclass(slots=True)
class Delivery(Stored):
    count: int
    """Deliveries so far, this one included. A server crash may forget some."""
    backlog: int
    """Messages that were still waiting behind this one."""
    receipt: str
    """The subject on which it is acknowledged."""


@dataclass(slots=True)
class Notice:
    """A message outside any stream, delivered at most once."""

    subject: str
    data: bytes
    reply: str = ""


@dataclass(frozen=True, slots=True)
class StreamSpec:
    name: str
    subjects: Sequence[str]
    work_queue: bool = False
    schedules: bool = False
    latest_only: bool = False
    max_age_seconds: int = 0
    replicas: int | None = None
    """None is three, or as many as there are servers if they are fewer."""
    split: tuple[str, str] | None = None
    """With `("a", "b")`, what is published on `a.x~y` is stored on `b.x.y`."""
    first_sequence: int = 0


@dataclass(frozen=True, slots=True)
class ConsumerSpec:
    stream: str
    name: str
    subject: str
    only_new: bool = False
    idle_seconds: int = 0
    """The server deletes the consumer after this long without a pull; 0 is never."""
    also: tuple[str, ...] = ()
    """More subjects that it delivers."""


@dataclass(frozen=True, slots=True)
class StreamInfo:
    messages: int
    bytes: int
    last_sequence: int
    replicas: int = 1


@dataclass(frozen=True, slots=True)
class ConsumerInfo:
    name: str
    subject: str
    waiting: int
    """Messages not yet delivered."""
    held: int
    """Messages delivered and not acknowledged."""
    pulls: int
    """Pull requests that are waiting for messages."""
    delivered: int
    """The sequence of the newest message delivered."""
    redelivered: int
    """Those of `held` that have been delivered more than once."""
    paused: bool = False
    acknowledged: int = 0
    """All of its messages up to this sequence are acknowledged. It may lag, or go back."""
    also: tuple[str, ...] = ()


class Puller(Protocol):
    async def pull(self, count: int, wait_seconds: float) -> None:
        """Have up to `count` messages delivered; return once they were, or the wait is over."""

    async def close(self) -> None:
        """End the open pull. Messages already on their way are still delivered."""


class Transport(Protocol):
    def now_ms(self) -> int: ...

    def new_id(self) -> str:
        """Unique, and safe in a subject."""

    async def create_stream(self, spec: StreamSpec) -> None:
        """Does nothing if the stream exists."""

    async def update_stream(self, spec: StreamSpec) -> None:
        """Give an existing stream the spec's subjects, split and schedules, and batches."""

    async def delete_stream(self, stream: str) -> None: ...

    async def stream_names(self) -> list[str]: ...

    async def stream_info(self, stream: str) -> StreamInfo: ...

    async def subject_counts(self, stream: str, pattern: str) -> dict[str, int]: ...

    def append(
        self, subject: str, data: bytes, headers: Headers | None = None, expect: int | None = None
    ) -> asyncio.Future[int]:
        """Store a message and give its sequence. It is on its way when the call returns, so
        messages are stored in the order of the calls. Any other call may overtake it.

        With `expect`, raises `Conflict` unless that is the subject's last sequence (0 for none).
        """

    def append_all(self, batch: Sequence[Append]) -> asyncio.Future[int]:
        """Store messages of one stream next to each other, and give the last one's sequence.

        After `Conflict` or `BatchRefused` none is stored. No two may have the same `EXPECT_ON`.
        """

    async def last(self, stream: str, subject: str) -> Stored | None:
        """`subject` may be a pattern. Like `get` and `first`, this reads from the leader, and so
        sees every acknowledged write."""

    async def get(self, stream: str, sequence: int) -> Stored | None: ...

    async def first(self, stream: str, pattern: str, start: int = 1) -> Stored | None: ...

    async def scan(self, stream: str, pattern: str, start: int, limit: int) -> list[Stored]:
        """Many messages at once, from any replica: the newest may be missing. Fewer than `limit`
        come where they are large."""

    async def purge(self, stream: str, pattern: str, below: int = 0) -> None:
        """Remove the matching messages whose sequence is under `below`; with 0, all of them."""

    async def delete(self, stream: str, sequence: int) -> None: ...

    async def create_consumer(self, spec: ConsumerSpec) -> None:
        """Does nothing if the consumer exists."""

    async def delete_consumer(self, stream: str, name: str) -> None: ...

    async def pause_consumer(self, stream: str, name: str, paused: bool) -> None: ...

    async def consumer(self, stream: str, name: str) -> ConsumerInfo | None: ...

    async def consumers(self, stream: str) -> list[ConsumerInfo]:
        """All of them: raises `Unavailable` if one does not answer."""

    async def puller(
        self,
        stream: str,
        consumer: str,
        receive: Callable[[Delivery], None],
        max_bytes: int = PULL_BYTES,
    ) -> Puller:
        """One pull brings `max_bytes` at most, or one message if that is larger."""

    async def acknowledge(self, delivery: Delivery) -> None:
        """Returns once the server has confirmed it."""

    def acknowledge_nowait(self, delivery: Delivery) -> None:
        """Acknowledge without confirmation: for messages whose redelivery does no harm."""

    def hand_back(self, delivery: Delivery, delay_seconds: float = 0) -> None:
        """Have a message delivered again: a negative acknowledgement."""

    def keep_alive(self, delivery: Delivery) -> None:
        """Put off redelivery for another `ACK_WAIT_SECONDS`."""

    def notify(self, subject: str, data: bytes) -> None: ...

    async def listen(
        self, pattern: str, receive: Callable[[Notice], None], group: str = ""
    ) -> Callable[[], None]:
        """Gives the function that stops listening. One listener of a group gets each notice."""

    def hears(self, pattern: str) -> bool:
        """Whether this process listens on it, and the server has accepted that."""

    async def ask(self, subject: str, data: bytes, timeout: float) -> bytes:
        """Send a notice and give its first answer. Raises `NoListener` or `TimeoutError`."""

    async def survey(self, subject: str, seconds: float) -> list[bytes]:
        """Send an empty notice and give all the answers that come within the time."""

    async def flush(self) -> None:
        """Return once the server has seen all that was sent."""


async def read_page(
    transport: Transport, stream: str, pattern: str, start: int, limit: int = 1000
) -> list[Stored]:
    """The next messages from a sequence on. Empty only if the leader has none either."""
    if found := await transport.scan(stream, pattern, start, limit):
        return found
    stored = await transport.first(stream, pattern, start)
    return [stored] if stored else []
