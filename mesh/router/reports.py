"""Telling traces, metrics and the log what a record holds, once it is stored."""

import logging

from mesh.core.keys import kind_of_key
from mesh.core.turn import Turn
from mesh.flow.durations import iso_text
from mesh.telemetry import metrics, spans

logger = logging.getLogger("mesh")


def report(app: str, turn: Turn) -> None:
    head = turn.state.head
    if kind_of_key(turn.key) == "schedule":
        for event in turn.events:
            count, last = event["count"], iso_text(event["last"])
            ticks = f"the tick at {last}" if count == 1 else f"{count:,} ticks up to {last}"
            logger.warning(
                "the schedule of %s skipped %s: %s", head["topic"], ticks, event["reason"]
            )
            metrics.skipped_ticks(app, head["topic"], count)
        return
    if "trace" in head and spans.is_tracing():
        graph = turn.flows[head["version"]].graphs[head["topic"]]
        spans.record_history(head, graph, turn.events)
    if metrics.is_measuring():
        metrics.record_history(app, head, turn.events)
