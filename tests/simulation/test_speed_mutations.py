"""The simulator fails without the safeguards of batches, hand-overs and passed messages."""

from math import inf

from mesh.router.passing import Passing
from mesh.store import queue
from mesh.transport import batches, port
from mesh.worker import remote_routers
from tests.simulation import trials
from tests.simulation.mutations import assert_caught, seeds_of

RAN_AGAIN = "a_handler_runs_again_only_after_its_own_fault"
EFFECT_LOST = ("nothing_acknowledged_is_lost", "no_job_hangs_in_silence", "nothing_is_left_behind")


def takes_batches(plan):
    return plan.conditions.max_batch == port.MAX_BATCH


def is_near(plan):
    return plan.conditions.link_delay <= 0.002


def hands_over(plan):
    return plan.conditions.hands_over and "both" not in plan.roles


def test_without_keeping_reservations_of_one_id_in_different_batches(monkeypatch):
    monkeypatch.setattr(batches, "EXPECT_ON", "No-Such-Header")
    seeds = seeds_of(trials.rivals_for_an_id, takes_batches)
    assert_caught("an_id_is_given_to_one_caller", seeds=seeds)


def test_without_keeping_a_start_for_a_while(monkeypatch):
    monkeypatch.setattr(queue, "KEPT_SECONDS", 0)
    seeds = [212, *seeds_of(trials.rivals_for_an_id, is_near)]
    assert_caught("an_id_is_given_to_one_caller", seeds=seeds)


def test_without_keeping_a_reply_until_it_is_confirmed(monkeypatch):
    def forget(self):
        for number in list(self._unconfirmed):
            self._routers.take_back(number)
            self.on_recorded(number)

    monkeypatch.setattr(remote_routers._RemoteTask, "forward_unconfirmed", forget)
    assert_caught(RAN_AGAIN, seeds=seeds_of(trials.handed_tasks, hands_over, first=840))


def test_without_the_lease_of_a_handed_task(monkeypatch):
    monkeypatch.setattr(remote_routers, "LEASE_SECONDS", inf)
    assert_caught(RAN_AGAIN, seeds=seeds_of(trials.handed_tasks, hands_over))


def test_without_keeping_a_passed_entry_until_its_message_is_acknowledged(monkeypatch):
    send = Passing.send

    def send_and_prune(self, actor, number, entry, source):
        send(self, actor, number, entry, source)
        source.passed[actor.key, number]()

    monkeypatch.setattr(Passing, "send", send_and_prune)
    assert_caught(*EFFECT_LOST, seeds=seeds_of(trials.passed_messages, first=660))


def test_without_passing_again_on_redelivery(monkeypatch):
    send = Passing.send

    def send_once(self, actor, number, entry, source):
        if not source.is_redelivered:
            send(self, actor, number, entry, source)

    monkeypatch.setattr(Passing, "send", send_once)
    assert_caught(*EFFECT_LOST, seeds=seeds_of(trials.passed_messages))
