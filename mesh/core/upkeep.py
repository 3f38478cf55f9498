"""What every record does besides its turn: keep the outbox, and forget what is safe to forget."""

from collections.abc import Mapping
from itertools import takewhile

from mesh.core.record import Journal
from mesh.core.turn import Turn
from mesh.flow.config import DEFAULTS

_RECORDS_PER_TRIM = 64
_SEGMENTS_PER_WINDOW = 8
_SMALLEST_SEGMENT = 16


def seal(turn: Turn, stored: Mapping[str, int], floor: int, horizon: int, journal: Journal) -> None:
    """Finish a turn that will be recorded.

    `stored` maps outbox entries that are known to be sent to their carriers. Every carrier below
    `floor` is acknowledged, and no copy of a message applied up to `horizon` can still arrive.
    """
    state = turn.state
    if outbox := state.rows("outbox"):
        for number, effect in list(outbox.items()):
            if stored.get(number) == effect["carrier"] or effect["carrier"] < floor:
                state.pop("outbox", number)
    if seen := state.rows("seen"):
        # Ids are remembered in about the order of their carriers; a straggler only goes later.
        for identity in list(takewhile(lambda identity: seen[identity] <= horizon, seen)):
            state.pop("seen", identity)

    if "events" not in state.head:
        if state.count("records") % _RECORDS_PER_TRIM == 0:
            turn.effect("trim", below=journal.base)
    elif state.head["events"] > _SMALLEST_SEGMENT:
        _prune_history(turn, journal)
    for effect in turn.effects:
        state.put("outbox", str(state.count("effects")), effect)


def _prune_history(turn: Turn, journal: Journal) -> None:
    """Cut the history into segments at whole records, and drop those that the window has passed.

    `marks` holds the sequence at which each segment begins, and the number of events up to there.
    """
    head = turn.state.head
    config = {**DEFAULTS, **head["config"]} if "config" in head else DEFAULTS
    window = config["history_window"]
    segment = max(window // _SEGMENTS_PER_WINDOW, _SMALLEST_SEGMENT)
    if head["events"] <= segment or head["life"] != turn.state.committed_head.get("life"):
        return
    marks = before = head.get("marks") or [[journal.first, 0]]
    if journal.base_events >= marks[-1][1] + segment:
        marks = [*marks, [journal.base, journal.base_events]]
    while len(marks) > 1 and head["events"] - marks[1][1] >= window:
        marks = marks[1:]
    if marks is before:
        return
    head["marks"] = marks
    # The newest full segment stays in the journal, for those who follow the job.
    offloaded = [mark[0] for mark in marks[:-1]] if config["offload_history"] else []
    if len(offloaded) > 1:
        head["offloaded"] = True
    turn.effect("trim", below=marks[0][0], offload=offloaded)
