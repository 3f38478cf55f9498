"""What every record does besides its turn: keep the outbox, and forget what is safe to forget."""

from collections.abc import Mapping
from itertools import takewhile

from mesh.core.format.effects import TrimJournal
from mesh.core.format.job import JobHead, Segment
from mesh.core.format.machines import MachineHead
from mesh.core.format.state import State
from mesh.core.journal import Journal
from mesh.core.turn import Turn
from mesh.flow.config import settings_of

_RECORDS_PER_TRIM = 64
_SEGMENTS_PER_WINDOW = 8
_SMALLEST_SEGMENT = 16


def finish_turn(
    turn: Turn[State],
    journal: Journal[State],
    done: Mapping[int, int],
    oldest_unacknowledged: int,
    watermark: int,
) -> None:
    """For a turn that will be recorded.

    `done` has the outbox entries that are known to be stored, each with its message's sequence. No
    copy of a message that was applied up to the sequence `watermark` can still arrive.
    """
    state, head = turn.state, turn.state.head
    if state.outbox:
        for number, entry in list(state.outbox.items()):
            if done.get(number) == entry.sequence or entry.sequence < oldest_unacknowledged:
                state.outbox.pop(number)
    if seen := state.seen:
        # Ids are added in about the order of their sequences. One out of order only goes later.
        for identity in list(takewhile(lambda identity: seen[identity] <= watermark, seen)):
            seen.pop(identity)
    if isinstance(head, MachineHead):
        head.records += 1
        if head.records % _RECORDS_PER_TRIM == 0:
            turn.effect(TrimJournal(journal.base))
    elif isinstance(head, JobHead) and head.events > _SMALLEST_SEGMENT:
        _prune_history(turn, journal, head)
    for entry in turn.entries:
        head.effects += 1
        state.outbox.put(head.effects, entry)


def _prune_history(turn: Turn[State], journal: Journal[State], head: JobHead) -> None:
    """Cut the history into segments at whole records, and drop those that the window has passed."""
    config = settings_of(head.config)
    window = config["history_window"]
    size = max(window // _SEGMENTS_PER_WINDOW, _SMALLEST_SEGMENT)
    if head.events <= size or journal.is_new_run:
        return
    segments = before = head.segments or (Segment(journal.first, 0),)
    if journal.base_events >= segments[-1].events + size:
        segments = (*segments, Segment(journal.base, journal.base_events))
    while len(segments) > 1 and head.events - segments[1].events >= window:
        segments = segments[1:]
    if segments is before:
        return
    head.segments = segments
    # The newest full segment stays in the journal, for those who follow the job.
    bounds = tuple(each.start for each in segments[:-1]) if config["offload_history"] else ()
    head.archived |= len(bounds) > 1
    dropped = tuple(each.start for each in before if each.start < segments[0].start)
    turn.effect(TrimJournal(segments[0].start, bounds, dropped))
