"""Setting off a machine's outbox: as writes, or through the shortcut.

An entry marked `local` is carried out in this process while its carrier is kept alive, and its
answer is applied from memory under the same carrier. Whoever holds the carrier and finds a local
entry that it is not carrying out first records the entry as queued, and then sends it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from mesh.core.job.attempts import task_for
from mesh.core.state import State
from mesh.core.turn import Effect, Message, Turn
from mesh.errors import ServerError
from mesh.router.actors import Actor, Input
from mesh.router.async_durability import run_ahead
from mesh.router.effects import Effects, Write
from mesh.router.in_flight import SETBACK_SECONDS, Carrier, Carriers
from mesh.store.backend import Backend
from mesh.supervisor import Background
from mesh.worker.pool import Pool

logger = logging.getLogger("mesh")

CHAIN_SECONDS = 1.0
"""After this long a chain goes back to the queue, so that long loops starve nobody."""
_HAND_ON_SECONDS = CHAIN_SECONDS / 2
_INSTANT_SECONDS = 0.001


def accept(state: State, item: Input) -> bool:
    """An answer from memory counts only while its entry is local; else its carrier may be gone."""
    if item.answers is None:
        return not item.carrier.abandoned and not (item.follows and item.follows.misplaced)
    entry = state.get("outbox", item.answers)
    is_local = (
        entry is not None and entry.get("local") and entry["carrier"] == item.carrier.sequence
    )
    item.misplaced = item.carrier.abandoned or not is_local
    if item.misplaced:
        return False
    if item.message is None:
        state.put("outbox", item.answers, _queued(entry))
    elif item.is_last_answer:
        state.pop("outbox", item.answers)
    return True


def recall_local(actor: Actor, owned: dict[int, Carrier]) -> None:
    state = actor.journal.state
    for number, effect in state.rows("outbox").items():
        carrier = owned.get(effect["carrier"])
        if carrier is not None and effect.get("local") and actor.local.get(number) is not carrier:
            state.put("outbox", number, _queued(effect))


def _queued(effect: Effect) -> Effect:
    return {**effect, "local": False, "resumed": True}


def owned_by(group: list[Input]) -> dict[int, Carrier]:
    return {
        item.carrier.sequence: item.carrier
        for item in group
        if item.carrier.delivery is not None and not item.carrier.abandoned
    }


class Outbox:
    submit: Callable[[str, Input], None]

    def __init__(
        self,
        backend: Backend,
        carriers: Carriers,
        effects: Effects,
        pool: Pool | None,
        background: Background,
    ) -> None:
        self._backend, self._carriers, self._effects = backend, carriers, effects
        self._pool, self._background = pool, background
        self._loop = asyncio.get_running_loop()
        self.open = True

    def choose_local(self, actor: Actor, turn: Turn, owned: dict[int, Carrier]) -> list[str]:
        """Mark the new effects that take the shortcut. Gives the topics of the slots claimed."""
        claims: list[str] = []
        recent = self._loop.time() - CHAIN_SECONDS
        for effect in turn.effects if self.open else ():
            carrier = owned.get(effect["carrier"])
            if carrier is not None and actor.relay is not None and actor.relay.is_for(effect):
                effect["local"] = True
                continue
            # What may have killed a process before must answer for itself, as a queued task.
            if carrier is None or carrier.received < recent or carrier.is_redelivered:
                continue
            if effect["kind"] == "timer" and "by_server" not in effect:
                effect["local"] = effect["at"] - turn.now <= self._backend.short_wait_ms
            elif effect["kind"] == "task" and self._pool is not None:
                step = turn.state.get("steps", effect["step"])
                if step is not None and self._pool.claim(step["topic"]):
                    effect["local"] = True
                    claims.append(step["topic"])
        return claims

    def hands_on(self, state: State, item: Input) -> bool:
        """Whether a chain that is nearly over should go on as one message, not as its next tasks.

        Tasks that take no time gain nothing from other workers. Their replies would reach every
        router, and all would then contend for one journal.
        """
        if self._pool is None or item.carrier.received > self._loop.time() - _HAND_ON_SECONDS:
            return False
        if item.message is None or item.message["type"] != "response":
            return False
        metadata = item.message["metadata"]
        step = state.get("steps", metadata["aid"] + metadata["dad"])
        topic = self._pool.topics.get(step.get("topic")) if step else None
        return topic is not None and topic.seconds is not None and topic.seconds < _INSTANT_SECONDS

    async def run_ahead(self, actor: Actor, turn: Turn, group: list[Input]) -> None:
        if self._pool is not None and self.open:
            await run_ahead(actor, turn, group, self._pool, self._backend.transport.now_ms)

    def unclaim(self, claims: list[str]) -> None:
        if self._pool is not None:
            for topic in claims:
                self._pool.unclaim(topic)

    def dispatch(
        self, actor: Actor, group: list[Input], owned: dict[int, Carrier], unrecorded: list[Effect]
    ) -> None:
        """Set off all that this group's carriers still owe, whoever recorded it."""
        for item in group:
            if item.answers is not None:
                self._close_local(actor, item)
        for number, effect in actor.journal.state.rows("outbox").items():
            carrier = owned.get(effect["carrier"])
            if carrier is None or carrier.abandoned:
                continue
            if effect.get("local"):
                if actor.local.get(number) is not carrier:
                    actor.local[number] = carrier
                    self._start_local(actor, number, effect, carrier)
            elif actor.sent.get(number) is not carrier:
                actor.sent[number] = carrier
                self._send(actor, number, effect, carrier)
        for effect in unrecorded:
            if effect["carrier"] in owned:
                self._send(actor, "", effect, owned[effect["carrier"]])
        actor.relay = None

    def _send(self, actor: Actor, number: str, effect: Effect, carrier: Carrier) -> None:
        def finish() -> None:
            if number and not carrier.abandoned:
                actor.stored[number] = carrier.sequence
            self._carriers.let_go(carrier)

        async def see_stored(write: Write, first: Awaitable[object]) -> None:
            try:
                await self._until_stored(carrier, write, first)
            except Exception:
                logger.exception("an effect of %s could not be sent", actor.key)
                self._carriers.hand_back(carrier, SETBACK_SECONDS)
            finish()

        def on_answer(write: Write, first: asyncio.Future[object]) -> None:
            if first.cancelled():
                return
            if first.exception() is None or carrier.abandoned:
                finish()
            else:
                self._background.spawn(see_stored(write, first))

        carrier.holds += 1
        write = self._effects.write_for(actor.key, actor.journal.state, effect)
        if write is None:
            finish()
            return
        first = (
            self._write_proven(carrier, write) if self._carriers.needs_proof(carrier) else write()
        )
        # Most writes are one request that succeeds, and need no task.
        if not asyncio.isfuture(first):
            first = self._background.adopt(asyncio.ensure_future(first))
        first.add_done_callback(partial(on_answer, write))

    async def _until_stored(self, carrier: Carrier, write: Write, first: Awaitable[object]) -> None:
        try:
            await first
        except ServerError as error:
            again = partial(self._write_proven, carrier, write)
            await self._backend.retries.again("send an effect", again, error)

    async def _write_proven(self, carrier: Carrier, write: Write) -> None:
        if await self._carriers.prove(carrier):
            await write()

    def _start_local(self, actor: Actor, number: str, effect: Effect, carrier: Carrier) -> None:
        def answer(message: Message | None) -> None:
            item = Input(message, carrier, number)
            self.submit(actor.key, item)
            if item.is_last_answer:
                self._carriers.let_go(carrier)

        actor.running += 1
        carrier.holds += 1
        state = actor.journal.state
        if effect["kind"] == "timer":
            self._background.spawn(self._wait(effect, answer))
        elif actor.relay is not None and actor.relay.is_for(effect):
            actor.relay.attach(answer)
        elif task := task_for(state, self._backend.catalog.flows[state.head["version"]], effect):
            assert self._pool is not None
            self._pool.submit_local(*task, state.head.get("trace"), answer)
        else:
            answer(None)

    async def _wait(self, effect: Effect, answer: Callable[[Message | None], None]) -> None:
        await asyncio.sleep((effect["at"] - self._backend.transport.now_ms() + 1) / 1000)
        answer(effect["message"])

    def _close_local(self, actor: Actor, item: Input) -> None:
        assert item.answers is not None
        if item.is_last_answer:
            actor.running -= 1
            if actor.local.get(item.answers) is item.carrier:
                del actor.local[item.answers]
        if item.misplaced and item.message is not None and item.message["type"] == "response":
            # Another router has taken the carrier over, but the handler's work need not be lost.
            self._background.spawn(self._forward(item.message))

    async def _forward(self, reply: Message) -> None:
        await self._backend.retries.forever(
            "send a reply", partial(self._backend.send_reply, reply)
        )
