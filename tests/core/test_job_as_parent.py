"""A job that awaits a child. The test speaks for the child."""

from unittest.mock import ANY

import pytest

from mesh.core.format.base import replace
from mesh.core.format.effects import AnnounceEnd, Expire, RunTask, Send, SetTimer, StartJob
from mesh.core.format.messages import (
    Adopt,
    ChildResult,
    ReplaceChild,
    Resume,
    Retry,
    StopChild,
    UndoAllowed,
    UndoWanted,
)
from mesh.core.format.steps import Request
from mesh.core.format.undo import HandedUndo, StepOfJob
from mesh.core.format.values import AttemptId, ChildId, FailedUndo
from tests.core.bare import DAY, NOW, BareJob, compiled, one, only
from tests.core.jobs import interrupt
from tests.language.stage import graph

CHILD = graph("start: {stats: {id: kid}}", "start > work", topic="child")
AWAIT = AttemptId("run", "child", ",0,0", 0)
THE_END = [AnnounceEnd(), Expire(NOW + 7 * DAY)]


class Parent(BareJob):
    """`book`, if a path has it, can be undone."""

    def __init__(self, *paths, keys="", is_start_stored=True):
        maps = "input: {maps: {n: 1}}, job: {maps: '{{ output }}'}"
        activities = f"child: {{type: await, topic: child, {maps}, {keys}}}\n"
        if any("book" in path for path in paths):
            activities += "book: {undo: {topic: cancel}}"
        super().__init__(compiled(graph(activities, *paths), CHILD))
        self.starting = one(StartJob, self.effects)
        self.child, self.timers = (
            ChildId("kid", self.starting.start.run_id),
            only(SetTimer, self.effects),
        )
        if is_start_stored:
            # Any later record takes the start out of the outbox.
            self.send(Resume("run", "resume"))

    def wanted(self, newest, identity="wanted"):
        return UndoWanted("run", identity, AWAIT, self.child, newest)

    def allowed(self, down_to):
        return Send(UndoAllowed("kid", ANY, self.child.run_id, "run", down_to))

    def stops_child(self):
        run_id = self.child.run_id
        return StopChild("kid", ANY, run_id=run_id, parent_generation_id="run", how=ANY)


def result(code=200, data=None, attempt=AWAIT, **fields):
    status = {200: "success", 202: "pending"}.get(code, "error")
    return ChildResult("run", attempt, status, code, data or {}, **fields)


def task(activity):
    return RunTask(AttemptId(ANY, activity, ANY, 0))


def handed(topic, order):
    return HandedUndo(order, StepOfJob("kid", "work", ",0,0"), ("work,0,0",), Request(topic, {}))


def test_an_await_starts_its_child_and_is_told_if_the_id_is_taken():
    job = Parent("start > child")
    start = job.starting.start
    assert (start.job_id, start.topic, start.data, start.depth) == ("kid", "child", {"n": 1}, 1)
    assert (start.parent.attempt, start.parent.awaited, start.origin) == (AWAIT, True, 1)
    assert job.starting.refused == result(409, {"message": "Duplicate job: kid"})


def test_the_childs_result_counts_once_and_no_pending_one_after_it():
    job = Parent("start > child > next")
    pending = result(202, {"done": 1}, id="first")
    assert (job.send(pending), job.state.data) == ([], {"done": 1})
    assert job.ignores(pending)
    assert job.send(result(200, {"done": 3})) == [task("next")]
    assert job.ignores(result(200, {"done": 3}))
    assert job.ignores(result(202, {"done": 2}, id="second"))
    assert job.state.data == {"done": 3}


def test_a_child_that_times_out_is_stopped_and_its_result_is_not_taken():
    job = Parent("start > child > next | on: timeout", keys="timeout: 1m")
    assert job.fire(*job.timers) == [Send(job.stops_child()), task("next")]
    assert (job.send(result(200, {"done": 3})), job.state.data) == ([], {})
    assert job.events[0].late


def test_a_job_that_is_stopped_ends_after_its_child_and_names_the_childs_failed_undos():
    job = Parent("start > child")
    assert job.send(interrupt(reason="stop")) == [Send(job.stops_child())]
    failed = FailedUndo(activity="work", address=",0,0", code=500, message="no")
    assert job.send(result(410, failed_undos=(failed,), failed_undo_count=3)) == THE_END
    assert job.head.error.undos == (replace(failed, job="kid"),)
    assert job.head.error.message == (
        "stop; undo of work in job kid failed with code 500: no; 2 more undos failed"
    )


def test_the_stop_follows_a_start_that_may_not_be_stored_yet():
    job = Parent("start > child", is_start_stored=False)
    assert job.send(interrupt()) == [replace(job.starting, then=job.stops_child())]


# Undoing together


def stopped_after_booking():
    """Gives the order of its own undo too."""
    job = Parent("start > child", "start > book")
    job.reply(job.tasks.pop())
    assert job.send(interrupt()) == [Send(job.stops_child())]
    return job, job.head.order


def test_a_child_with_the_newest_undo_goes_first_but_only_down_to_the_parents():
    job, own = stopped_after_booking()
    assert job.send(job.wanted(own + 1, "first")) == [job.allowed(own)]
    assert job.send(job.wanted(own - 1, "second")) == [task("book:undo")]
    assert job.ignores(job.wanted(own + 1, "first"))
    assert job.reply(job.tasks.pop()) == [job.allowed(0)]
    assert job.send(result(410)) == THE_END


def test_a_job_that_ends_without_its_undos_calls_off_its_childs():
    job, _ = stopped_after_booking()
    assert job.send(interrupt("now", undo=False)) == [job.allowed(None), *THE_END]


def test_a_job_that_is_not_undoing_lets_its_child_undo_everything():
    job = Parent("start > child > next | on: timeout", keys="timeout: 1m")
    job.fire(*job.timers)
    assert job.send(job.wanted(5, "while it runs")) == [job.allowed(0)]
    job.reply(job.tasks.pop())
    assert job.send(job.wanted(5, "after its end")) == [job.allowed(0)]
    assert BareJob(job.flows["1"], started=False).send(job.wanted(5)) == [job.allowed(0)]


def undone_by(job):
    topics = []
    while job.status == "running":
        topics.append(job.tasks[-1].metadata.topic)
        job.reply(job.tasks.pop())
    return topics


def test_undos_that_a_child_hands_over_take_their_places_among_the_jobs_own():
    job = Parent("start > child > next", "start > book", keys="undo: true")
    job.reply(job.tasks.pop())
    own = job.head.order
    job.send(result(undos=(handed("older", own - 1), handed("newer", own + 1))))
    job.send(interrupt())
    assert undone_by(job) == ["newer", "cancel", "older"]


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "overtaken"])
def test_a_child_that_answers_twice_has_each_undo_run_once(order):
    job = Parent("start > child > next", keys="undo: true")
    early, late = handed("early", 1), handed("late", 2)
    answers = [result(undos=(early,), more_undos=True), result(undos=(early, late))][::order]
    assert [job.send(each) for each in answers * 2] == [[task("next")], [], [], []]
    job.send(interrupt())
    assert undone_by(job) == ["late", "early"]


# Retries


def retried():
    """Gives the attempt of the new generation too."""
    job = Parent("start > child > next")
    job.send(result(500))
    job.send(Retry("run", "retry", generation=0))
    return job, replace(AWAIT, generation_id="run-g1")


def test_a_retry_adopts_the_child_and_takes_no_result_that_was_for_the_old_generation():
    job, attempt = retried()
    assert job.effects == [Send(Adopt("kid", ANY, job.child.run_id, parent=ANY, version="1"))]
    assert one(Adopt, job.effects).parent.attempt == attempt
    assert job.ignores(result(500))
    assert job.send(result(attempt=attempt)) == [task("next")]


def test_a_child_that_is_gone_is_started_anew_once():
    job, attempt = retried()
    gone = result(404, attempt=attempt, gone=True)
    [starting] = job.send(gone)
    assert starting.start.run_id != job.child.run_id
    assert starting.refused == ReplaceChild("kid", ANY, start=starting.start, refused=ANY)
    assert job.ignores(gone)
