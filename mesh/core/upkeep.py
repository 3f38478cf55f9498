"""What every record does besides its turn: keep the outbox, and forget what is safe to forget."""

from collections.abc import Mapping
from itertools import takewhile

from mesh.core.record import Journal
from mesh.core.turn import Turn
from mesh.flow.config import DEFAULTS

_RECORDS_PER_TRIM = 64
_CHUNKS_PER_WINDOW = 4


def seal(turn: Turn, stored: Mapping[str, int], floor: int, horizon: int, journal: Journal) -> None:
    """Finish a turn that will be recorded.

    `stored` maps outbox entries that are known to be sent to their carriers. Every carrier below
    `floor` is acknowledged, and no copy of a message applied up to `horizon` can still arrive.
    """
    state = turn.state
    for number, effect in list(state.rows("outbox").items()):
        if stored.get(number) == effect["carrier"] or effect["carrier"] < floor:
            state.pop("outbox", number)
    # Ids are remembered in about the order of their carriers; a straggler only goes later.
    seen = state.rows("seen")
    for identity in list(takewhile(lambda identity: seen[identity] <= horizon, seen)):
        state.pop("seen", identity)

    if "events" in state.head:
        _prune_history(turn, journal)
    elif state.count("records") % _RECORDS_PER_TRIM == 0:
        turn.effect("trim", below=journal.base)
    for effect in turn.effects:
        state.put("outbox", str(state.count("effects")), effect)


def _prune_history(turn: Turn, journal: Journal) -> None:
    """Mark whole records as the history grows, and cut at a mark once the window has passed it."""
    head = turn.state.head
    window = head.get("config", DEFAULTS).get("history_window", DEFAULTS["history_window"])
    if head["events"] <= window // _CHUNKS_PER_WINDOW:
        return
    if head["life"] != turn.state.committed_head.get("life"):
        return
    marks: list[list[int]] = head.get("marks", [])
    if journal.base_events > (marks[-1][1] if marks else 0) + window // _CHUNKS_PER_WINDOW:
        head["marks"] = marks = [*marks, [journal.base, journal.base_events]]
    passed = [mark for mark in marks if head["events"] - mark[1] >= window]
    if len(passed) > 1 or (passed and passed[0][0] != head.get("pruned")):
        head["marks"], head["pruned"] = marks[len(passed) - 1 :], passed[-1][0]
        turn.effect("trim", below=head["pruned"])
