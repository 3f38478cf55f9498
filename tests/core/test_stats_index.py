from unittest.mock import ANY

import pytest

from mesh.core.format.effects import Expire, SendSignal
from mesh.core.format.messages import Broadcast, EnterIndex, LeaveIndex
from mesh.core.format.values import Signal
from mesh.core.keys import machine_key
from tests.core.bare import NOW, BareMachine, only

KEY = machine_key("facet", "go", "shop", "colour", "red")


def index_of(**created):
    index = BareMachine(KEY)
    for job, at in created.items():
        assert index.send(EnterIndex(KEY, f"run-of-{job}", job, at)) == []
    return index


def broadcast(guid="sale", since=None, until=None, scrub=False):
    signal = Signal("recall", {"why": "paint"}, "success", 200, guid=guid)
    return Broadcast(KEY, signal, since, until, scrub)


def reached(effects):
    return [each.signal.data["id"] for each in only(SendSignal, effects)]


def test_a_broadcast_becomes_one_signal_for_each_job_with_that_jobs_id():
    assert index_of(a=1, b=2).send(broadcast()) == [
        SendSignal(Signal("recall", {"why": "paint", "id": "a"}, "success", 200, guid=ANY)),
        SendSignal(Signal("recall", {"why": "paint", "id": "b"}, "success", 200, guid=ANY)),
    ]


def test_each_job_and_each_broadcast_has_a_guid_of_its_own():
    index = index_of(a=1, b=2)
    effects = index.send(broadcast("one")) + index.send(broadcast("two"))
    assert len({each.signal.guid for each in effects}) == 4


@pytest.mark.parametrize(
    ("since", "until", "jobs"),
    [(20, None, "bc"), (None, 20, "ab"), (20, 20, "b"), (21, 29, ""), (None, 0, "")],
)
def test_a_period_includes_both_its_ends(since, until, jobs):
    index = index_of(a=10, b=20, c=30)
    assert reached(index.send(broadcast(since=since, until=until))) == list(jobs)


def test_scrubbing_removes_only_the_jobs_that_were_reached():
    index = index_of(a=10, b=20)
    assert reached(index.send(broadcast("one", until=10, scrub=True))) == ["a"]
    assert reached(index.send(broadcast("two"))) == ["b"]


def test_a_job_that_has_left_is_not_reached():
    index = index_of(a=1, b=2)
    assert index.send(LeaveIndex(KEY, "run-of-a")) == []
    assert reached(index.send(broadcast())) == ["b"]


def test_the_index_expires_with_its_last_job_and_is_kept_again_for_the_next():
    index = index_of(a=1)
    assert index.send(LeaveIndex(KEY, "run-of-a")) == [Expire(NOW)]
    index.send(EnterIndex(KEY, "run-of-b", "b", 2))
    assert index.head.expires is None


def test_a_copy_of_a_broadcast_reaches_nobody_not_even_a_newer_job():
    index = index_of(a=1)
    index.send(broadcast())
    index.send(EnterIndex(KEY, "run-of-b", "b", 2))
    assert index.ignores(broadcast())


def test_an_entry_that_its_leaving_has_overtaken_is_dropped():
    index = index_of()
    assert index.send(LeaveIndex(KEY, "run-of-a")) == [Expire(NOW)]
    assert index.ignores(EnterIndex(KEY, "run-of-a", "a", 1))
    assert index.ignores(LeaveIndex(KEY, "run-of-a"))


def test_a_late_copy_of_an_entry_does_not_undo_a_scrub():
    index = index_of(a=1)
    index.send(broadcast(scrub=True))
    assert index.ignores(EnterIndex(KEY, "run-of-a", "a", 1))


def test_a_retried_job_stays_although_its_old_generation_leaves_late():
    index = index_of(a=1)
    index.send(EnterIndex(KEY, "run-of-a-g1", "a", 1))
    index.send(LeaveIndex(KEY, "run-of-a"))
    assert reached(index.send(broadcast())) == ["a"]
