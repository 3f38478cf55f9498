"""A waiter's id is its job's key too. Signals are told apart by the `n` in their data."""

from unittest.mock import ANY

import pytest

from mesh.core.format.effects import CancelTimer, Expire, Send, SetTimer, StoreDeadLetter
from mesh.core.format.messages import (
    AnswerOffer,
    BeginWait,
    CloseWait,
    CopyTaken,
    Deliver,
    EndWait,
    Offer,
    Timer,
    WaitClosed,
    Waiter,
    WaitListed,
)
from mesh.core.format.values import ReceivedSignal, Signal
from tests.core.bare import DAY, HOUR, MINUTE, NOW, SECOND, BareMachine, one, only

EARLIER_KEY, KEY, LATER_KEY = "mailbox=a", "mailbox=b", "mailbox=c"
WEEK = 7 * DAY
EXPIRED = "the signal expired before any hook waited for it"


class Mailbox(BareMachine):
    def __init__(self):
        super().__init__(KEY)

    def delivery(self, n, *, expire=None, also=(), status="success", code=200, **fields):
        data = {"n": n} | ({"$expire": expire} if expire else {})
        signal = Signal("paid", data, status, code, **{"at": self.now} | fields)
        return Deliver(KEY, signal, (KEY, *also))

    def signal(self, n, **options):
        return self.send(self.delivery(n, **options))

    def waiting(self, job, **fields):
        waiter = Waiter(job, **{"began": self.now, "sequence": self.sequence} | fields)
        return BeginWait(KEY, job, waiter)

    def wait(self, job, **fields):
        return self.send(self.waiting(job, **fields))

    def wait_as_new_job(self, job, **fields):
        """Of a job whose start was stored after every message so far."""
        self.sequence += 1
        return self.wait(job, origin=self.sequence, **fields)

    def close(self, job, until=NOW):
        return self.send(CloseWait(KEY, job, job, until))

    def answer(self, offer, **fields):
        return self.send(AnswerOffer(KEY, offer.offer, offer.waiter, **fields))

    def take(self, offer, **fields):
        return self.answer(offer, taken=True, **fields)


@pytest.fixture
def box():
    return Mailbox()


def offered(effects):
    return [(offer.to, offer.signal.data["n"]) for offer in only(Offer, effects)]


def dead(effects):
    return [letter.data["n"] for letter in only(StoreDeadLetter, effects)]


def closed(effects):
    return [each.waiter for each in only(WaitClosed, effects)]


def timer(at):
    return SetTimer(ANY, at, Timer(KEY, ANY))


# Offers


def test_a_wait_is_confirmed(box):
    assert box.wait("a") == [Send(WaitListed("a", "a", KEY))]


def test_a_signal_is_offered_to_all_who_wait_and_is_then_used_up(box):
    box.wait("a")
    box.wait("b")
    signal = ReceivedSignal("paid", {"n": 1}, "success", 200, NOW, sequence=3, expires=NOW + WEEK)
    effects = box.signal(1)
    assert effects == [Send(Offer(job, ANY, job, KEY, signal)) for job in "ab"]
    to_a, to_b = only(Offer, effects)
    assert box.take(to_a) == []
    assert offered(box.wait("c")) == []
    assert box.take(to_b) == []


def test_early_signals_are_offered_in_order_and_one_at_a_time(box):
    for n in (1, 2, 3):
        box.signal(n)
    effects = box.wait("a")
    assert offered(effects) == [("a", 1)]
    assert box.take(one(Offer, effects)) == []
    assert offered(box.wait("b")) == [("b", 2)]


def test_a_waiter_that_waits_on_is_offered_the_next_signal(box):
    box.wait("a")
    offer = one(Offer, box.signal(1, status="pending", code=202))
    assert offered(box.signal(2)) == []
    assert offered(box.take(offer, waits=True)) == [("a", 2)]


def test_a_signal_that_was_declined_goes_to_whoever_came_meanwhile(box):
    box.wait("a")
    offer = one(Offer, box.signal(1))
    box.wait("b")
    assert offered(box.answer(offer)) == [("b", 1)]


def test_a_signal_that_was_declined_stays_at_the_front(box):
    box.wait("a")
    offer = one(Offer, box.signal(1))
    box.signal(2)
    box.answer(offer)
    assert offered(box.wait("b")) == [("b", 1)]


def test_a_wait_that_has_ended_is_offered_nothing(box):
    box.wait("a")
    box.send(EndWait(KEY, "a"))
    assert box.signal(1) == [timer(NOW + WEEK)]


def test_a_fresh_wait_passes_over_older_signals_and_leaves_them_to_others(box):
    box.signal(1)
    box.now += 1
    assert offered(box.wait("a", fresh=True)) == []
    effects = box.signal(2)
    assert offered(effects) == [("a", 2)]
    assert offered(box.take(one(Offer, effects), waits=True)) == []
    assert offered(box.wait("b")) == [("b", 1)]


@pytest.mark.parametrize(("began_with", "offers"), [(9, [("a", 1)]), (11, [])])
def test_within_a_millisecond_the_queues_order_says_what_is_fresh(box, began_with, offers):
    box.send(box.delivery(1), sequence=10)
    box.sequence = 12
    effects = box.wait("a", fresh=True, sequence=began_with)
    assert (offered(effects), dead(effects)) == (offers, [])


def test_an_older_signal_is_offered_only_to_the_waits_that_are_not_fresh(box):
    box.signal(1)
    box.now += 1
    box.wait("a", fresh=True, sequence=0)
    assert offered(box.wait("b")) == [("b", 1)]


# Waits whose time is up


def test_a_wait_with_no_signal_is_closed_at_once_and_is_offered_nothing_more(box):
    box.wait("a", until=NOW)
    assert box.close("a") == [Send(WaitClosed("a", "a", KEY)), Expire(ANY)]
    assert offered(box.signal(1)) == []
    assert not box.state.waiters and not box.state.closing


def test_a_wait_that_is_not_listed_is_closed_without_a_record(box):
    assert (box.close("a"), box.record) == ([Send(WaitClosed("a", "a", KEY))], None)


@pytest.mark.parametrize(("sent", "offers"), [(NOW + HOUR, [("a", 1)]), (NOW + HOUR + 1, [])])
def test_a_wait_is_offered_only_what_was_stored_by_its_deadline(box, sent, offers):
    box.wait("a", until=NOW + HOUR)
    box.now += DAY
    assert offered(box.signal(1, at=sent)) == offers


def test_a_signal_that_was_too_late_for_one_wait_is_kept_for_the_next(box):
    box.wait("a", until=NOW)
    box.now += 1
    box.signal(1)
    assert closed(box.close("a")) == ["a"]
    assert offered(box.wait("b")) == [("b", 1)]


def test_a_wait_is_not_closed_before_it_has_answered_its_offer(box):
    box.wait("a", until=NOW)
    offer = one(Offer, box.signal(1))
    assert box.close("a") == []
    assert (box.close("a"), box.record) == ([], None)
    assert closed(box.take(offer)) == []
    assert not box.state.closing


def test_a_wait_is_offered_every_signal_that_came_in_time_before_it_is_closed(box):
    box.wait("a", until=NOW)
    offer = one(Offer, box.signal(1, status="pending", code=202))
    box.signal(2)
    box.now += 1
    box.signal(3)
    assert box.close("a") == []
    effects = box.answer(offer, taken=True, waits=True)
    assert (offered(effects), closed(effects)) == ([("a", 2)], [])
    effects = box.answer(one(Offer, effects), waits=True, problem="no cents")
    assert (offered(effects), closed(effects), dead(effects)) == ([], ["a"], [2])


@pytest.mark.parametrize(("taken", "offers", "ends"), [(False, [("b", 1)], []), (True, [], ["b"])])
def test_a_wait_stays_open_for_a_signal_that_is_on_offer_to_another(box, taken, offers, ends):
    box.wait("a")
    offer = one(Offer, box.signal(1))
    box.wait("b", until=NOW)
    assert box.close("b") == []
    effects = box.answer(offer, taken=taken)
    assert (offered(effects), closed(effects)) == (offers, ends)


def test_an_offer_of_a_late_signal_to_another_does_not_hold_a_wait_open(box):
    box.wait("a")
    box.wait("b", until=NOW)
    box.now += 1
    assert offered(box.signal(1)) == [("a", 1)]
    assert closed(box.close("b")) == ["b"]


def test_a_wait_that_was_listed_without_a_deadline_gets_it_when_it_closes(box):
    box.wait("a")
    offer = one(Offer, box.signal(1, status="pending", code=202))
    box.now += 1
    box.signal(2)
    box.close("a", until=NOW)
    effects = box.take(offer, waits=True)
    assert (offered(effects), closed(effects)) == ([], ["a"])


def test_a_wait_that_ends_while_it_closes_is_forgotten(box):
    box.wait("a", until=NOW)
    offer = one(Offer, box.signal(1))
    box.close("a")
    assert box.send(EndWait(KEY, "a")) == []
    assert closed(box.answer(offer)) == []
    assert not box.state.closing


# Signals that do not fit


def test_a_signal_that_fits_nobody_is_a_dead_letter_and_may_be_sent_again(box):
    box.wait("a")
    offer = one(Offer, box.signal(1, id="payment", status="pending", code=202))
    assert box.answer(offer, waits=True, problem="no cents") == [
        StoreDeadLetter("signal-2", "no cents", "signal.paid", {"n": 1}, "pending", 202)
    ]
    assert offered(box.signal(2, id="payment")) == [("a", 2)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_signal_that_fits_somebody_is_no_dead_letter(box, order):
    box.wait("a")
    box.wait("b")
    to_a, to_b = only(Offer, box.signal(1))
    for offer, fields in [(to_a, {"waits": True, "problem": "no"}), (to_b, {"taken": True})][
        ::order
    ]:
        assert box.answer(offer, **fields) == []


# Repeats and overtaking


def test_a_signal_that_is_redelivered_after_it_was_taken_is_dropped(box):
    box.wait("a")
    box.take(one(Offer, box.signal(1)), waits=True)
    assert box.ignores(box.delivery(1), sequence=2)


def test_a_copy_from_a_repeated_write_is_dropped(box):
    box.wait("a")
    box.take(one(Offer, box.signal(1, guid="write")), waits=True)
    assert box.signal(1, guid="write") == []
    assert offered(box.signal(1, guid="another")) == [("a", 1)]


def test_a_senders_id_drops_a_second_signal_for_seven_days(box):
    box.wait("a")
    box.take(one(Offer, box.signal(1, id="payment")), waits=True)
    box.now += WEEK - 1
    assert box.signal(2, id="payment") == []
    box.now += 1
    assert offered(box.signal(3, id="payment")) == [("a", 3)]


def test_new_ids_push_out_those_that_are_no_longer_needed(box):
    for name in "abc":
        box.signal(1, id=name)
    box.now += WEEK
    box.signal(1, id="d")
    box.signal(1, id="e")
    assert set(box.state.ids) == {"d", "e"}


def test_a_late_copy_of_a_wait_does_not_open_it_again(box):
    begin = box.waiting("a")
    box.send(begin)
    assert box.ignores(begin)
    box.take(one(Offer, box.signal(1)))
    assert box.ignores(begin)
    assert box.ignores(EndWait(KEY, "a"))


def test_a_wait_that_its_end_has_overtaken_is_dropped(box):
    box.signal(1)
    assert box.send(EndWait(KEY, "a")) == []
    assert box.ignores(box.waiting("a"))


def test_the_end_of_a_wait_that_overtakes_its_answer_gives_the_signal_to_nobody_else(box):
    box.wait("a")
    offer = one(Offer, box.signal(1))
    assert box.send(EndWait(KEY, "a")) == []
    assert offered(box.wait("b")) == []
    assert box.take(offer) == []


def test_a_copy_of_an_answer_counts_for_no_other_waiter_and_no_later_offer(box):
    box.wait("a")
    box.wait("b")
    to_a, to_b = only(Offer, box.signal(1))
    answer = AnswerOffer(KEY, to_a.offer, "a", taken=True, waits=True)
    box.send(answer)
    assert box.ignores(answer)
    box.take(to_b)
    assert box.ignores(answer)
    box.signal(2)
    assert box.ignores(answer)


# Expiry


def test_a_signal_that_nobody_waits_for_is_a_dead_letter_after_seven_days(box):
    effects = box.signal(1)
    assert effects == [timer(NOW + WEEK)]
    assert box.fire(effects[0]) == [
        StoreDeadLetter("signal-1", EXPIRED, "signal.paid", {"n": 1}),
        Expire(NOW + WEEK),
    ]
    assert box.ignores(effects[0].message)


def test_the_timer_is_for_the_signal_that_expires_first(box):
    [first] = box.signal(1, expire="1h")
    assert box.signal(2) == []
    effects = box.signal(3, expire="1m")
    assert effects == [CancelTimer(first.timer), timer(NOW + MINUTE)]
    assert box.ignores(first.message)
    effects = box.fire(effects[1])
    assert (dead(effects), effects[1:]) == ([3], [timer(NOW + HOUR)])


def test_the_timer_goes_with_the_last_signal(box):
    [expiry] = box.signal(1)
    assert box.take(one(Offer, box.wait("a"))) == [CancelTimer(expiry.timer), Expire(NOW + WEEK)]


def test_a_signal_does_not_expire_while_it_is_on_offer(box):
    [expiry] = box.signal(1, expire="1m")
    offer = one(Offer, box.wait("a"))
    assert box.fire(expiry) == []
    assert dead(box.fire(one(SetTimer, box.answer(offer)))) == [1]


@pytest.mark.parametrize(("until", "letters"), [(NOW, []), (NOW - 1, [2])])
def test_a_signal_behind_the_one_on_offer_expires_unless_it_came_in_time(box, until, letters):
    box.wait("a", until=until)
    box.signal(1, expire="1m", at=NOW - 1)
    assert dead(box.fire(one(SetTimer, box.signal(2, expire="30s")))) == letters


@pytest.mark.parametrize(("began", "offers", "letters"), [(59, [("a", 1)], []), (61, [], [1])])
def test_after_an_outage_expiry_is_judged_by_when_the_wait_began(box, began, offers, letters):
    box.signal(1, expire=60)
    box.now += HOUR
    effects = box.wait("a", began=NOW + began * SECOND)
    assert (offered(effects), dead(effects)) == (offers, letters)


def test_an_idle_mailbox_is_kept_as_long_as_it_must_remember_a_wait(box):
    box.wait("a")
    box.now += HOUR
    assert box.send(EndWait(KEY, "a")) == [Expire(NOW + HOUR + WEEK)]
    box.wait("b")
    assert box.head.expires is None


def test_an_idle_mailbox_is_kept_as_long_as_it_must_remember_an_id(box):
    [expiry] = box.signal(1, id="payment", expire="1m")
    assert box.fire(expiry)[-1] == Expire(NOW + WEEK)


# Signals with a copy in another mailbox


def test_taking_a_copy_tells_the_other_mailboxes(box):
    box.wait("a")
    offer = one(Offer, box.signal(1, also=[EARLIER_KEY, LATER_KEY]))
    assert offer.signal.other_mailboxes == (EARLIER_KEY, LATER_KEY)
    assert only(CopyTaken, box.take(offer)) == [CopyTaken(EARLIER_KEY, 2), CopyTaken(LATER_KEY, 2)]


def test_a_copy_that_nobody_waited_for_goes_when_another_is_taken(box):
    box.signal(1)
    box.signal(2, also=[LATER_KEY])
    assert box.send(CopyTaken(KEY, 2)) == []
    assert box.ignores(CopyTaken(KEY, 2))
    assert offered(box.take(one(Offer, box.wait("a")), waits=True)) == []


def test_a_copy_that_the_news_of_its_taking_has_overtaken_is_dropped(box):
    box.send(CopyTaken(KEY, 5), sequence=9)
    assert box.send(box.delivery(1, also=[LATER_KEY]), sequence=5) == [Expire(NOW)]
    assert offered(box.wait("a")) == []


def test_a_spent_copy_wakes_only_those_who_were_waiting_when_it_came(box):
    box.wait("a")
    first = one(Offer, box.signal(1))
    box.signal(2, also=[LATER_KEY])
    box.wait("b")
    box.send(CopyTaken(KEY, 3))
    effects = box.take(first, waits=True)
    assert offered(effects) == [("a", 2)]
    assert only(CopyTaken, box.take(one(Offer, effects))) == []


def test_a_spent_copy_that_nobody_wants_is_no_dead_letter(box):
    box.wait("a")
    offer = one(Offer, box.signal(1, also=[LATER_KEY]))
    box.wait("b")
    box.send(CopyTaken(KEY, 2))
    assert box.answer(offer) == []
    assert not box.state.signals


@pytest.mark.parametrize(("other", "letters"), [(LATER_KEY, [1]), (EARLIER_KEY, [])])
def test_of_the_copies_of_an_expired_signal_one_is_a_dead_letter(box, other, letters):
    [expiry] = box.signal(1, also=[other])
    assert dead(box.fire(expiry)) == letters


# Signals that an earlier job left behind


def after_a_job(box, wait):
    """A job has waited and ended, and this much later a signal is sent."""
    box.wait_as_new_job("earlier")
    box.send(EndWait(KEY, "earlier", origin=1))
    box.now += wait
    box.signal(1)


def test_the_first_job_on_a_key_takes_a_signal_that_is_older_than_itself(box):
    box.signal(1)
    assert offered(box.wait_as_new_job("a")) == [("a", 1)]


@pytest.mark.parametrize("wait", [0, WEEK])
def test_a_later_job_passes_over_what_an_earlier_one_left(box, wait):
    after_a_job(box, wait)
    box.now += DAY
    effects = box.wait_as_new_job("a")
    assert (offered(effects), dead(effects)) == ([], [1])
    assert "left over from an earlier job" in one(StoreDeadLetter, effects).reason
    effects = box.signal(2)
    assert (offered(effects), dead(effects)) == ([("a", 2)], [])


def test_waits_that_are_long_after_a_signal_do_not_make_it_a_leftover(box):
    box.signal(1, expire="100d")
    box.now += 1
    box.wait_as_new_job("passing by", fresh=True)
    box.send(EndWait(KEY, "passing by"))
    box.now += 2 * WEEK
    assert offered(box.wait_as_new_job("a")) == [("a", 1)]


def test_a_job_that_waited_more_than_seven_days_before_the_signal_does_not_count(box):
    after_a_job(box, WEEK + 1)
    assert offered(box.wait_as_new_job("a")) == [("a", 1)]


def test_a_queue_takes_what_an_earlier_job_left(box):
    after_a_job(box, 0)
    assert offered(box.wait_as_new_job("a", queue=True)) == [("a", 1)]


def test_a_job_takes_a_signal_that_is_newer_than_its_start(box):
    after_a_job(box, 0)
    assert offered(box.wait("a", origin=box.sequence - 1)) == [("a", 1)]


def test_a_wait_counts_as_an_earlier_jobs_even_if_only_its_end_has_come(box):
    box.send(EndWait(KEY, "earlier", origin=1), sequence=2)
    box.signal(1)
    assert dead(box.wait_as_new_job("a")) == [1]
