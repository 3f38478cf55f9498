"""The mailbox machine: the signals and the waiting hooks of one topic and key.

It offers one signal at a time to all who wait. Each says yes or no, because its wait may just have
closed. A signal that nobody took stays at the front, unless it did not fit a hook's schema or is
one of the `leftovers` of an earlier job: then it becomes a dead letter. A wait whose time is up is
closed only once it has been offered every signal that was stored in time.

A signal that hooks match in several ways has a copy in the mailbox of each. Once one copy is taken
the others are *spent*, and wake only those who were waiting when they came.
"""

from typing import assert_never

from msgspec.structs import astuple

from mesh.core.format import messages
from mesh.core.format.base import replace
from mesh.core.format.effects import CancelTimer, StoreDeadLetter
from mesh.core.format.machines import OpenOffer, StoredMailbox
from mesh.core.format.values import ReceivedSignal
from mesh.core.machines import leftovers
from mesh.core.signals import SIGNAL_LIFETIME_MS, lifetime_ms
from mesh.core.turn import Turn

MailboxTurn = Turn[StoredMailbox]

_LEFT_OVER = (
    "the signal was left over from an earlier job with the same key, so a later job passed it "
    "over; `queue: true` on the hook would take it"
)


def apply(turn: MailboxTurn, message: messages.MailboxMessage) -> None:
    match message:
        case messages.Deliver():
            _on_signal(turn, message)
        case messages.BeginWait():
            _on_begin_wait(turn, message)
        case messages.CloseWait():
            _on_close_wait(turn, message)
        case messages.CatchUp():
            _on_catch_up(turn, message)
        case messages.EndWait():
            _on_end_wait(turn, message)
        case messages.AnswerOffer():
            _on_answer(turn, message)
        case messages.CopyTaken():
            _on_copy_taken(turn, message.sequence)
        case messages.Timer():
            _on_timer(turn, message)
        case _:
            assert_never(message)
    state, head = turn.state, turn.state.head
    if not state.changed:
        return
    if head.offer is None:
        _offer_next(turn)
    if state.closing:
        _close_waits(turn)
    if state.catching_up:
        _report_caught_up(turn)
    _watch_expiry(turn)
    is_idle = not state.signals and not state.waiters and head.offer is None
    needed_until = max(turn.now, head.ids_kept_until, leftovers.needed_until(state))
    turn.expire(needed_until if is_idle else None)


def _on_signal(turn: MailboxTurn, message: messages.Deliver) -> None:
    state, head, signal = turn.state, turn.state.head, message.signal
    # Routers apply a topic's signals in queue order, so one number recognises every redelivery.
    if turn.sequence <= head.received:
        return
    head.received = turn.sequence
    if signal.guid and not turn.first_time(signal.guid):
        return
    if signal.id and not _remember_id(turn, signal.id, signal.at):
        return
    expires = signal.at + lifetime_ms(signal.data)
    others = tuple(key for key in message.mailboxes if key != turn.key)
    head.next_expiry = min(expires, head.next_expiry or expires)
    head.back += 1
    received = ReceivedSignal(
        *astuple(signal), sequence=turn.sequence, expires=expires, other_mailboxes=others
    )
    state.signals.put(head.back, received)
    if f"spent-{turn.sequence}" in state.seen:
        _spend(state, head.back)


def _on_copy_taken(turn: MailboxTurn, sequence: int) -> None:
    # The mark is for a copy that this message has overtaken.
    if turn.first_time(f"spent-{sequence}"):
        for position, signal in turn.state.signals.items():
            if signal.sequence == sequence:
                _spend(turn.state, position)
                return


def _spend(state: StoredMailbox, position: int) -> None:
    if state.waiters:
        state.signals.put(position, replace(state.signals[position], spent=True))
    else:
        state.signals.pop(position)


def _remember_id(turn: MailboxTurn, identity: str, sent: int) -> bool:
    """False if the id is a repeat. Each new id pushes out up to two that are no longer needed."""
    ids = turn.state.ids
    if ids.get(identity, 0) > sent:
        return False
    for _ in range(2):
        if ids and ids[oldest := next(iter(ids))] <= sent:
            ids.pop(oldest)
    turn.state.head.ids_kept_until = turn.now + SIGNAL_LIFETIME_MS
    ids.put(identity, turn.state.head.ids_kept_until)
    return True


def _on_begin_wait(turn: MailboxTurn, message: messages.BeginWait) -> None:
    state, waiter = turn.state, message.waiter
    if turn.first_time(message.id):
        leftovers.note_wait(state, waiter.origin, waiter.began, turn.now)
        state.waiters.put(message.id, replace(waiter, after=state.head.received))
        turn.send(messages.WaitListed(waiter.job, message.id, turn.key))


def _on_close_wait(turn: MailboxTurn, message: messages.CloseWait) -> None:
    state = turn.state
    if (waiter := state.waiters.get(message.id)) is None:
        turn.send(messages.WaitClosed(message.job, message.id, turn.key))
    elif message.id not in state.closing:
        state.waiters.put(message.id, replace(waiter, until=message.until))
        state.closing.put(message.id, True)


def _close_waits(turn: MailboxTurn) -> None:
    state = turn.state
    for identity in list(state.closing):
        waiter = state.waiters[identity]
        if not _has_more(state, identity, waiter):
            _remove_waiter(turn, identity)
            turn.send(messages.WaitClosed(waiter.job, identity, turn.key))


def _on_catch_up(turn: MailboxTurn, message: messages.CatchUp) -> None:
    state = turn.state
    if message.id not in state.waiters:
        turn.send(messages.CaughtUp(message.job, message.id, turn.key, message.until))
    elif message.until > state.catching_up.get(message.id, 0):
        state.catching_up.put(message.id, message.until)


def _report_caught_up(turn: MailboxTurn) -> None:
    state = turn.state
    for identity, until in list(state.catching_up.items()):
        waiter = state.waiters[identity]
        if not _has_more(state, identity, replace(waiter, until=min(until, waiter.until or until))):
            state.catching_up.pop(identity)
            turn.send(messages.CaughtUp(waiter.job, identity, turn.key, until))


def _has_more(state: StoredMailbox, identity: str, waiter: messages.Waiter) -> bool:
    """Whether the waiter has yet to answer for a signal."""
    # With no open offer, nobody wants any of the signals.
    if state.head.offer is None:
        return False
    if identity in state.offered:
        return True
    for position in range(state.head.front + 1, state.head.back + 1):
        if (signal := state.signals.get(position)) is not None:
            if _is_late(waiter, signal):
                break
            if _wants(waiter, signal):
                return True
    return False


def _on_end_wait(turn: MailboxTurn, message: messages.EndWait) -> None:
    # Marking the id stops a `BeginWait` that this message has overtaken.
    if turn.first_time(message.id):
        leftovers.note_wait(turn.state, message.origin, turn.now, turn.now)
    _remove_waiter(turn, message.id)


def _remove_waiter(turn: MailboxTurn, identity: str) -> None:
    if (waiter := turn.state.waiters.get(identity)) is not None:
        leftovers.note_wait(turn.state, waiter.origin, waiter.began, turn.now)
        turn.state.waiters.pop(identity)
        turn.state.closing.pop(identity)
        turn.state.catching_up.pop(identity)


def _on_answer(turn: MailboxTurn, answer: messages.AnswerOffer) -> None:
    state, offer = turn.state, turn.state.head.offer
    if offer is None or offer.id != answer.offer or state.offered.pop(answer.waiter) is None:
        return
    if not answer.waits:
        _remove_waiter(turn, answer.waiter)
    if answer.taken:
        _remove_taken(turn, offer.position)
    elif answer.problem is not None:
        offer = replace(offer, problem=answer.problem)
    state.head.offer = offer if state.offered else None
    if not state.offered and offer.problem and (signal := state.signals.pop(offer.position)):
        # Its sender may correct it, and send it again under the same id.
        state.ids.pop(signal.id)
        _dead_letter(turn, signal, offer.problem)


def _remove_taken(turn: MailboxTurn, position: int) -> None:
    if (signal := turn.state.signals.pop(position)) and not signal.spent:
        for mailbox in signal.other_mailboxes:
            turn.send(messages.CopyTaken(mailbox, signal.sequence))


def _on_timer(turn: MailboxTurn, message: messages.Timer) -> None:
    head, signals = turn.state.head, turn.state.signals
    if message.timer != head.timer:
        return
    head.timer = head.timer_at = None
    on_offer = head.offer and head.offer.position
    for position, signal in list(signals.items()):
        if signal.expires > turn.now or position == on_offer:
            continue
        # One that a hook was waiting for is only behind the open offer.
        if not (on_offer and any(_wants(each, signal) for each in turn.state.waiters.values())):
            _expire(turn, position, signal)
    if signals:
        # The longer the scan, the more seldom it runs.
        pause = turn.now + 1000 + len(signals)
        head.next_expiry = max(pause, min(each.expires for each in signals.values()))


def _expire(turn: MailboxTurn, position: int, signal: ReceivedSignal) -> None:
    turn.state.signals.pop(position)
    # Of the copies of a signal, one dead letter is enough.
    if turn.key <= min(signal.other_mailboxes, default=turn.key):
        _dead_letter(turn, signal, "the signal expired before any hook waited for it")


def _dead_letter(turn: MailboxTurn, signal: ReceivedSignal, reason: str) -> None:
    """Unless a copy was taken. Other copies stay, since other hooks may take those."""
    if not signal.spent:
        identity, source = f"signal-{signal.sequence}", f"signal.{signal.topic}"
        turn.effect(
            StoreDeadLetter(identity, reason, source, signal.data, signal.status, signal.code)
        )


def _offer_next(turn: MailboxTurn) -> None:
    head, signals, waiters = turn.state.head, turn.state.signals, turn.state.waiters.values()
    if not waiters:
        return
    # Nobody wants what was sent before the first fresh wait, so that needs no closer look.
    since = min(each.began * each.fresh for each in waiters) if signals else 0
    for position in range(head.front + 1, head.back + 1):
        if (signal := signals.get(position)) is not None:
            is_wanted = signal.at >= since and any(_wants(each, signal) for each in waiters)
            if is_wanted and _offer_to_all(turn, position, signal):
                return
            if is_wanted:
                signals.pop(position)
                _dead_letter(turn, signal, _LEFT_OVER)
            elif signal.spent or signal.expires <= turn.now:
                _expire(turn, position, signal)
        if head.front == position - 1 and position not in signals:
            head.front = position


def _is_late(waiter: messages.Waiter, signal: ReceivedSignal) -> bool:
    return waiter.until is not None and signal.at > waiter.until


def _wants(waiter: messages.Waiter, signal: ReceivedSignal) -> bool:
    if _is_late(waiter, signal):
        return False
    # Expiry is judged by when the wait began, not by when a router comes to it.
    if signal.expires < waiter.began or (signal.spent and signal.sequence <= waiter.after):
        return False
    # Within one millisecond, only the order of the queue tells which came first.
    is_new = signal.at >= waiter.began and signal.sequence > waiter.sequence
    return is_new or not waiter.fresh


def _offer_to_all(turn: MailboxTurn, position: int, signal: ReceivedSignal) -> bool:
    """False if it is a leftover for all who want it."""
    state = turn.state
    offer = OpenOffer(f"{turn.key}-{turn.sequence}-{state.next_serial()}", position)
    for identity, waiter in state.waiters.items():
        if _wants(waiter, signal) and not leftovers.is_leftover(state, waiter, signal):
            state.head.offer = offer
            state.offered.put(identity, True)
            turn.send(messages.Offer(waiter.job, offer.id, identity, turn.key, signal))
    return state.head.offer is not None


def _watch_expiry(turn: MailboxTurn) -> None:
    head, signals = turn.state.head, turn.state.signals
    if not signals:
        head.next_expiry = None
    elif len(signals) == 1 and head.offer is not None:
        # It is about to be taken, most likely.
        return
    if head.timer_at != head.next_expiry:
        if head.timer is not None:
            turn.effect(CancelTimer(head.timer))
        head.timer, head.timer_at = None, head.next_expiry
        if head.next_expiry is not None:
            head.timer = turn.set_timer(f"{turn.key}-{turn.sequence}", head.next_expiry)
