"""What workers and routers tell a job about a task that has a timeout; see `core.job.timeouts`."""

import asyncio
from contextlib import suppress
from urllib.parse import quote, unquote

import orjson

from mesh.core.turn import Effect, Message
from mesh.jsondata import Object
from mesh.store.backend import Backend
from mesh.transport.port import Delivery, Headers, NoListener, Stored

TIMED = "Mesh-Timed"
"""On a timed task: what a reply needs of its metadata, so that its body need not be read."""

_ASK_SECONDS = 0.25
_STARTED_SECONDS = 1.0


def is_timed(metadata: Object) -> bool:
    return "timeout_ms" in metadata or "queue_timeout_ms" in metadata


def timed_headers(metadata: Object) -> Headers:
    if not is_timed(metadata):
        return {}
    step = {name: metadata[name] for name in ("guid", "jid", "gid", "aid", "dad", "try")}
    return {TIMED: quote(orjson.dumps(step))}


def state_reply(metadata: Object, state: str, identity: str, **data: int) -> Message:
    reply = {"type": "response", "status": "pending", "code": 202, "data": data, "id": identity}
    return reply | {"metadata": metadata | {"state": state}}


def stored_state_reply(task: Stored, state: str, **data: int) -> Message | None:
    """None if the task is not a timed one. Its place in the queue will identify the reply."""
    with suppress(KeyError, ValueError, TypeError):
        metadata = orjson.loads(unquote(task.headers[TIMED]))
        return state_reply(metadata, state, "", sequence=task.sequence, **data)
    return None


def say_not_started(backend: Backend, task: Delivery, state: str) -> None:
    """Unconfirmed, since a task is handed back where nothing can wait for the server."""
    if TIMED in task.headers and (reply := stored_state_reply(task, state, delivery=task.count)):
        backend.transport.notify(backend.layout.reply, orjson.dumps(reply))


async def has_python_worker(backend: Backend, topic: str, seconds: float = _ASK_SECONDS) -> bool:
    """Those listen for calls, which the server knows even of one that is too busy to answer."""
    try:
        with suppress(TimeoutError):
            await backend.transport.ask(backend.layout.call(topic), b"", seconds)
    except NoListener:
        return False
    return True


async def withdraw(backend: Backend, effect: Effect) -> None:
    """Remove a task that has timed out, and answer for it if no worker ever had it.

    Where a success would need undoing, the task stays if a worker could be taking it now. A Python
    worker says that it starts before it asks whether it may, so with those the job can tell.
    """
    transport, sequence = backend.transport, effect["sequence"]
    spec = backend.layout.task_consumer(effect["priority"], effect["topic"])
    consumer = await transport.consumer(spec.stream, spec.name)
    is_untouched = consumer is None or consumer.delivered < sequence
    is_idle = consumer is None or consumer.paused or not (consumer.held or consumer.pulls)
    if effect["needs_answer"] and not (is_untouched and is_idle):
        if await has_python_worker(backend, effect["topic"]):
            # Time for a `started` that another router holds to reach the job.
            await asyncio.sleep(_STARTED_SECONDS)
            await backend.send_reply(state_reply(effect["metadata"], "closed", ""))
        return
    await transport.delete(spec.stream, sequence)
    if is_untouched:
        data = {"message": f"{effect['topic']} was not started in time"}
        reply = {"metadata": effect["metadata"], "status": "error", "code": 408, "data": data}
        await backend.send_reply(reply)
