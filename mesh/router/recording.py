"""Appending a record that may hold large values. Those are stored first."""

from collections.abc import Awaitable, Callable, Sequence

from mesh.core.format.job import StoredJob
from mesh.core.format.messages import Reply, Start
from mesh.core.format.record import Draft
from mesh.core.format.state import State
from mesh.core.job.tasks import task_step
from mesh.core.values.cover import Parts
from mesh.core.values.held import HeldValues
from mesh.router.actors import Actor
from mesh.router.inputs import Queued
from mesh.store.backend import Backend
from mesh.store.values import StoringValues, without_values
from mesh.transport.port import Conflict, StoreFull

_MODEST_BYTES = 4 * 1024 * 1024


def usable_values(state: State, item: Queued) -> Sequence[Parts]:
    """Ask just before the message is applied. A repeat's parts may be about to be trimmed."""
    message = item.message
    if not isinstance(state, StoredJob):
        return ()
    if isinstance(message, Start):
        return () if state.head.exists else item.values
    if not isinstance(message, Reply) or message.status == "pending":
        return ()
    return item.values if task_step(state, message.metadata.attempt) else ()


async def append_with_values(
    backend: Backend,
    actor: Actor,
    draft: Draft,
    now: int,
    size: int,
    append: Callable[[Draft], Awaitable[None]],
) -> None:
    """`size` is that of the encoded draft, or 0 if that was not worth finding out."""
    journal, storing = (
        actor.journal,
        StoringValues(backend.writer, backend.layout.values(actor.key)),
    )
    if journal.values is None or journal.is_new_run or journal.may_be_purged(now):
        journal.values = HeldValues()
    held, is_modest = journal.values, 0 < size < _MODEST_BYTES
    try:
        draft = await without_values(storing, held, draft, actor.offered, is_modest=is_modest)
        await append(draft)
    except (Conflict, StoreFull):
        held.fill(journal.state)
        await storing.take_back()
        raise
