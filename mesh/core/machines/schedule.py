"""The schedule machine: one per graph with a `schedule`, so each tick starts one job."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice, takewhile
from typing import assert_never
from zoneinfo import ZoneInfo

from cronsim import CronSim

from mesh.core.format.base import replace
from mesh.core.format.effects import CancelTimer, StartJob
from mesh.core.format.events import TicksSkipped
from mesh.core.format.machines import SkippedTicks, StoredSchedule
from mesh.core.format.messages import ScheduleActivated, ScheduleMessage, TickEnded, Timer
from mesh.core.job.start_message import start_or_dead_letter
from mesh.core.keys import digest, machine_key
from mesh.core.turn import Turn
from mesh.flow.durations import iso_text
from mesh.flow.model import Schedule

ScheduleTurn = Turn[StoredSchedule]

_MAX_TICKS_COUNTED = 10_000


def schedule_key(topic: str) -> str:
    return machine_key("schedule", topic)


def apply(turn: ScheduleTurn, message: ScheduleMessage) -> None:
    head = turn.state.head
    match message:
        case ScheduleActivated():
            if message.revision > head.revision:
                head.revision, head.version = message.revision, message.version
                head.topic = message.topic
                _plan(turn, message.at)
        case Timer():
            if message.timer == head.timer:
                _tick(turn)
        case TickEnded():
            if message.run_id == head.running:
                head.running = None
        case _:
            assert_never(message)


def _schedule(turn: ScheduleTurn) -> Schedule | None:
    graph = turn.flow(turn.state.head.version).graphs.get(turn.state.head.topic)
    return graph.schedule if graph else None


def _plan(turn: ScheduleTurn, since: int) -> None:
    """Set the timer for the first tick after `since`, unless one is set for the same rule."""
    head, schedule = turn.state.head, _schedule(turn)
    rule = (schedule.cron, schedule.timezone) if schedule else None
    if head.timer is not None:
        if rule == head.rule:
            return
        turn.effect(CancelTimer(head.timer))
    head.rule = rule
    head.next = _next_tick(schedule, since, head.last) if schedule else None
    head.timer = turn.set_timer(turn.key, head.next) if head.next else None


def _tick(turn: ScheduleTurn) -> None:
    head, schedule = turn.state.head, _schedule(turn)
    assert schedule is not None and head.next is not None
    head.timer = None
    # After an outage only the latest of the missed ticks runs.
    tick = head.last = max(head.next, _latest_tick(schedule, turn.now))
    if tick > head.next:
        missed = _ticks_between(schedule, head.next, tick)
        more = ", and earlier ticks were not counted" * (len(missed) == _MAX_TICKS_COUNTED)
        _note_skipped(turn, missed[-1], len(missed), f"no router was running{more}")
    if head.running is not None and not schedule.allow_overlap:
        _note_skipped(turn, tick, 1, f"{head.job_id or 'the last job'} was still running")
    else:
        _start_job(turn, schedule, tick)
    _plan(turn, tick)


def _start_job(turn: ScheduleTurn, schedule: Schedule, tick: int) -> None:
    head, run_id = turn.state.head, digest(turn.key, tick)
    flow, job_id = turn.flow(head.version), f"{head.topic}@{iso_text(tick)}"
    if start := start_or_dead_letter(turn, flow, head.topic, schedule.data, run_id, job_id):
        start = replace(start, schedule=turn.key, tick=iso_text(tick))
        turn.effect(StartJob(start, refused=TickEnded(turn.key, run_id)))
        head.running, head.job_id = run_id, job_id


def _note_skipped(turn: ScheduleTurn, last: int, count: int, reason: str) -> None:
    head = turn.state.head
    head.skipped = SkippedTicks(count + (head.skipped.count if head.skipped else 0), last, reason)
    turn.events.append(TicksSkipped(turn.now, count, last, reason))


def _ticks_between(schedule: Schedule, first: int, end: int) -> list[int]:
    """Oldest first. After a long outage, only as many of the newest as can be listed quickly."""
    newest = islice(map(_ms, _ticks(schedule, end, reverse=True)), _MAX_TICKS_COUNTED - 1)
    return [first, *sorted(at for at in takewhile(first.__lt__, newest) if at < end)]


def _next_tick(schedule: Schedule, since: int, last: int) -> int | None:
    """A time that the clock shows twice ticks once: the first time, or the second if the schedule
    began in between."""
    since = max(since, last)
    began_between = _local(schedule, last).fold
    for tick in _ticks(schedule, since):
        first, second = _ms(tick), _ms(tick.replace(fold=1))
        if first > since:
            # A time that came just before the schedule began may be about to come again.
            before = next(_ticks(schedule, since + 1000, reverse=True), tick)
            again = _ms(before.replace(fold=1))
            return again if _ms(before) > last and since < again < first else first
        if second > since and (first > last or began_between):
            return second
    return None


def _latest_tick(schedule: Schedule, now: int) -> int:
    latest = next(map(_ms, _ticks(schedule, now + 1000, reverse=True)), 0)
    # In a repeated hour, a time that lies ahead on the clock may have passed already.
    for at in map(_ms, _ticks(schedule, now)):
        if at > now:
            break
        latest = at
    return latest


def _ticks(schedule: Schedule, since_ms: int, *, reverse: bool = False) -> Iterator[datetime]:
    return CronSim(schedule.cron, _local(schedule, since_ms), reverse=reverse)


def _local(schedule: Schedule, at_ms: int) -> datetime:
    return datetime.fromtimestamp(at_ms // 1000, ZoneInfo(schedule.timezone))


def _ms(tick: datetime) -> int:
    return int(tick.timestamp()) * 1000
