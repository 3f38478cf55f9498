"""Rate limits. All workers share one stored value per topic: when its last task started."""

import asyncio

import orjson

from mesh.errors import ServerError
from mesh.store.backend import Backend
from mesh.store.retries import jittered
from mesh.transport.port import Conflict

_RECHECK_SECONDS = 0.25
_CATCH_UP_MS = 20
"""A turn taken up to this late counts as on time, or small delays would lower the rate."""


async def wait_for_turn(backend: Backend, topic: str) -> None:
    while throttle := backend.catalog.throttle(topic):
        seconds = _RECHECK_SECONDS
        try:
            if not throttle.paused and throttle.rate is not None:
                seconds = await _take_turn(backend, topic, throttle.rate)
        except Conflict:
            continue
        except ServerError as error:
            backend.retries.note("keep to a rate limit", error)
            seconds = jittered(seconds)
        if not seconds:
            return
        await asyncio.sleep(min(seconds, _RECHECK_SECONDS))


async def _take_turn(backend: Backend, topic: str, rate: float) -> float:
    """Returns 0 if this worker got the turn, or else the seconds until the next one."""
    transport, subject = backend.transport, backend.layout.rate(topic)
    last = await transport.last(backend.layout.notes, subject)
    now = transport.now_ms()
    due: float = orjson.loads(last.data) + 1000 / rate if last else now
    if due > now:
        return max(due - now, 1) / 1000
    passed = orjson.dumps(max(due, now - _CATCH_UP_MS))
    await transport.append(subject, passed, expect=last.sequence if last else 0)
    return 0
