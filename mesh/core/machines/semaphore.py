"""The semaphore machine: at most `limit` jobs hold one concurrency key, and the rest queue.

A job that awaits a descendant under its own key lends it its place, to one descendant at a time, or
neither could ever go on. Such borrowers also take free places first: an admitted job needs them.
"""

from collections.abc import Mapping
from typing import assert_never

from mesh.core.format import messages
from mesh.core.format.base import replace
from mesh.core.format.machines import LimitWatch, StoredSemaphore, Ticket
from mesh.core.format.values import ConcurrencyRule
from mesh.core.keys import run_id_of
from mesh.core.machines.limits import LIMITS_KEY
from mesh.core.turn import Turn

SemaphoreTurn = Turn[StoredSemaphore]


def apply(turn: SemaphoreTurn, message: messages.SemaphoreMessage) -> None:
    state, watch = turn.state, turn.state.head.watch
    match message:
        case messages.Acquire():
            if turn.first_time(message.generation_id):
                _acquire(turn, message)
        case messages.Release():
            # Marking the id stops an `Acquire` that this message has overtaken.
            turn.first_time(message.generation_id)
            _release(turn, message.generation_id)
        case messages.NewLimit():
            if (
                watch is not None
                and message.watch == watch.id
                and message.revision >= watch.revision
            ):
                state.head.watch = replace(watch, limit=message.limit, revision=message.revision)
        case _:
            assert_never(message)
    if state.changed:
        _fill_places(turn)
        _watch_limit(turn, None if isinstance(message, messages.NewLimit) else message.rule)
        turn.expire(None if state.holders else turn.now)


def _acquire(turn: SemaphoreTurn, message: messages.Acquire) -> None:
    state = turn.state
    state.head.limit = message.limit
    state.waiting.put(message.generation_id, message.job)
    if message.lender is not None:
        state.borrowers.put(message.generation_id, message.lender)
        _lend(turn, message.lender)
    else:
        _enqueue(state, Ticket(message.generation_id, message.ticket))


def _release(turn: SemaphoreTurn, job: str) -> None:
    state = turn.state
    state.waiting.pop(job)
    state.borrowers.pop(job)
    if state.holders.pop(job) is None:
        return
    lender, borrower = state.loans.pop(job), _first_with(state.loans, run_id_of(job))
    if borrower is not None and lender is not None:
        state.loans.put(borrower, lender)
    elif borrower is not None:
        state.loans.pop(borrower)
    elif lender is not None:
        _lend(turn, lender)


def _first_with(lenders: Mapping[str, str], run_id: str) -> str | None:
    return next((job for job, lender in lenders.items() if lender == run_id), None)


def _lend(turn: SemaphoreTurn, lender: str) -> None:
    state = turn.state
    borrower = _first_with(state.borrowers, lender)
    if borrower is None or _first_with(state.loans, lender) is not None:
        return
    if lender in state.holders or lender in map(run_id_of, state.holders):
        state.loans.put(borrower, lender)
        _grant(turn, borrower)


def _enqueue(state: StoredSemaphore, entry: Ticket) -> None:
    """Keep the queue in the order of the jobs' starts. Requests arrive nearly in that order."""
    position = state.head.back = state.head.back + 1
    while (ahead := state.queue.get(position - 1)) and ahead.ticket > entry.ticket:
        state.queue.put(position, ahead)
        position -= 1
    state.queue.put(position, entry)


def _fill_places(turn: SemaphoreTurn) -> None:
    state, head = turn.state, turn.state.head
    limit = (head.watch and head.watch.limit) or head.limit
    while (state.borrowers or state.queue) and len(state.holders) - len(state.loans) < limit:
        if state.borrowers:
            _grant(turn, next(iter(state.borrowers)))
        else:
            head.front += 1
            _grant(turn, state.queue[head.front].generation_id)
            state.queue.pop(head.front)


def _grant(turn: SemaphoreTurn, job: str) -> None:
    state = turn.state
    state.borrowers.pop(job)
    if (key := state.waiting.pop(job)) is not None:
        state.holders.put(job, key)
        turn.send(messages.Grant(key, job))
        # A job that is retried may find its descendants waiting.
        _lend(turn, run_id_of(job))


def _watch_limit(turn: SemaphoreTurn, rule: ConcurrencyRule | None) -> None:
    """From when a job has to wait until the key is idle, follow the active version's limit."""
    head, state = turn.state.head, turn.state
    if head.watch is not None and (not state.holders or rule not in (None, head.watch.rule)):
        turn.send(messages.UnwatchLimit(LIMITS_KEY, head.watch.id))
        head.watch = None
        _fill_places(turn)
    if head.watch is None and rule is not None and state.waiting:
        head.watch = LimitWatch(f"{turn.key}-{turn.sequence}-{state.next_serial()}", rule)
        turn.send(messages.WatchLimit(LIMITS_KEY, head.watch.id, turn.key, rule))
