"""The schedule machine: one per graph with a `schedule`, so each tick starts one job."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from mesh.core.job.admission import start_or_bury
from mesh.core.keys import digest, machine_key
from mesh.core.turn import Message, Turn
from mesh.flow.durations import iso_text
from mesh.flow.model import Schedule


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
    if schedule.allow_overlap or "running" not in head:
        topic, life = head["topic"], digest(turn.key, tick)
        flow = turn.flow(head["version"])
        if start_or_bury(
            turn,
            flow,
            topic,
            schedule.data,
            life,
            f"{topic}@{iso_text(tick)}",
            refused={"type": "ended", "to": turn.key, "life": life},
            schedule=turn.key,
            tick=iso_text(tick),
        ):
            head["running"] = life
    _plan(turn, tick)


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
