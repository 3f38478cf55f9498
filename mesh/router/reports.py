"""Telling traces, metrics and the log what a record holds, once it is stored."""

import logging

from mesh.core.format.events import TicksSkipped
from mesh.core.format.job import JobHead
from mesh.core.format.machines import ScheduleHead
from mesh.core.format.state import State
from mesh.core.turn import Turn
from mesh.flow.durations import iso_text
from mesh.telemetry import metrics, spans

logger = logging.getLogger("mesh")


def report(app: str, turn: Turn[State]) -> None:
    head = turn.state.head
    if isinstance(head, JobHead):
        if head.trace and spans.is_tracing():
            spans.record_history(head, turn.flow(head.version).graphs[head.topic], turn.events)
        if metrics.is_measuring():
            metrics.record_history(app, head, turn.events)
    elif isinstance(head, ScheduleHead):
        for event in turn.events:
            assert isinstance(event, TicksSkipped)
            count, last = event.count, iso_text(event.last)
            ticks = f"the tick at {last}" if count == 1 else f"{count:,} ticks up to {last}"
            logger.warning("the schedule of %s skipped %s: %s", head.topic, ticks, event.reason)
            metrics.skipped_ticks(app, head.topic, count)
