"""What each command of an operator does. `test_job_lifecycle` has the phases that obey it."""

from unittest.mock import ANY

import pytest

from mesh.core.format import events
from mesh.core.format.base import replace
from mesh.core.format.effects import AnnounceEnd, Expire, RunTask, Send
from mesh.core.format.messages import (
    Abort,
    Acquire,
    Configure,
    Delete,
    EnterIndex,
    Grant,
    Pause,
    Release,
    Resume,
    Retry,
)
from mesh.core.format.values import AttemptId, Error
from mesh.core.job.commands import abort_for, refused_mark
from tests.core.bare import DAY, HOUR, NOW, BareJob, compiled, reply_to
from tests.core.jobs import ACTIVITIES, FLOW, grant, interrupt, job_in, result, rewind
from tests.language.stage import graph

BOOK, PAY = ("book", ",0,0"), ("pay", ",0,0,0")
UNDO = RunTask(AttemptId("run", "book:undo", ANY, 0))


def task(step, generation_id="run"):
    return RunTask(AttemptId(generation_id, *step, 0))


def ends_with(answer, expires=NOW + 7 * DAY):
    return [Send(answer), Send(Release(ANY, "run", ANY)), AnnounceEnd(), Expire(expires)]


def test_a_command_for_another_run_of_the_job_id_is_dropped():
    job = job_in("running")
    assert job.refuses(Pause("run", "first", run_id="an earlier run"))
    job.send(Pause("run", "second", run_id="run"))
    assert job.status == "paused"


def test_a_late_copy_of_a_refused_command_is_not_obeyed_once_it_would_apply():
    job, early = job_in("ending"), Retry("run", "early", generation=0)
    assert job.refuses(early)
    job.reply(job.tasks.pop())
    assert job.status == "failed"
    assert job.ignores(early)
    job.send(replace(early, id="another"))
    assert job.status == "running"


def test_a_copy_of_an_obeyed_command_is_not_marked_as_refused():
    job, retry = job_in("failed"), Retry("run", "retry", generation=0)
    job.send(retry)
    assert job.ignores(retry)
    assert refused_mark(retry) not in job.state.seen


def test_a_refusal_is_forgotten_once_the_watermark_has_passed_its_message():
    job, retry = job_in("running"), Retry("run", "retry", generation=0)
    assert job.refuses(retry)
    job.watermark = job.sequence
    job.send(Pause("run", "pause"))
    assert refused_mark(retry) not in job.state.seen


def test_a_refusal_does_not_make_an_ended_job_live_longer():
    job = job_in("completed")
    job.now += DAY
    assert job.refuses(Pause("run", "pause"))
    assert job.head.expires == NOW + 7 * DAY


def test_a_job_that_has_expired_obeys_nothing():
    job = job_in("failed")
    job.now += 7 * DAY
    retry = Retry("run", "retry", generation=0)
    # It is recorded once, which shuts out a late record of its being obeyed.
    assert (job.send(retry), job.head.phase) == ([Expire(job.now)], "failed")
    assert job.ignores(retry)


# Pause, resume and configure


def test_a_paused_job_takes_replies_and_begins_nothing_until_it_is_resumed():
    job = job_in("queued")
    grant(job)
    assert (job.send(Pause("run", "pause")), job.events) == ([], [events.JobPaused(NOW)])
    assert job.reply(job.tasks.pop(), {"seat": 7}) == []
    assert (job.status, job.state.data) == ("paused", {"seat": 7})
    assert job.send(Resume("run", "resume")) == [task(PAY)]
    assert (job.status, job.events[0]) == ("running", events.JobResumed(NOW))


def test_a_second_pause_or_resume_leaves_no_event():
    job = job_in("running")
    for kind in (Pause, Resume):
        job.send(kind("run", f"first {kind}"))
        assert (job.send(kind("run", f"second {kind}")), job.events) == ([], [])


def test_a_late_copy_of_a_pause_does_not_undo_the_resume():
    job = job_in("running")
    job.send(Pause("run", "pause"))
    job.send(Resume("run", "resume"))
    assert job.ignores(Pause("run", "pause"))


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_that_is_paused_in_the_queue_needs_both_its_key_and_a_resume(order):
    job = job_in("queued")
    job.send(Pause("run", "pause"))
    first, second = [Grant("run", "run"), Resume("run", "resume")][::order]
    assert job.send(first) == []
    assert job.send(second) == [task(BOOK)]


def test_a_paused_job_does_no_undone_step_again_until_it_is_resumed():
    job = job_in("failed")
    job.send(Retry("run", "retry", generation=0))
    job.send(Pause("run", "pause"))
    assert grant(job) == []
    assert job.send(Resume("run", "resume")) == [task(BOOK, "run-g1")]


def test_configuring_changes_only_the_settings_that_it_names():
    job = job_in("running", config={"search": "waiting", "history_window": 500})
    first = Configure("run", "first", config={"search": "none"})
    assert (job.send(first), job.events) == ([], [events.JobConfigured(NOW, {"search": "none"})])
    job.send(Configure("run", "second", config={"search": "all"}))
    assert job.ignores(first)
    assert job.head.config == {"search": "all", "history_window": 500}


# Interrupt, delete and abort


def test_an_interrupt_cancels_what_is_open_and_ends_the_job_after_its_undos():
    job = job_in("running")
    assert job.send(interrupt(code=499, reason="sold out", expire_ms=HOUR)) == [UNDO]
    assert job.events[0] == events.Cancelled(NOW, *PAY, began=NOW)
    assert (job.status, job.tasks[-1].data) == ("running", {"seat": 7})
    effects = job.reply(job.tasks.pop())
    assert effects == ends_with(result("error", 499, {"message": "sold out"}), NOW + HOUR)
    assert job.events[-1] == events.JobInterrupted(NOW, Error(499, "sold out"))


def test_an_interrupt_may_leave_out_the_undos_and_the_error():
    job = job_in("running")
    assert job.send(interrupt(undo=False, throw=False)) == ends_with(
        result("success", 200, {"seat": 7})
    )
    assert job.events[-1] == events.JobInterrupted(NOW)


def test_an_interrupt_does_not_change_how_a_job_is_already_ending():
    job = job_in("ending")
    assert job.send(interrupt()) == []
    effects = job.send(interrupt("without undos", undo=False))
    assert effects == ends_with(result("error", 402, {"message": "no money"}))
    assert job.status == "failed"


def test_a_paused_job_that_is_interrupted_runs_its_undos():
    job = job_in("running")
    job.send(Pause("run", "pause"))
    assert job.send(interrupt()) == [UNDO]


def test_deleting_a_finished_job_makes_it_expire_at_once():
    job = job_in("completed")
    assert job.send(Delete("run", "delete")) == [Expire(ANY)]
    assert job.head.is_gone(NOW)


@pytest.mark.parametrize(("phase", "code"), [("running", 410), ("ending", 402)])
def test_an_unfinished_job_that_is_deleted_is_undone_first(phase, code):
    job = job_in(phase)
    job.send(Delete("run", "delete"))
    assert not job.head.is_gone(NOW)
    assert job.reply(job.tasks.pop()) == ends_with(result("error", code, ANY), expires=ANY)
    assert job.head.is_gone(NOW)


def test_an_abort_fails_the_job_and_a_second_leaves_out_the_undos():
    job = job_in("running")
    assert job.send(Abort("run", "first", reason="a bug")) == [UNDO]
    effects = job.send(Abort("run", "second", reason="a bug in the undo"))
    assert effects == ends_with(result("error", 500, {"message": "a bug in the undo"}))


def test_a_start_that_cannot_be_applied_makes_a_job_that_fails_without_its_data():
    job = BareJob(FLOW, {"poison": True}, started=False)
    job.send(abort_for(job.start, 1, "a bug"))
    assert job.head.error == Error(500, "mesh could not go on with this job: a bug")
    assert (job.status, job.tasks, job.state.start["input"]) == ("failed", [], {})


def test_no_job_is_aborted_for_a_rewind_or_for_another_machines_message():
    assert abort_for(rewind(job_in("running")), 1, "a bug") is None
    assert abort_for(EnterIndex("facet=a", "run", "run", NOW), 1, "a bug") is None


# Retry and rewind


def test_a_retry_queues_again_does_the_undone_step_again_and_then_the_failed_one():
    job = job_in("running")
    [first_pay] = job.tasks
    job.reply(job.tasks.pop(), code=402)
    job.reply(job.tasks.pop())
    effects = job.send(Retry("run", "retry", generation=0))
    assert effects == [Send(Acquire(ANY, "run-g1", "run", 1, job.sequence, ANY))]
    assert job.events == [events.JobRetried(NOW, "1", 1)]
    assert (job.status, job.head.error, job.head.expires) == ("running", None, None)
    assert job.ignores(Grant("run", "run"))
    assert grant(job) == [task(BOOK, "run-g1")]
    assert job.reply(job.tasks.pop(), {"seat": 8}) == [task(PAY, "run-g1")]
    assert job.state.data == {"seat": 8}
    assert job.tasks[0].metadata.guid == first_pay.metadata.guid
    assert job.ignores(reply_to(first_pay))


def test_of_two_retries_that_saw_the_same_failure_one_counts():
    job = job_in("redoing")
    job.reply(job.tasks.pop(), code=400)
    assert job.refuses(Retry("run", "second", generation=0))


def test_a_retry_moves_the_job_only_to_a_version_that_fits():
    job = job_in("failed")
    job.flows["fits"] = compiled(graph(ACTIVITIES, "start > book > pay > mail"), version="fits")
    job.flows["lacks pay"] = compiled(graph(ACTIVITIES, "start > book"), version="lacks pay")
    assert job.refuses(Retry("run", "first", generation=0, version="lacks pay"))
    job.send(Retry("run", "second", generation=0, version="fits"))
    job.reply(job.tasks.pop(), {"seat": 8})
    assert job.reply(job.tasks.pop()) == [task(("mail", ",0,0,0,0"), "run-g1")]


def test_a_rewind_gives_up_the_key_undoes_nothing_and_runs_again_with_new_guids():
    job = job_in("queued")
    grant(job)
    job.reply(first := job.tasks.pop(), {"seat": 7})
    assert job.send(rewind(job)) == [
        Send(Release(ANY, "run", ANY)),
        Send(Acquire(ANY, "run-g1", "run", 1, job.sequence, ANY)),
    ]
    assert (job.events[-1], job.state.data) == (events.JobRewound(NOW, "1", 1, 1, 0), {})
    assert job.ignores(reply_to(job.tasks.pop()))
    assert grant(job) == [task(BOOK, "run-g1")]
    assert job.tasks[0].metadata.guid != first.metadata.guid


@pytest.mark.parametrize("count", ["generation", "signalled"])
def test_a_rewind_that_was_worked_out_for_another_state_is_dropped(count):
    job = job_in("running")
    assert job.refuses(replace(rewind(job), **{count: 1}))
