"""Inputs that cannot be applied. They become dead letters, and their job fails in their place."""

from collections.abc import Sequence
from dataclasses import replace

from mesh.core.format.codec import encode_message
from mesh.core.format.messages import Abort, Start
from mesh.core.job.commands import abort_for
from mesh.core.keys import digest
from mesh.router.in_flight import InFlight
from mesh.router.inputs import (
    EarlyAnswer,
    Input,
    LocalAnswer,
    LocalReturn,
    OutboxOnly,
    Passed,
    Queued,
)
from mesh.store.backend import Backend
from mesh.store.dead_letters import reject, store_dead_letter


async def reject_held(backend: Backend, source: InFlight, reason: str) -> None:
    assert source.delivery is not None
    await reject(backend, source.delivery, reason)
    source.must_delete = True


async def set_aside(
    backend: Backend, group: list[Input], indexes: Sequence[int], cause: str
) -> None:
    """Replace these inputs of the group. Raises if there is nothing left to take out."""
    if not any(map(_has_message, (group[index] for index in indexes))):
        raise RuntimeError(cause)
    for index in indexes:
        if not isinstance(item := group[index], (OutboxOnly, LocalReturn)):
            group[index] = await _replacement(backend, item, cause)


def _has_message(item: Input) -> bool:
    return not isinstance(item, (OutboxOnly, LocalReturn)) and not isinstance(item.message, Abort)


async def _replacement(
    backend: Backend, item: Queued | Passed | LocalAnswer | EarlyAnswer, cause: str
) -> Input:
    source, message = item.source, item.message
    if isinstance(message, Abort):
        return item
    # A borrowed message is left to the router that holds it. A start that has failed even with an
    # abort is a dead letter already.
    if source.delivery is None or (isinstance(message, Start) and message.abort is not None):
        return OutboxOnly(source)
    if isinstance(item, Queued):
        await reject_held(backend, source, cause)
    else:
        raw = encode_message(message)
        entry = item.entry if isinstance(item, LocalAnswer) else digest(raw.decode())
        identity = f"queue-{source.sequence}-{entry}"
        await store_dead_letter(backend, identity, backend.layout.step, raw, {}, cause)
    if (abort := abort_for(message, source.sequence, cause)) is not None:
        return replace(item, message=abort)
    return LocalReturn(source, item.entry) if isinstance(item, LocalAnswer) else OutboxOnly(source)
