"""Passing the messages between a job and a mailbox in memory, in place of through the queue.

The receiver applies a passed message under the same queued message as its sender did, so what it
owes in turn is set off for that message too. Only by passing it again can a router find that out.
So a redelivery takes the same way, and the entry stays until all that followed from it is done.
"""

from collections.abc import Callable
from functools import partial

from mesh.core.format.effects import Effect, OutboxEntry, Send
from mesh.core.format.messages import AnswerOffer, BeginWait, EndWait, Offer, WaitListed
from mesh.jsondata import is_surely_small
from mesh.limits import PART_BYTES
from mesh.router.actors import Actor
from mesh.router.in_flight import InFlight
from mesh.router.inputs import Input, OutboxOnly, Passed
from mesh.router.outbox import Outbox

_PASSED = frozenset({BeginWait, WaitListed, EndWait, Offer, AnswerOffer})
_MAX_PER_MESSAGE = 32
"""A signal may wake any number of jobs, and only the queue bounds how many are loaded at once."""


def may_pass(effect: Effect, source: InFlight) -> bool:
    if type(effect) is not Send or type(effect.message) not in _PASSED:
        return False
    if type(effect.message) is Offer and not is_surely_small(
        effect.message.signal.data, PART_BYTES
    ):
        return False
    source.passes += 1
    return source.passes <= _MAX_PER_MESSAGE


class Passing:
    def __init__(self, outbox: Outbox, submit: Callable[[str, Input], None]) -> None:
        self._outbox, self._submit = outbox, submit

    def send(self, actor: Actor, number: int, entry: OutboxEntry, source: InFlight) -> None:
        """Unless it was passed for this delivery of its message already."""
        assert isinstance(entry.effect, Send)
        message, passed = entry.effect.message, source.passed or {}
        if (actor.key, number) in passed:
            return
        passed[actor.key, number] = partial(actor.stored.setdefault, number, source.sequence)
        source.passed = passed
        if source.has_crashed:
            # It may be what kills routers. In the queue it is judged by itself.
            self._outbox.send(actor, None, entry, source)
            self._submit(message.to, OutboxOnly(source))
        else:
            self._submit(message.to, Passed(source, message))
