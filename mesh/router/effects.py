"""Sending the outbox: each effect becomes a write that is safe to repeat."""

from collections.abc import Awaitable, Callable
from functools import partial

import orjson

from mesh.core.job.attempts import task_for
from mesh.core.job.rows import FINISHED
from mesh.core.keys import digest
from mesh.core.state import State
from mesh.core.turn import Effect
from mesh.router.expiry import Expiry
from mesh.store.archive import trim
from mesh.store.backend import CODE, RESUMED, STATUS, Backend, encode_message
from mesh.store.dead_letters import bury
from mesh.store.reservations import claim
from mesh.store.timed_tasks import state_reply, timed_headers, withdraw
from mesh.transport import parts
from mesh.transport.port import MESSAGE_ID

Write = Callable[[], Awaitable[object]]


class Effects:
    def __init__(self, backend: Backend, expiry: Expiry) -> None:
        self._backend, self._expiry = backend, expiry
        self._transport, self._layout = backend.transport, backend.layout

    def write_for(self, key: str, state: State, effect: Effect) -> Write | None:
        """None if nothing needs to be stored. The write no longer depends on the state."""
        write: Write | None = getattr(self, "_" + effect["kind"])(key, state, effect)
        return write

    def _task(self, key: str, state: State, effect: Effect) -> Write | None:
        task = task_for(state, self._backend.catalog.flows[state.head["version"]], effect)
        if task is None:
            return None
        priority, envelope = task
        headers = {MESSAGE_ID: digest(effect["gid"], effect["step"], effect["retries"])}
        headers |= state.head.get("trace", {}) | timed_headers(envelope["metadata"])
        if effect.get("resumed"):
            headers[RESUMED] = "1"
        subject = self._layout.task(priority, envelope["metadata"]["topic"])
        raw, owner = orjson.dumps(envelope), self._layout.values(key)
        send = partial(parts.send, self._transport, subject, raw, owner, headers)
        if "queue_timeout_ms" not in envelope["metadata"]:
            return send

        async def send_and_tell() -> None:
            queued = state_reply(envelope["metadata"], "queued", "", sequence=await send())
            await self._backend.send_reply(queued)

        return send_and_tell

    def _withdraw(self, key: str, state: State, effect: Effect) -> Write:
        return partial(withdraw, self._backend, effect)

    def _send(self, key: str, state: State, effect: Effect) -> Write:
        return partial(self._backend.send, effect["message"])

    def _timer(self, key: str, state: State, effect: Effect) -> Write | None:
        message = effect["message"]
        if "step" in message:
            step = state.get("steps", message["step"])
            if step is None or step.get("timer") != message["timer"]:
                return None
        subject, raw = self._layout.timer(message["timer"]), encode_message(message)
        return partial(self._transport.schedule, subject, effect["at"], self._layout.step, raw)

    def _cancel(self, key: str, state: State, effect: Effect) -> Write:
        return partial(
            self._transport.purge, self._layout.queue, self._layout.timer(effect["timer"])
        )

    def _start(self, key: str, state: State, effect: Effect) -> Write:
        backend, start = self._backend, effect["start"]
        if start["id"] == start["life"] and "then" not in effect:
            return partial(claim, backend, start)

        async def write() -> None:
            is_claimed = await claim(backend, start)
            if "then" in effect:
                await backend.send(effect["then"])
            if is_claimed:
                return
            if effect["refused"] is not None:
                await backend.send(effect["refused"])
                return
            subject = f"{self._layout.root}.start.{start['topic']}"
            reason = f"Duplicate job: {start['id']}"
            await bury(backend, start["life"], subject, orjson.dumps(start["data"]), {}, reason)

        return write

    def _signal(self, key: str, state: State, effect: Effect) -> Write:
        return partial(self._backend.send_signal, effect["signal"])

    def _event(self, key: str, state: State, effect: Effect) -> Write:
        layout, body = self._layout, effect["body"]
        headers = {MESSAGE_ID: body["metadata"]["guid"], **state.head.get("trace", {})}
        subject, owner = layout.event(effect["topic"]), (layout.events, layout.event_parts)
        return partial(parts.send, self._transport, subject, orjson.dumps(body), owner, headers)

    def _done(self, key: str, state: State, effect: Effect) -> None:
        head = state.head
        if head["status"] in FINISHED:
            ended = {name: head.get(name) for name in ("life", "status", "error")}
            raw = orjson.dumps({**ended, "data": dict(state.rows("data"))})
            # An empty notice tells the waiter to read the journal.
            self._transport.notify(
                self._layout.done(key), raw if len(raw) < parts.PART_BYTES else b""
            )

    def _expire(self, key: str, state: State, effect: Effect) -> Write:
        return partial(self._expiry.plan, (key, effect["at"], state.head["carrier"]))

    def _trim(self, key: str, state: State, effect: Effect) -> Write:
        bounds, has_objects = effect.get("offload", []), "offloaded" in state.head
        return partial(trim, self._backend, key, effect["below"], bounds, has_objects)

    def _dead(self, key: str, state: State, effect: Effect) -> Write:
        subject, raw = f"{self._layout.root}.{effect['source']}", orjson.dumps(effect["data"])
        headers = {}
        if (effect.get("status", "success"), effect.get("code", 200)) != ("success", 200):
            headers = {STATUS: effect["status"], CODE: str(effect["code"])}
        return partial(bury, self._backend, effect["id"], subject, raw, headers, effect["reason"])
