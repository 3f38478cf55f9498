"""The job machine against its table of phases."""

from itertools import pairwise
from typing import get_args

import pytest

from mesh.core.format import messages
from mesh.core.format.job import JobHead, Phase
from mesh.core.format.messages import Command
from mesh.core.job import lifecycle
from mesh.core.job.commands import refused_mark
from mesh.core.job.lifecycle import LIFECYCLE, refusal
from mesh.core.job.repair.adoption import FromParent
from tests.core.jobs import commands_for, grant, interrupt, job_in

PHASES, COMMANDS = list(LIFECYCLE), get_args(Command)


def command(kind):
    return lambda job: job.send(commands_for(job)[kind])


def succeed(job):
    job.reply(job.tasks.pop(), {"seat": 8})


def fail(job):
    job.reply(job.tasks.pop(), code=400)


def retry_and_grant(job):
    command(messages.Retry)(job)
    grant(job)


# What happens to a job, and the phases that this takes it through.
PATHS = [
    (lambda job: job.send(job.start), "absent queued"),
    (grant, "queued running"),
    (command(messages.Interrupt), "queued ending interrupted"),
    (command(messages.Rewind), "queued queued"),
    (succeed, "running ending completed"),
    (fail, "running ending"),
    (command(messages.Rewind), "running queued"),
    (succeed, "ending failed"),
    (lambda job: job.send(interrupt(undo=False)), "ending ending failed"),
    (retry_and_grant, "failed queued redoing"),
    (command(messages.Rewind), "failed queued"),
    (retry_and_grant, "interrupted queued redoing"),
    (command(messages.Rewind), "interrupted queued"),
    (command(messages.Rewind), "completed queued"),
    (succeed, "redoing running"),
    (fail, "redoing ending failed"),
    (command(messages.Rewind), "redoing queued"),
]


@pytest.mark.parametrize(("happen", "path"), PATHS, ids=[path for _, path in PATHS])
def test_a_job_goes_through_these_phases(happen, path, monkeypatch):
    phases, enter = path.split()[:1], lifecycle.enter
    job = job_in(phases[0])

    def enter_and_note(head, phase):
        enter(head, phase)
        phases.append(phase)

    monkeypatch.setattr(lifecycle, "enter", enter_and_note)
    happen(job)
    assert phases == path.split()
    assert job.head.phase == phases[-1]


def test_those_paths_take_every_edge_of_the_table():
    taken = {edge for _, path in PATHS for edge in pairwise(path.split())}
    assert taken == {(phase, to) for phase, rules in LIFECYCLE.items() for to in rules.next}


def test_an_edge_that_is_not_in_the_table_is_a_bug():
    with pytest.raises(AssertionError, match="from completed to running"):
        lifecycle.enter(JobHead(phase="completed"), "running")


def test_the_table_has_every_phase_and_obeys_every_command_somewhere():
    assert set(PHASES) == {phase for literal in get_args(Phase) for phase in get_args(literal)}
    assert {kind for rules in LIFECYCLE.values() for kind in rules.commands} == set(COMMANDS)


@pytest.mark.parametrize("kind", COMMANDS)
@pytest.mark.parametrize("phase", PHASES)
def test_a_command_is_obeyed_or_refused_as_the_table_says(phase, kind):
    job, is_allowed = job_in(phase), kind in LIFECYCLE[phase].commands
    sent = commands_for(job)[kind]
    assert (refusal(job.head, kind) is None) == is_allowed
    if is_allowed:
        job.send(sent)
        assert job.record is not None and refused_mark(sent) not in job.state.seen
    elif phase != "absent" and not isinstance(sent, FromParent):
        assert job.refuses(sent)
    else:
        effects = job.send(sent)
        assert job.record is None
        assert effects == [] or kind in (messages.Adopt, messages.ReplaceChild)
    job.send(sent)
    assert job.record is None, "a copy of the command was obeyed"


@pytest.mark.parametrize(
    ("kind", "phases"),
    [
        (messages.Pause, "queued redoing running"),
        (messages.Resume, "queued redoing running ending"),
        (messages.Interrupt, "queued redoing running ending"),
        (messages.Configure, "queued redoing running ending"),
        (messages.Retry, "failed interrupted"),
        (messages.Rewind, "queued redoing running completed failed interrupted"),
        (messages.Delete, "queued redoing running ending completed failed interrupted"),
    ],
)
def test_the_table_allows_the_calls_that_users_are_promised(kind, phases):
    assert {phase for phase in PHASES if kind in LIFECYCLE[phase].commands} == set(phases.split())


@pytest.mark.parametrize(
    ("phase", "kind", "reason"),
    [
        ("running", messages.Retry, "cannot retry job run: it is running"),
        ("completed", messages.Retry, "cannot retry job run: it has completed"),
        ("failed", messages.Pause, "cannot pause job run: it has failed"),
        ("interrupted", messages.Resume, "cannot resume job run: it is interrupted"),
        ("ending", messages.Rewind, "cannot rewind job run while it undoes its steps"),
    ],
)
def test_a_refusal_gives_its_reason(phase, kind, reason):
    assert refusal(job_in(phase).head, kind) == reason
