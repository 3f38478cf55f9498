"""The schedule machine: one per graph with a `schedule`, so each tick starts one job."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim

from mesh.core.job.admission import start_or_bury
from mesh.core.keys import digest, machine_key
from mesh.core.turn import Message, Turn
from mesh.flow.durations import iso_text
from mesh.flow.model import Schedule

_MAX_TICKS_COUNTED = 10_000


def schedule_key(topic: str) -> str:
    return machine_key("schedule", topic)


def apply(turn: Turn, message: Message) -> None:
    head = turn.state.head
    if message["type"] == "ended":
        if head.get("running") == message["life"]:
            del head["running"]
    elif message["type"] == "activated":
        if message["revision"] > head.get("revision", 0):
            head.update({name: message[name] for name in ("revision", "topic", "version")})
            _plan(turn, message["at"])
    elif message["timer"] == head.get("timer"):
        _tick(turn)


def _schedule(turn: Turn) -> Schedule | None:
    graph = turn.flow(turn.state.head["version"]).graphs.get(turn.state.head["topic"])
    return graph.schedule if graph else None


def _plan(turn: Turn, since: int) -> None:
    """Set the timer for the first tick after `since`, unless one is set for the same rule."""
    head, schedule = turn.state.head, _schedule(turn)
    rule = schedule and [schedule.cron, schedule.timezone]
    if "timer" in head:
        if rule == head["rule"]:
            return
        turn.effect("cancel", timer=head.pop("timer"))
    head["rule"] = rule
    head["next"] = schedule and _next_tick(schedule, since, head.get("last", 0))
    if head["next"]:
        head["timer"] = turn.set_timer(turn.key, head["next"])


def _tick(turn: Turn) -> None:
    head, schedule = turn.state.head, _schedule(turn)
    assert schedule is not None
    del head["timer"]
    # After an outage only the latest of the missed ticks runs.
    tick = head["last"] = max(head["next"], _latest_tick(schedule, turn.now))
    if tick > head["next"]:
        missed = _ticks_between(schedule, head["next"], tick)
        more = ", and earlier ticks were not counted" * (len(missed) == _MAX_TICKS_COUNTED)
        _note_skipped(turn, missed[-1], len(missed), f"no router was running{more}")
    if "running" in head and not schedule.allow_overlap:
        _note_skipped(turn, tick, 1, f"{head.get('job', 'the last job')} was still running")
    else:
        topic, life = head["topic"], digest(turn.key, tick)
        flow, job_id = turn.flow(head["version"]), f"{topic}@{iso_text(tick)}"
        if start_or_bury(
            turn,
            flow,
            topic,
            schedule.data,
            life,
            job_id,
            refused={"type": "ended", "to": turn.key, "life": life},
            schedule=turn.key,
            tick=iso_text(tick),
        ):
            head["running"], head["job"] = life, job_id
    _plan(turn, tick)


def _note_skipped(turn: Turn, last: int, count: int, reason: str) -> None:
    head = turn.state.head
    total = head.get("skipped", {}).get("count", 0) + count
    head["skipped"] = {"count": total, "last": last, "reason": reason}
    turn.events.append({"type": "ticks_skipped", "count": count, "last": last, "reason": reason})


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
            return first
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
