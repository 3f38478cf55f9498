"""The limits machine, one per app: it tells each semaphore that has a queue of every new limit."""

from typing import assert_never

from mesh.core.format import messages
from mesh.core.format.machines import StoredLimits, Watcher
from mesh.core.format.values import ConcurrencyRule
from mesh.core.keys import machine_key
from mesh.core.turn import Turn
from mesh.limits import MAX_CONCURRENCY

LIMITS_KEY = machine_key("limits")


def apply(turn: Turn[StoredLimits], message: messages.LimitsMessage) -> None:
    head, watchers = turn.state.head, turn.state.watchers
    match message:
        case messages.LimitsActivated():
            if message.revision > head.revision:
                head.revision, head.version = message.revision, message.version
                for watch, watcher in list(watchers.items()):
                    _tell(turn, watch, watcher.semaphore, watcher.rule)
        case messages.WatchLimit():
            if turn.first_time(message.watch):
                head.version = head.version or turn.active_version
                _tell(turn, message.watch, message.semaphore, message.rule)
        case messages.UnwatchLimit():
            # Marking the id stops a `WatchLimit` that this message has overtaken.
            turn.first_time(message.watch)
            watchers.pop(message.watch)
        case _:
            assert_never(message)
    if turn.state.changed:
        turn.expire(None if watchers else turn.now)


def _tell(turn: Turn[StoredLimits], watch: str, semaphore: str, rule: ConcurrencyRule) -> None:
    watcher = Watcher(semaphore, rule, _active_limit(turn, rule))
    if watcher != turn.state.watchers.get(watch):
        turn.state.watchers.put(watch, watcher)
        turn.send(messages.NewLimit(semaphore, watch, watcher.limit, turn.state.head.revision))


def _active_limit(turn: Turn[StoredLimits], rule: ConcurrencyRule) -> int | None:
    """None if the active version has no limit for the same key: the jobs then keep their own."""
    version = turn.state.head.version
    graph = None if version is None else turn.flow(version).graphs.get(rule.topic)
    if graph is None:
        return None
    if graph.concurrency is None:
        return MAX_CONCURRENCY
    return graph.concurrency.limit if graph.concurrency.key_source == rule.key_source else None
