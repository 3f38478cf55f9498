"""Mistakes about the stored state are found before anything runs."""

import inspect
from typing import get_args

from msgspec import Struct, structs

from mesh.core.format import effects, events, messages
from mesh.core.format.tasks import TaskMetadata
from mesh.envelope import Metadata
from mesh.flow.config import SETTINGS, Settings
from mesh.history.events import Details, EventType
from tests.support.typecheck import assert_marked_errors

PROGRAM = """\
from typing import assert_never

from mesh.core.format import effects, events
from mesh.core.format.base import replace
from mesh.core.format.steps import Branch, Item, Step
from mesh.core.job.job import Job
from mesh.flow.config import settings_of
from mesh.history.activities import ActivityProgress
from mesh.history.events import HistoryEvent, details_of


def change(job: Job, step: Step, branch: Branch) -> None:
    job.head.paused = True
    job.state.steps.put(step.key, replace(step, timer=None))
    job.head.stauts = "paused"  # attr-defined
    job.head.phase = "pasued"  # assignment
    job.state.stesp.clear()  # attr-defined
    job.state.start.get("inptu")  # call-overload
    job.state.steps.put(step.key, branch)  # arg-type
    job.state.steps[step.key] = step  # index
    branch.fired = 1  # misc
    replace(branch, fierd=1)  # call-arg
    job.turn.effect(effects.RunTsak())  # attr-defined
    job.turn.effect(events.JobPaused(0))  # arg-type
    job.note(events.Started(*job.where(step), topik="a"))  # call-arg
    match step.role:
        case Branch() | Item():
            pass
        case _:
            assert_never(step.role)  # arg-type


def show(job: Job, event: HistoryEvent, activity: ActivityProgress) -> None:
    if event.type == "suceeded":  # comparison-overlap
        pass
    activity.state = "unraeched"  # assignment
    details_of(event).chidl  # attr-defined
    settings_of(job.head.config)["ofload_history"]  # typeddict-item
"""


def test_mypy_reports_misspelt_fields_and_kinds_and_missing_cases(tmp_path):
    assert_marked_errors(PROGRAM, tmp_path)


def test_every_tagged_class_is_in_the_union_that_is_decoded():
    unions = {
        messages: messages.Message | messages.Purge,
        effects: effects.Effect,
        events: events.Event,
    }
    for module, union in unions.items():
        classes = {each for _, each in inspect.getmembers(module, inspect.isclass)}
        own = {each for each in classes if each.__module__ == module.__name__}
        tagged = {each for each in own if issubclass(each, Struct) and each.__struct_config__.tag}
        assert {each for each in tagged if not each.__subclasses__()} == set(get_args(union))


def test_a_tasks_metadata_has_the_fields_that_users_are_told_of():
    told = {field.alias or name for name, field in Metadata.model_fields.items()}
    assert {field.encode_name for field in structs.fields(TaskMetadata)} == told


def test_the_history_and_the_settings_are_read_by_the_names_that_are_stored():
    stored = set(get_args(events.Event)) - {events.TicksSkipped}
    types = {name for group in get_args(EventType) for name in get_args(group)}
    assert types == {each.__struct_config__.tag for each in stored}
    assert set(Details.__struct_fields__) <= {n for each in stored for n in each.__struct_fields__}
    assert Settings.__annotations__.keys() == SETTINGS.keys()
