"""What workers and routers tell a job about a task that has a timeout; see `core.job.timeouts`."""

import asyncio
from contextlib import suppress
from urllib.parse import quote, unquote

from msgspec import DecodeError, json

from mesh.core.format.base import replace
from mesh.core.format.codec import encode
from mesh.core.format.effects import WithdrawTask
from mesh.core.format.messages import Reply
from mesh.core.format.tasks import TaskMetadata
from mesh.names import TaskState
from mesh.store.backend import Backend
from mesh.transport.port import Delivery, Headers, NoListener, Stored

TIMED = "Mesh-Timed"
"""On a timed task: what a notice needs of its metadata, so that its body need not be read."""
_ASK_SECONDS = 0.25
_STARTED_SECONDS = 1.0


def timed_headers(metadata: TaskMetadata) -> Headers:
    if not metadata.is_timed:
        return {}
    return {TIMED: quote(encode(replace(metadata, telemetry=None, links=None)))}


def notice(metadata: TaskMetadata, state: TaskState, identity: str = "", **facts: int) -> Reply:
    """Without an id, its place in the queue identifies it."""
    metadata = replace(metadata, state=state)
    return Reply(metadata=metadata, status="pending", code=202, data=facts, id=identity)


def handed_back(metadata: TaskMetadata) -> Reply:
    """For a task that came by the shortcut, and is to be queued."""
    return notice(metadata, "returned", direct=1)


def notice_of(task: Stored, state: TaskState, **facts: int) -> Reply | None:
    """None if the task is not a timed one."""
    with suppress(KeyError, DecodeError):
        metadata = json.decode(unquote(task.headers[TIMED]), type=TaskMetadata)
        return notice(metadata, state, "", sequence=task.sequence, **facts)
    return None


def say_not_started(backend: Backend, task: Delivery, state: TaskState) -> None:
    """Unconfirmed, since a task is handed back where nothing can wait for the server."""
    if TIMED in task.headers and (reply := notice_of(task, state, delivery=task.count)):
        backend.transport.notify(backend.layout.reply, encode(reply))


async def has_python_worker(backend: Backend, topic: str, seconds: float = _ASK_SECONDS) -> bool:
    """Python workers listen for calls. The server knows of a listener even if it is too busy to
    answer."""
    try:
        with suppress(TimeoutError):
            await backend.transport.ask(backend.layout.call(topic), b"", seconds)
    except NoListener:
        return False
    return True


async def withdraw(backend: Backend, effect: WithdrawTask) -> None:
    """Remove a task that has timed out, and answer for it if no worker ever had it.

    Where a success would need undoing, the task stays if a worker could be taking it now. A Python
    worker says that it starts before it asks whether it may, so with those the job can tell.
    """
    transport, sequence, topic = backend.transport, effect.task_sequence, effect.metadata.topic
    spec = backend.layout.task_consumer(effect.priority, topic)
    consumer = await transport.consumer(spec.stream, spec.name)
    is_untouched = consumer is None or consumer.delivered < sequence
    is_idle = consumer is None or consumer.paused or not (consumer.held or consumer.pulls)
    if effect.needs_answer and not (is_untouched and is_idle):
        if await has_python_worker(backend, topic):
            # Time for a `started` that another router holds to reach the job.
            await asyncio.sleep(_STARTED_SECONDS)
            await backend.send_reply(notice(effect.metadata, "closed"))
        return
    await transport.delete(spec.stream, sequence)
    if is_untouched:
        data = {"message": f"{topic} was not started in time"}
        reply = Reply(metadata=effect.metadata, status="error", code=408, data=data)
        await backend.send_reply(reply)
