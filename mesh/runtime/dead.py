"""Dead letters: messages that could not be used, kept whole with the reason."""

from collections.abc import Awaitable
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import quote, unquote

from mesh.core.job.view import moment
from mesh.core.keys import digest
from mesh.errors import InvalidOption
from mesh.runtime.backend import CODE, JOB_ID, SIGNAL_ID, STATUS, Backend
from mesh.telemetry import metrics
from mesh.transport import parts
from mesh.transport.port import MESSAGE_ID, Headers, Stored

_REASON = "Mesh-Reason"
_SUBJECT = "Mesh-Subject"
_KEPT = (JOB_ID, SIGNAL_ID, STATUS, CODE, "traceparent", "tracestate")
_MAX_HEADER_CHARACTERS = 1000


@dataclass(frozen=True, slots=True)
class DeadLetter:
    id: int
    subject: str
    reason: str
    at: datetime
    headers: Headers
    body: bytes = field(repr=False)


def bury(
    backend: Backend, identity: str, subject: str, body: bytes, headers: Headers, reason: str
) -> Awaitable[int]:
    layout = backend.layout
    kept = {name: headers[name][:4096] for name in _KEPT if name in headers}
    kept[_REASON] = quote(reason[:_MAX_HEADER_CHARACTERS], safe=" ", errors="replace")
    kept[_SUBJECT], kept[MESSAGE_ID] = quote(subject), digest(identity)
    metrics.dead_letter(layout.app)
    owner = (layout.dead, f"{layout.root}.dead.part")
    return parts.send(backend.transport, f"{layout.root}.dead.letter", body, owner, kept)


class DeadLetters:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._subject = f"{backend.layout.root}.dead.letter"

    async def count(self) -> int:
        backend = self._backend
        await backend.catalog.current()
        if not backend.catalog.record:
            return 0
        counts = await backend.transport.subject_counts(backend.layout.dead, self._subject)
        return sum(counts.values())

    async def list(self, *, after: int = 0, limit: int = 100) -> list[DeadLetter]:
        """The oldest first. A large letter's body is empty here; `get` gives it."""
        backend = self._backend
        letters: list[DeadLetter] = []
        await backend.catalog.current()
        while backend.catalog.record and len(letters) < limit:
            stored = await backend.transport.first(backend.layout.dead, self._subject, after + 1)
            if stored is None:
                break
            letters.append(_letter(stored, stored.data))
            after = stored.sequence
        return letters

    async def get(self, id: int) -> DeadLetter:
        stored = await self._stored(id)
        return _letter(
            stored, await parts.body(self._backend.transport, self._backend.layout, stored)
        )

    async def resend(self, id: int) -> None:
        """Publish the message again on its subject, then drop the letter."""
        backend, letter = self._backend, await self.get(id)
        owner = backend.layout.values("resent=")
        await parts.send(backend.transport, letter.subject, letter.body, owner, letter.headers)
        await self.drop(id)

    async def drop(self, id: int) -> None:
        backend, stored = self._backend, await self._stored(id)
        await backend.transport.delete(backend.layout.dead, id)
        if parts.PARTS in stored.headers:
            await parts.discard(backend.transport, backend.layout, stored.headers[parts.PARTS])

    async def _stored(self, id: int) -> Stored:
        backend = self._backend
        await backend.catalog.current()
        exists = backend.catalog.record and 0 < id < 2**63
        stored = await backend.transport.get(backend.layout.dead, id) if exists else None
        if stored is None or stored.subject != self._subject:
            raise InvalidOption(f"there is no dead letter {id}")
        return stored


def _letter(stored: Stored, body: bytes) -> DeadLetter:
    subject, reason = (unquote(stored.headers.get(name, "")) for name in (_SUBJECT, _REASON))
    headers = {name: stored.headers[name] for name in _KEPT if name in stored.headers}
    return DeadLetter(stored.sequence, subject, reason, moment(stored.time_ms), headers, body)
