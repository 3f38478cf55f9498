"""`durability: async`: running brief shortcut steps ahead of the record that will hold them all.

Their replies join the turn's group, so the turn can still be taken again after a conflict. Only
a lone step with no other effect runs ahead, and never one with an `undo`: its success must not be
forgotten. A handler that turns out slow is recorded as running, like any other local entry.
"""

import asyncio
from collections.abc import Callable

from mesh.core.job.attempts import task_for
from mesh.core.job.machine import apply
from mesh.core.turn import Effect, Message, Turn
from mesh.router.actors import Actor, Input
from mesh.store.timed_tasks import is_timed
from mesh.worker.pool import Pool

_RUN_SECONDS = 0.05


class Relay:
    """Keeps a handler's answers until its task has an outbox entry to answer."""

    def __init__(self, effect: Effect) -> None:
        self._task = _identity(effect)
        self.heard: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.answers: list[Message | None] = []
        self._pass_on: Callable[[Message | None], None] = self.answers.append

    def is_for(self, effect: Effect) -> bool:
        return effect["kind"] == "task" and _identity(effect) == self._task

    def answer(self, message: Message | None) -> None:
        self._pass_on(message)
        self.stop_waiting()

    def stop_waiting(self) -> None:
        if not self.heard.done():
            self.heard.set_result(None)

    def attach(self, answer: Callable[[Message | None], None]) -> None:
        self._pass_on = answer
        for message in self.answers:
            answer(message)


def _identity(effect: Effect) -> tuple[str, str, int]:
    return effect["gid"], effect["step"], effect["retries"]


def may_run_ahead(actor: Actor, turn: Turn, group: list[Input]) -> bool:
    """Only from a record that this process has just written: a cached state proves nothing."""
    return (
        turn.state.head["config"].get("durability") == "async"
        and len(group) == actor.running == 1
        and group[0].answers is not None
        and group[0].is_last_answer
        and not group[0].misplaced
        # After a slow step, another router may long since have interrupted the job.
        and turn.now - turn.state.committed_head["updated"] <= _RUN_SECONDS * 1000
    )


async def run_ahead(
    actor: Actor, turn: Turn, group: list[Input], pool: Pool, now_ms: Callable[[], int]
) -> None:
    loop, first = asyncio.get_running_loop(), group[0]
    deadline = loop.time() + _RUN_SECONDS
    flow = turn.flows[turn.state.head["version"]]
    activities = flow.graphs[turn.state.head["topic"]].activities
    while len(turn.effects) == 1 and not actor.inbox and loop.time() < deadline:
        effect = turn.effects[0]
        task = task_for(turn.state, flow, effect) if effect["kind"] == "task" else None
        if task is None:
            return
        metadata = task[1]["metadata"]
        activity, topic = activities.get(metadata["aid"]), metadata["topic"]
        if activity is None or activity.is_undoable or is_timed(metadata):
            return
        if not pool.claim(topic):
            return
        pool.unclaim(topic)
        if not pool.topics[topic].is_fast:
            return
        relay = actor.relay = Relay(effect)
        pool.submit_local(*task, turn.state.head.get("trace"), relay.answer)
        timer = loop.call_later(_RUN_SECONDS, relay.stop_waiting)
        await relay.heard
        timer.cancel()
        reply = relay.answers[0] if len(relay.answers) == 1 else None
        if reply is None or reply["status"] == "pending":
            return
        actor.relay = None
        first.carrier.holds += 1
        group.append(Input(reply, first.carrier, follows=first))
        turn.effects.clear()
        turn.now = now_ms()
        apply(turn, reply)
