"""The commit protocol: apply, append with the expected sequence, send the outbox, acknowledge.

All messages that wait for one machine go into one record. A cached state may be stale at any
time: an append proves that it was not, and a turn that appends nothing is trusted only after a
read from the leader. After any doubt the state is read and the messages are applied again, which
is safe because every machine recognises a repeat.
"""

import asyncio
import logging
import random
from functools import partial

import orjson

from mesh.core.job.commands import abort_for
from mesh.core.keys import kind_of_key
from mesh.core.machines import machine_for
from mesh.core.turn import FlowNeeded, Turn
from mesh.core.upkeep import seal
from mesh.errors import InvalidData, NewerFormat, ServerError, UnknownVersion
from mesh.jsondata import Object
from mesh.router.actors import Actor, Actors, Input
from mesh.router.async_durability import may_run_ahead
from mesh.router.in_flight import PROOF_MS, SETBACK_SECONDS, Carrier, Carriers
from mesh.router.outbox import Outbox, accept, owned_by, recall_local
from mesh.router.reports import report
from mesh.router.watermark import Horizon
from mesh.store.backend import Backend, encode_message
from mesh.store.dead_letters import bury
from mesh.store.incoming import reject
from mesh.store.journals import catch_up
from mesh.supervisor import Background
from mesh.transport import parts
from mesh.transport.port import Conflict

logger = logging.getLogger("mesh")


class Committer:
    def __init__(
        self,
        backend: Backend,
        carriers: Carriers,
        outbox: Outbox,
        horizon: Horizon,
        background: Background,
    ) -> None:
        self._backend, self._transport = backend, backend.transport
        self._carriers, self._outbox = carriers, outbox
        self._horizon, self._background = horizon, background
        self._actors = Actors(backend.layout)
        self._loop = asyncio.get_running_loop()
        self.records = 0
        self.setbacks = 0
        """How often messages were handed back unapplied."""
        outbox.submit = self.submit

    def submit(self, key: str, item: Input) -> None:
        # A start expects an empty journal, and its append will show if that is wrong.
        is_start = item.message is not None and item.message["type"] == "start"
        actor = self._actors.get(key, expect_none=is_start)
        item.carrier.holds += 1
        actor.inbox.append(item)
        if not actor.busy:
            actor.busy = True
            self._background.spawn(self._work(actor))
        elif actor.waiter is not None and not actor.waiter.done():
            actor.waiter.set_result(None)

    async def _work(self, actor: Actor) -> None:
        while actor.inbox or actor.running:
            if not actor.inbox:
                actor.waiter = self._loop.create_future()
                await actor.waiter
            group = actor.take_group()
            try:
                try:
                    await self._commit(actor, group)
                except ServerError as error:
                    commit = partial(self._commit, actor, group)
                    await self._backend.retries.again("write a journal", commit, error)
            except Exception as error:
                unforeseen = not isinstance(error, NewerFormat)
                logger.error("%s must wait: %s", actor.key, error, exc_info=unforeseen)
                group, actor.inbox, actor.stale = group + actor.inbox, [], True
                self.setbacks += 1
                for item in group:
                    item.misplaced = True
                    self._carriers.hand_back(item.carrier, SETBACK_SECONDS)
                self._outbox.dispatch(actor, group, {}, [])
            for item in group:
                self._carriers.let_go(item.carrier)
        actor.busy = False
        self._actors.rest(actor)

    async def _commit(self, actor: Actor, group: list[Input]) -> None:
        conflicts = 0
        while True:
            confirmed = actor.stale
            if actor.stale:
                await asyncio.gather(*map(self._carriers.prove, self._unproven(group)))
                actor.journal = await catch_up(self._backend, actor.key, actor.journal)
            turn = await self._take_turn(actor, group)
            state, actor.stale = turn.state, True
            if not confirmed and "config" in state.head and may_run_ahead(actor, turn, group):
                try:
                    await self._outbox.run_ahead(actor, turn, group)
                except Exception:
                    # Taking the turn again meets the same trouble, and knows what to do about it.
                    state.roll_back()
                    continue
            if self._unproven(group):
                # The message is old, or the process was frozen, perhaps until after a purge.
                state.roll_back()
                continue
            owned = owned_by(group)
            recall_local(actor, owned)
            if state.changed:
                try:
                    await self._append(actor, turn, group, owned)
                except Conflict:
                    await asyncio.sleep(random.random() * min(0.001 * conflicts, 0.05))
                    conflicts += 1
                    continue
                except (InvalidData, orjson.JSONEncodeError) as error:
                    await self._condemn(actor, group, f"its state cannot be stored: {error}")
                    continue
                self._outbox.dispatch(actor, group, owned, [])
                if turn.events:
                    report(self._backend.layout.app, turn)
            elif confirmed:
                self._outbox.dispatch(actor, group, owned, turn.effects)
            else:
                continue
            actor.stale = False
            return

    def _unproven(self, group: list[Input]) -> list[Carrier]:
        oldest = self._transport.now_ms() - PROOF_MS
        return [
            item.carrier
            for item in group
            if item.carrier.proven_ms < oldest and not item.carrier.abandoned
        ]

    async def _take_turn(self, actor: Actor, group: list[Input]) -> Turn:
        catalog, state, apply = self._backend.catalog, actor.journal.state, machine_for(actor.key)
        while True:
            now = self._transport.now_ms()
            turn = Turn(actor.key, state, now, catalog.flows, catalog.active_version)
            turn.is_heavy = actor.journal.is_heavy
            item = group[0]
            try:
                if "version" in state.head:
                    turn.flow(state.head["version"])
                for item in group:
                    turn.carrier = item.carrier.sequence
                    turn.gives_way = self._outbox.hands_on(state, item)
                    if accept(state, item) and item.message is not None:
                        apply(turn, item.message)
            except FlowNeeded as needed:
                state.roll_back()
                try:
                    await catalog.flow(needed.version)
                except UnknownVersion as error:
                    await self._condemn(actor, [item], str(error))
            except Exception as error:
                state.roll_back()
                logger.exception("a message for %s could not be applied", actor.key)
                await self._condemn(actor, [item], f"{type(error).__name__}: {error}")
            else:
                return turn

    async def _condemn(self, actor: Actor, group: list[Input], cause: str) -> None:
        """Put what cannot be applied in the dead letters, and fail its job in its place."""
        if all(item.message is None or item.message["type"] == "abort" for item in group):
            raise RuntimeError(cause)
        for item in group:
            message, carrier = item.message, item.carrier
            if message is None or carrier.delivery is None or "abort" in message:
                item.message = None
                continue
            if item.answers is None and item.follows is None:
                await reject(self._backend, carrier.delivery, cause)
            else:
                identity = f"queue-{carrier.sequence}-{item.answers}"
                raw = encode_message({**message, "to": actor.key})
                await bury(self._backend, identity, self._backend.layout.step, raw, {}, cause)
            is_job = kind_of_key(actor.key) == "job"
            item.message = abort_for(message, carrier.sequence, cause) if is_job else None
            if item.message is not None and "status" in message:
                item.message["status"] = message["status"]

    async def _append(
        self, actor: Actor, turn: Turn, group: list[Input], owned: dict[int, Carrier]
    ) -> None:
        journal, head = actor.journal, turn.state.head
        for item in group:
            if item.carrier.sequence > head.get("carrier", 0):
                head["carrier"] = item.carrier.sequence
        claims = self._outbox.choose_local(actor, turn, owned)
        try:
            seal(turn, actor.stored, self._horizon.floor, self._horizon.sequence, journal)
            record = journal.draft(turn.events)
            raw = _encode(record)
            sequence = await parts.send(
                self._transport, actor.subject, raw, actor.parts, None, journal.sequence
            )
        except BaseException:
            turn.state.roll_back()
            raise
        finally:
            self._outbox.unclaim(claims)
        journal.written(record, sequence, len(raw))
        if actor.stored:
            actor.forget_pruned()
        self.records += 1


def _encode(record: Object) -> bytes:
    if record["head"].get("status") == "failed":
        return orjson.dumps(record)
    # orjson bounds nesting. Spare levels now leave room for the record that would fail the job.
    return orjson.dumps([[[[record]]]])[4:-4]
