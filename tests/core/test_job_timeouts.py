"""The notices by which a job times its tasks; `mesh.core.job.timeouts` lists them."""

from unittest.mock import ANY

import pytest

from mesh.core.format.base import replace
from mesh.core.format.effects import CancelTimer, RunTask, SetTimer, WithdrawTask
from mesh.core.format.messages import Timer
from mesh.core.job.timeouts import GRACE_MS, has_given_up
from tests.core.bare import HOUR, MINUTE, NOW, SECOND, BareJob, compiled, only, reply_to
from tests.language.stage import graph

BOTH = "timeout: 1m, queue_timeout: 1h"
UNDOABLE = f"{BOTH}, undo: {{topic: cancel}}"


class Timed(BareJob):
    def __init__(self, keys=BOTH, *paths):
        super().__init__(compiled(graph(f"a: {{{keys}}}", "start > a", *paths)))
        self.task = self.tasks.pop()

    def notice(self, state, **facts):
        task = replace(self.task, metadata=replace(self.task.metadata, state=state))
        return reply_to(task, facts, 202, id=f"notice-{self.sequence}", stored_at=self.now)

    def hear(self, state, **facts):
        return self.send(self.notice(state, **facts))


def timer(at):
    return SetTimer(ANY, at, Timer("run", ANY, "a,0,0"), by_server=True)


def test_no_time_counts_until_a_notice_comes():
    assert Timed().effects == [RunTask(ANY)]


def test_a_task_that_nobody_starts_is_withdrawn_after_its_queue_timeout():
    job = Timed()
    [wait] = job.hear("queued", sequence=42)
    assert wait == timer(NOW + HOUR)
    job.now += MINUTE
    assert job.hear("queued", sequence=42) == job.hear("waiting", delivery=1) == []
    assert job.fire(wait)[0] == WithdrawTask(42, "normal", job.task.metadata, needs_answer=False)
    error = job.head.error
    assert (error.code, error.message) == (408, "no worker of a started the task in 3600 s")


@pytest.mark.parametrize(
    ("state", "facts", "grace"),
    [("started", {}, GRACE_MS), ("delivered", {}, GRACE_MS), ("delivered", {"no_python": 1}, 0)],
)
def test_the_timeout_takes_over_when_the_task_starts(state, facts, grace):
    job = Timed()
    [queued] = job.hear("queued")
    job.now += SECOND
    effects = job.hear(state, **facts)
    assert effects == [CancelTimer(queued.timer), timer(job.now + MINUTE + grace)]
    assert job.ignores(queued.message)
    job.fire(effects[1])
    assert (job.head.error.code, job.head.error.message) == (408, "a gave no result in 60 s")


def test_notices_that_the_start_has_overtaken_do_not_move_the_timer():
    job = Timed()
    waiting, started = job.notice("waiting"), replace(job.notice("started"), id="started")
    job.send(started, sequence=9)
    assert job.ignores(started)
    assert job.ignores(waiting, sequence=8)
    assert job.ignores(job.notice("delivered"))
    assert job.hear("queued") == []


def test_a_task_that_is_handed_back_has_its_whole_times_again():
    job = Timed()
    [running] = job.hear("started", delivery=1)
    job.now += SECOND
    cancel, queued = job.hear("returned", delivery=1)
    assert (cancel, queued) == (CancelTimer(running.timer), timer(job.now + HOUR))
    job.now += SECOND
    effects = job.hear("started", delivery=2)
    assert effects == [CancelTimer(queued.timer), timer(job.now + MINUTE + GRACE_MS)]
    assert job.ignores(job.notice("returned", delivery=1))


def test_without_a_queue_timeout_a_task_that_waits_in_a_worker_has_no_timer():
    job = Timed("timeout: 1m")
    [presumed] = job.hear("delivered")
    assert job.hear("waiting", delivery=1) == [CancelTimer(presumed.timer)]


@pytest.mark.parametrize(
    ("delivery", "facts", "is_taken"),
    [
        (1, {"since": 8}, False),
        (1, {"since": 9}, True),
        (1, {"redelivered": True}, True),
        (2, {"redelivered": True}, False),
    ],
)
def test_a_task_that_was_handed_back_counts_as_taken_only_by_a_later_delivery(
    delivery, facts, is_taken
):
    job = Timed("timeout: 1m")
    job.send(job.notice("returned", delivery=delivery), sequence=9)
    assert job.hear("delivered", **facts) == [timer(NOW + MINUTE + GRACE_MS)] * is_taken


def test_a_worker_may_say_that_its_handler_is_overdue_if_the_task_has_a_timeout():
    job = Timed()
    job.hear("overdue")
    assert job.head.error.code == 408
    untimed = Timed("queue_timeout: 1h")
    assert untimed.ignores(untimed.notice("overdue"))


def test_an_open_task_cannot_be_closed():
    job = Timed()
    assert job.ignores(job.notice("closed"))


def test_workers_can_tell_that_a_task_was_given_up_until_it_is_answered():
    job = Timed(BOTH, "a > next | on: timeout")
    attempt = job.task.metadata.attempt
    assert not has_given_up(job.head, attempt)
    job.hear("overdue")
    assert has_given_up(job.head, attempt)
    assert job.ignores(job.notice("started"))
    assert job.reply(job.task) == []
    assert not has_given_up(job.head, attempt)


def given_up_in_the_queue():
    job = Timed(UNDOABLE)
    effects = job.fire(*job.hear("queued", sequence=42))
    assert effects == [WithdrawTask(42, "normal", job.task.metadata, needs_answer=True)]
    assert job.head.phase == "ending"
    return job


def test_a_job_does_not_wait_to_undo_a_task_that_will_never_start():
    job = given_up_in_the_queue()
    assert job.ignores(job.notice("waiting"))
    effects = job.hear("closed")
    assert effects[0] == WithdrawTask(42, "normal", job.task.metadata, needs_answer=False)
    assert (job.status, only(RunTask, effects)) == ("failed", [])


@pytest.mark.parametrize("state", ["started", "delivered"])
def test_a_job_waits_to_undo_a_task_that_has_started_after_all(state):
    job = given_up_in_the_queue()
    assert job.hear(state) == []
    assert job.ignores(job.notice("closed"))
    job.reply(job.task)
    assert [task.metadata.topic for task in job.tasks] == ["cancel"]
