from datetime import datetime
from unittest.mock import ANY

import pytest

from mesh.core.format.effects import CancelTimer, SetTimer, StartJob, StoreDeadLetter
from mesh.core.format.events import TicksSkipped
from mesh.core.format.machines import SkippedTicks
from mesh.core.format.messages import ScheduleActivated, Start, TickEnded, Timer
from mesh.core.keys import job_key
from mesh.core.machines.schedule import schedule_key
from tests.core.bare import HOUR, MINUTE, BareMachine, compiled, one, only
from tests.language.stage import graph

KEY = schedule_key("go")


def at(text):
    return int(datetime.fromisoformat(text + "Z").timestamp()) * 1000


NOON = at("2026-01-05T12:00")


def version(name="1", cron="0 * * * *", **schedule):
    return compiled(graph("", schedule={"cron": cron, **schedule}), version=name)


HOURLY = version(data={"team": "sales"})


class Schedule(BareMachine):
    def __init__(self, flow=HOURLY, now=NOON - 10 * MINUTE):
        super().__init__(KEY)
        self.now, self.revision, self.timer = now, 0, None
        self.activate(flow)

    def activate(self, flow):
        self.flows[flow.version], self.revision = flow, self.revision + 1
        return self.send(ScheduleActivated(KEY, self.revision, flow.version, "go", self.now))

    def send(self, message, sequence=None):
        effects = super().send(message, sequence)
        self.timer = next(iter(only(SetTimer, effects)), self.timer)
        return effects

    def tick(self):
        return self.fire(self.timer)


def timer(time):
    return SetTimer(ANY, time, Timer(KEY, ANY))


def started(effects):
    return [each.start.tick for each in only(StartJob, effects)]


def test_an_activation_sets_the_timer_of_the_next_tick():
    assert Schedule().effects == [timer(NOON)]
    assert Schedule(now=NOON).effects == [timer(NOON + HOUR)]


def test_a_tick_starts_a_job_that_is_named_for_it_and_sets_the_next_timer():
    effects = Schedule().tick()
    tick, run_id = "2026-01-05T12:00:00.000Z", one(StartJob, effects).start.run_id
    start = Start(
        job_key(f"go@{tick}"),
        job_id=f"go@{tick}",
        run_id=run_id,
        topic="go",
        version="1",
        data={"team": "sales"},
        at=NOON,
        schedule=KEY,
        tick=tick,
    )
    assert effects == [StartJob(start, refused=TickEnded(KEY, run_id)), timer(NOON + HOUR)]


def test_a_timer_that_a_slow_clock_takes_for_early_still_ticks_once():
    schedule = Schedule()
    schedule.now = NOON - 5000
    effects = schedule.send(schedule.timer.message)
    assert (started(effects), effects[-1]) == (["2026-01-05T12:00:00.000Z"], timer(NOON + HOUR))


def test_a_copy_of_a_timer_starts_nothing():
    schedule = Schedule()
    first = schedule.timer
    schedule.tick()
    assert schedule.ignores(first.message)


def test_a_tick_is_skipped_while_the_last_job_runs():
    schedule = Schedule()
    running = one(StartJob, schedule.tick()).start
    assert schedule.tick() == [timer(NOON + 2 * HOUR)]
    reason = "go@2026-01-05T12:00:00.000Z was still running"
    assert schedule.events == [TicksSkipped(NOON + HOUR, 1, NOON + HOUR, reason)]
    schedule.tick()
    assert schedule.head.skipped == SkippedTicks(2, NOON + 2 * HOUR, reason)
    assert schedule.send(TickEnded(KEY, running.run_id)) == []
    assert started(schedule.tick()) == ["2026-01-05T15:00:00.000Z"]


def test_a_late_copy_of_a_jobs_end_does_not_stand_for_the_next_job():
    schedule = Schedule()
    ended = TickEnded(KEY, one(StartJob, schedule.tick()).start.run_id)
    schedule.send(ended)
    schedule.tick()
    assert schedule.ignores(ended)
    assert started(schedule.tick()) == []


def test_jobs_overlap_if_that_is_allowed():
    schedule = Schedule(version(overlap="allow"))
    first, second = (one(StartJob, schedule.tick()).start for _ in range(2))
    assert (first.tick, second.tick) == ("2026-01-05T12:00:00.000Z", "2026-01-05T13:00:00.000Z")
    assert first.run_id != second.run_id


def test_after_an_outage_only_the_latest_tick_runs():
    schedule = Schedule()
    schedule.now = NOON + 3 * HOUR + MINUTE
    effects = schedule.tick()
    assert (started(effects), effects[-1]) == (["2026-01-05T15:00:00.000Z"], timer(NOON + 4 * HOUR))
    assert schedule.events == [
        TicksSkipped(schedule.now, 3, NOON + 2 * HOUR, "no router was running")
    ]


def test_a_very_long_outage_is_not_counted_to_its_end():
    schedule = Schedule(version(cron="* * * * *"), now=NOON - 1)
    schedule.now = NOON + 20_000 * MINUTE
    schedule.tick()
    reason = "no router was running, and earlier ticks were not counted"
    assert schedule.events == [TicksSkipped(schedule.now, 10_000, schedule.now - MINUTE, reason)]


def test_a_start_that_cannot_be_made_is_a_dead_letter_and_holds_up_no_tick():
    keys = {"schedule": {"cron": "0 * * * *", "data": {"n": 0}}}
    keys["concurrency"] = {"key": "{{ 1 / input.n }}", "limit": 1}
    schedule = Schedule(compiled(graph("", **keys)))
    for following in (NOON + HOUR, NOON + 2 * HOUR):
        letter = StoreDeadLetter(ANY, ANY, "start.go", {"n": 0})
        assert schedule.tick() == [letter, timer(following)]


# New versions


def test_a_version_with_the_same_rule_keeps_the_timer_and_gets_the_tick():
    schedule = Schedule()
    assert schedule.activate(version("2", data={"team": "legal"})) == []
    start = one(StartJob, schedule.tick()).start
    assert (start.version, start.data) == ("2", {"team": "legal"})


@pytest.mark.parametrize(
    "rule", [{"cron": "30 * * * *"}, {"cron": "0 * * * *", "timezone": "Asia/Kolkata"}]
)
def test_another_rule_replaces_the_timer(rule):
    schedule = Schedule()
    old = schedule.timer
    effects = schedule.activate(version("2", **rule))
    assert effects == [CancelTimer(old.timer), timer(NOON + 30 * MINUTE)]
    assert schedule.ignores(old.message)


@pytest.mark.parametrize("topic", ["go", "other"])
def test_a_version_without_the_schedule_stops_it_until_one_has_it_again(topic):
    schedule = Schedule()
    old = schedule.timer
    effects = schedule.activate(compiled(graph("", topic=topic), version="2"))
    assert effects == [CancelTimer(old.timer)]
    assert schedule.ignores(old.message)
    schedule.now += 5 * HOUR
    assert schedule.activate(HOURLY) == [timer(NOON + 5 * HOUR)]


def test_a_repeated_or_overtaken_activation_is_dropped():
    schedule = Schedule()
    schedule.activate(version("2", "30 * * * *"))
    assert schedule.ignores(ScheduleActivated(KEY, 2, "2", "go", NOON))
    assert schedule.ignores(ScheduleActivated(KEY, 1, "1", "go", NOON))


def test_an_activation_that_a_tick_has_overtaken_does_not_run_that_tick_again():
    schedule = Schedule()
    schedule.tick()
    schedule.flows["2"] = version("2", "0,30 * * * *")
    effects = schedule.send(ScheduleActivated(KEY, 2, "2", "go", NOON - MINUTE))
    assert effects == [CancelTimer(ANY), timer(NOON + 30 * MINUTE)]


# Berlin's clocks go from 2:00 to 3:00 on 29 March 2026, and from 3:00 back to 2:00 on 25 October.
# Both happen at 1:00 UTC.

NIGHTLY = version(cron="30 2 * * *", timezone="Europe/Berlin", overlap="allow")


@pytest.mark.parametrize(
    ("activated", "ticks"),
    [
        ("03-28T12:00", ["03-29T01:00", "03-30T00:30"]),
        ("10-24T12:00", ["10-25T00:30", "10-26T01:30"]),
        ("10-25T00:45", ["10-25T01:30", "10-26T01:30"]),
        ("10-25T01:10", ["10-25T01:30", "10-26T01:30"]),
    ],
    ids=["a skipped time", "a time shown twice", "activated after the first", "between the two"],
)
def test_a_fixed_time_ticks_once_when_the_clocks_change(activated, ticks):
    schedule = Schedule(NIGHTLY, now=at(f"2026-{activated}"))
    assert started(schedule.tick() + schedule.tick()) == [f"2026-{each}:00.000Z" for each in ticks]


def test_an_outage_that_ends_in_the_repeated_hour_runs_that_nights_tick():
    schedule = Schedule(NIGHTLY, now=at("2026-10-23T12:00"))
    schedule.now = at("2026-10-25T01:10")
    effects = schedule.tick()
    assert started(effects) == ["2026-10-25T00:30:00.000Z"]
    assert effects[-1] == timer(at("2026-10-26T01:30"))
