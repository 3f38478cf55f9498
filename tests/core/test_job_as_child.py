"""A job that is awaited. The test speaks for its parent, "boss"."""

from unittest.mock import ANY

import pytest

from mesh.core.format.base import replace
from mesh.core.format.effects import Expire, RunTask, Send, SetTimer, StartJob
from mesh.core.format.messages import (
    Acquire,
    ChildResult,
    Delete,
    UndoAllowed,
    UndoWanted,
)
from mesh.core.format.values import AttemptId, ChildId
from tests.core.bare import DAY, NOW, one, only
from tests.core.jobs import adopt, grant, job_in, parent, replace_child, result, stop_child

UNDO = RunTask(AttemptId("run", "book:undo", ANY, 0))
QUEUES_AGAIN = Send(Acquire(ANY, "run-g1", "run", 1, ANY, ANY))


def gone(generation=1):
    return Send(result("error", 404, {}, to=parent(generation), gone=True))


def declined(generation=1):
    return Send(result("error", 410, ANY, to=parent(generation)))


def test_a_child_answers_with_its_data_or_its_error():
    assert one(ChildResult, job_in("completed").effects) == result("success", 200, {"seat": 7})
    failure = result("error", 402, {"message": "no money"})
    assert one(ChildResult, job_in("failed").effects) == failure


def test_a_detached_child_answers_as_soon_as_it_exists_and_not_again():
    detached = replace(parent(), awaited=False)
    data = {"job_id": "run", "jc": ANY, "ju": ANY}
    effects = job_in("queued", parent=detached).effects
    assert one(ChildResult, effects) == result("success", 200, data)
    assert only(ChildResult, job_in("completed", parent=detached).effects) == []


def test_a_child_hands_its_undos_over_if_the_parent_takes_them():
    [undo] = one(ChildResult, job_in("completed", parent=parent(takes_undos=True)).effects).undos
    assert (undo.of.job, undo.of.activity) == ("run", "book")
    assert (undo.task.topic, undo.task.input) == ("cancel", {"seat": 7})


# Being stopped


def allowed(down_to, identity="allowed", run_id="run", sender="boss"):
    return UndoAllowed("run", identity, run_id, sender, down_to)


def stopped():
    """It must ask before it undoes anything. Gives the order of its undo too."""
    job = job_in("running")
    job.send(stop_child(undo_down_to=job.head.order + 100))
    return job, job.head.order


def test_a_stopped_child_asks_for_its_turn_until_it_may_go_down_to_its_undo():
    job, order = stopped()
    asking = [Send(UndoWanted("boss", ANY, parent().attempt, ChildId("run", "run"), order))]
    assert job.effects == asking
    assert job.send(allowed(order + 1, "first")) == asking
    assert job.ignores(allowed(order + 1, "first"))
    assert job.send(allowed(order, "second")) == [UNDO]
    assert one(ChildResult, job.reply(job.tasks.pop())) == result("error", 410, ANY)


def test_a_stopped_child_ends_without_its_undos_if_they_are_called_off():
    job, _ = stopped()
    effects = job.send(allowed(None))
    assert (job.status, only(RunTask, effects)) == ("interrupted", [])


def test_a_turn_to_undo_is_only_for_the_run_that_this_generation_of_the_parent_stopped():
    job, _ = stopped()
    assert job.ignores(allowed(0, run_id="another"))
    assert job.ignores(allowed(0, sender="boss-g1"))
    assert job_in("running").ignores(allowed(None))
    assert job_in("ending").ignores(allowed(None))


@pytest.mark.parametrize("stop", [stop_child(generation=1), stop_child(run_id="another")])
def test_a_stop_for_another_run_or_from_another_generation_stops_nothing(stop):
    job = job_in("running")
    assert (job.send(stop), job.head.phase) == ([], "running")


# Being adopted by a parent that was retried


def test_an_adopted_child_that_runs_answers_the_new_generation_and_ignores_the_old():
    job = job_in("running")
    assert job.send(adopt()) == []
    assert job.send(stop_child(generation=0)) == []
    answer = result("success", 200, {"seat": 7}, to=parent(1))
    assert one(ChildResult, job.reply(job.tasks.pop())) == answer


def test_an_adopted_child_that_has_completed_answers_again():
    job = job_in("completed")
    assert job.send(adopt()) == [Send(result("success", 200, {"seat": 7}, to=parent(1)))]


@pytest.mark.parametrize("phase", ["failed", "interrupted"])
def test_an_adopted_child_that_has_stopped_is_retried(phase):
    job = job_in(phase)
    assert job.send(adopt()) == [QUEUES_AGAIN]
    assert grant(job) == [RunTask(AttemptId("run-g1", "book", ",0,0", 0))]


def test_a_child_that_is_adopted_while_it_undoes_finishes_that_first():
    job = job_in("ending")
    assert job.send(adopt()) == []
    effects = job.reply(job.tasks.pop())
    assert one(ChildResult, effects) == result("error", 402, ANY, to=parent(0))
    assert (effects[-1], job.head.expires) == (QUEUES_AGAIN, None)


def test_the_parent_is_told_if_the_child_is_gone():
    assert job_in("absent").send(adopt()) == [gone()]
    assert job_in("running").send(adopt(run_id="an earlier run")) == [gone()]
    expired = job_in("failed")
    expired.now += 7 * DAY
    assert expired.send(adopt()) == [Expire(expired.now), gone()]


@pytest.mark.parametrize("order", [1, -1])
def test_the_parent_is_told_once_if_the_child_is_deleted_while_it_undoes(order):
    job = job_in("ending")
    first, second = [adopt(), Delete("run", "delete")][::order]
    assert (job.send(first), job.send(second)) == ([], [gone()])
    job.reply(job.tasks.pop())
    assert job.head.is_gone(NOW)


def test_a_late_copy_of_an_adoption_does_not_say_that_the_child_is_gone():
    job = job_in("completed")
    job.send(adopt())
    job.send(Delete("run", "delete"))
    assert job.ignores(adopt())


@pytest.mark.parametrize("phase", ["running", "ending"])
def test_an_adoption_that_a_newer_one_has_overtaken_is_declined(phase):
    job = job_in(phase)
    job.send(adopt(2))
    assert job.send(adopt(1)) == [declined(1)]


def test_an_adoption_that_its_stop_has_overtaken_revives_nothing():
    job = job_in("failed")
    assert job.send(stop_child(generation=1)) == []
    assert (job.send(adopt()), job.status) == ([declined()], "failed")


def test_an_adoption_that_its_stop_has_overtaken_stops_a_running_child():
    job = job_in("running")
    job.send(stop_child(generation=1))
    assert job.send(adopt()) == [UNDO]
    assert one(ChildResult, job.reply(job.tasks.pop())) == declined().message


def test_a_stop_takes_back_an_adoption_that_waits():
    job = job_in("ending")
    job.send(adopt())
    assert job.send(stop_child(generation=1)) == [declined()]
    job.reply(job.tasks.pop())
    assert job.status == "failed"


# Making way for a new child with the same id


def starts(command):
    return StartJob(command.start, replace(command, id=ANY))


def test_a_finished_child_gives_its_id_to_its_successor():
    job = job_in("completed")
    command = replace_child(job)
    assert job.send(command) == [Expire(ANY), starts(command)]
    job.send(replace(command.start, replaces="run"))
    assert (job.head.run_id, job.head.phase, job.state.data) == ("successor", "queued", {})
    assert job.ignores(command)


def test_an_id_that_has_become_free_is_simply_taken():
    job = job_in("absent")
    assert job.send(command := replace_child(job)) == [starts(command)]


def test_a_running_child_is_undone_first_and_is_asked_again_ever_more_seldom():
    job = job_in("running")
    command = replace_child(job)
    first, undo = job.send(command)
    assert (first, undo) == (SetTimer(ANY, ANY, replace(command, id=ANY, waited_ms=ANY)), UNDO)
    [second] = job.fire(first)
    assert second.at - first.at == 2 * (first.at - NOW)
    assert job.ignores(first.message)
    job.reply(job.tasks.pop())
    assert job.fire(second) == [Expire(ANY), starts(command)]


STRANGER = replace(parent(1), job_id="other", run_id="other", lineage="other", restarted=NOW)
COUSIN = replace(parent(), run_id="the boss's successor", lineage="family")


@pytest.mark.parametrize(
    ("phase", "old", "new", "makes_way"),
    [
        pytest.param("failed", None, parent(1), False, id="no child"),
        pytest.param("failed", parent(), STRANGER, False, id="another job's child"),
        pytest.param("failed", parent(2), parent(1), False, id="an earlier generation"),
        pytest.param("failed", parent(), parent(retries=1), True, id="a later attempt"),
        pytest.param("failed", parent(retries=2), parent(retries=1), False, id="an earlier one"),
        pytest.param("completed", parent(), parent(retries=1), False, id="completed after all"),
        pytest.param(
            "completed",
            parent(lineage="family"),
            replace(COUSIN, restarted=NOW),
            True,
            id="an ancestor was rewound",
        ),
        pytest.param(
            "completed", parent(lineage="family", restarted=NOW), COUSIN, False, id="before that"
        ),
    ],
)
def test_a_job_makes_way_only_for_a_later_run_of_its_own_await(phase, old, new, makes_way):
    job = job_in(phase, parent=old)
    command = replace_child(job, by=new)
    expected = [Expire(ANY), starts(command)] if makes_way else [Send(command.refused)]
    assert job.send(command) == expected


def test_a_replacement_that_its_stop_has_overtaken_is_declined():
    job = job_in("completed")
    job.send(stop_child(generation=1, run_id="successor"))
    assert job.send(replace_child(job)) == [declined()]


def test_a_successor_whose_stop_has_reached_the_old_child_is_stopped_as_it_starts():
    job = job_in("completed")
    job.send(command := replace_child(job))
    job.send(stop_child(generation=1, run_id="successor"))
    effects = job.send(replace(command.start, replaces="run"))
    assert (job.status, one(ChildResult, effects)) == ("interrupted", declined().message)


@pytest.mark.parametrize(("phase", "is_taken"), [("failed", True), ("redoing", False)])
def test_the_next_attempt_of_an_await_takes_the_id_of_a_stopped_child_unless_that_was_retried(
    phase, is_taken
):
    job = job_in(phase)
    job.send(replace(job.start, run_id="next", parent=parent(retries=1), replaces="run"))
    assert job.head.run_id == ("next" if is_taken else "run")
