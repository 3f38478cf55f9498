"""The bytes that a process has in flight, measured at its connection and not taken from mesh."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from mesh.transport.parts import PARTS
from mesh.transport.port import Delivery, Stored
from tests.simulation import conditions


@dataclass(slots=True)
class _Held:
    consumer: str
    size: int
    unread: set[tuple[str, int]]
    """The stream and sequence of its parts."""
    read: int = 0


@dataclass(slots=True)
class Gauge:
    """Its bounds are for the small limits. Each method gives those that are now exceeded."""

    _held: dict[int, _Held] = field(default_factory=dict)
    _sending: list[int] = field(default_factory=list)

    def take(self, consumer: str, delivery: Delivery) -> Iterator[str]:
        stream, _, numbers = delivery.headers.get(PARTS, "").partition(" ")
        parts = {(stream, int(each)) for each in numbers.split(",") if each}
        self._held[delivery.sequence] = _Held(consumer, len(delivery.data), parts)
        sizes = defaultdict(list)
        for each in self._sharing_with(consumer):
            sizes[each.consumer].append(each.size)
        # Each consumer may have opened one more pull, which ends with a message of any size.
        extra = conditions.RESERVED_BYTES + conditions.PULL_BYTES
        most = conditions.HELD_BYTES + sum(extra + max(each) for each in sizes.values())
        if (size := sum(map(sum, sizes.values()))) > most:
            yield f"held {size} bytes of messages from {sorted(sizes)}, and may hold {most}"

    def read(self, stream: str, part: Stored) -> Iterator[str]:
        for held in self._held.values():
            # A signal is also read, and dropped again, to learn which mailboxes it is for.
            if (stream, part.sequence) in held.unread and held.consumer != "signals":
                held.unread.remove((stream, part.sequence))
                held.read += len(part.data)
                sizes = [each.read for each in self._sharing_with(held.consumer)]
                if sum(sizes) > (most := conditions.LOADED_BYTES + max(sizes)):
                    yield f"held {sum(sizes)} bytes of parts, and may hold {most}"

    def release(self, sequence: int) -> None:
        self._held.pop(sequence, None)

    def _sharing_with(self, consumer: str) -> list[_Held]:
        is_start = "start" in consumer
        return [
            each
            for each in self._held.values()
            if each.consumer == consumer or (is_start and "start" in each.consumer)
        ]

    def send_task(self, size: int) -> Iterator[str]:
        self._sending.append(size)
        if sum(self._sending) > (most := conditions.WRITTEN_BYTES + max(self._sending)):
            yield f"had {sum(self._sending)} bytes of tasks on their way, and may have {most}"

    def task_sent(self, size: int) -> None:
        self._sending.remove(size)
