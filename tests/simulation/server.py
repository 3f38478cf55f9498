"""The simulated server. It keeps a copy of all that it stored, and can be restarted."""

from contextlib import suppress

from mesh.errors import Unavailable
from mesh.transport.memory.server import MemoryServer, Stream
from mesh.transport.parts import PARTS
from mesh.transport.port import Delivery, Headers, Stored

EPOCH_MS = 1_900_000_000_000
_FORGOTTEN = 5


class Server(MemoryServer):
    def __init__(self, seed: int) -> None:
        super().__init__(now_ms=EPOCH_MS, seed=seed)
        self.log: list[Stored] = []
        """Every message in the order of storing, large ones put together."""
        self.values: dict[tuple[str, int], bytes] = {}
        """The parts of large values, by subject and sequence."""
        self.bytes_written = 0
        self.swept_too_soon: list[Stored] = []
        self.up = True
        self._acknowledged: set[tuple[str, int]] = set()
        """By receipt and sequence. A crash does not change it."""
        self._syncing_until: dict[str, float] = {}

    def synced_at(self, stream: str, sync_time: float) -> float:
        """When a write that comes now is stored, after those that the stream has yet to store."""
        begins = max(self._loop.time(), self._syncing_until.get(stream, 0))
        self._syncing_until[stream] = begins + sync_time
        return begins + sync_time

    def store(
        self, stream: Stream, subject: str, data: bytes, headers: Headers, expect: int | None
    ) -> int:
        before = stream.last_sequence
        sequence = super().store(stream, subject, data, headers, expect)
        if sequence <= before:
            return sequence
        self.bytes_written += len(subject) + len(data) + sum(map(len, headers.values()))
        if subject.endswith(".value"):
            self.values[subject, sequence] = data
        elif not subject.endswith((".part", ".part.event")):
            subject = stream.messages[sequence].subject
            if headers and PARTS in headers:
                with suppress(KeyError, ValueError):
                    name, numbers = headers[PARTS].split()
                    owner = self.streams[name].messages
                    data = b"".join(owner[int(each)].data for each in numbers.split(","))
            self.log.append(Stored(subject, sequence, data, headers or {}, self.now_ms()))
        return sequence

    def answer(self, delivery: Delivery, hold_seconds: float | None) -> None:
        if hold_seconds is None:
            self._acknowledged.add((delivery.receipt, delivery.sequence))
        super().answer(delivery, hold_seconds)

    def purge(self, name: str, pattern: str, below: int) -> None:
        stream = self.stream(name)
        before = dict(stream.messages) if stream.spec.split else {}
        super().purge(name, pattern, below)
        for sequence in sorted(before.keys() - stream.messages.keys()):
            for consumer in stream.consumers.values():
                is_done = (f"{name} {consumer.spec.name}", sequence) in self._acknowledged
                if not is_done and consumer.takes(before[sequence].subject):
                    self.swept_too_soon.append(before[sequence])

    def require_up(self) -> None:
        if not self.up:
            raise Unavailable("the server is down")

    def crash(self) -> None:
        """Forget all that a real server may: ids, delivery counts and recent acknowledgements."""
        self.up = False
        for stream in self.streams.values():
            stream.ids.clear()
            for consumer in stream.consumers.values():
                pulls, consumer.pulls = consumer.pulls, []
                for pull in pulls:
                    pull.finish()
                for timer in consumer.held.values():
                    timer.cancel()
                consumer.held.clear()
                # A work queue has removed what was acknowledged; other streams still have it.
                recent = [at for at, m in stream.messages.items() if consumer.takes(m.subject)][
                    -_FORGOTTEN:
                ]
                consumer.waiting = sorted({*consumer.waiting, *consumer.counts, *recent})
                consumer.counts.clear()

    def waiting(self) -> list[Stored]:
        """The tasks, and the messages in the queue that are not acknowledged."""
        found = []
        for stream in self.streams.values():
            if stream.spec.work_queue:
                found += stream.messages.values()
            elif stream.spec.split:
                consumers = stream.consumers.values()
                unacknowledged = {at for each in consumers for at in (*each.waiting, *each.counts)}
                found += [
                    stream.messages[at] for at in sorted(unacknowledged & stream.messages.keys())
                ]
        return found
