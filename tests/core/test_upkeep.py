"""What every record does besides its turn. A stats index stands for any machine."""

from mesh.core.format.effects import SendSignal, TrimJournal
from mesh.core.format.messages import Broadcast, EnterIndex, LeaveIndex
from mesh.core.format.values import Signal
from tests.core.bare import BareMachine, only

KEY = "facet=a"


def enter(number):
    return EnterIndex(KEY, f"run-{number}", f"job-{number}", 0)


def test_an_effect_stays_in_the_outbox_while_its_message_may_be_delivered_again():
    index = BareMachine(KEY)
    index.send(enter(1))
    [signal] = index.send(Broadcast(KEY, Signal("poke", {}, "success", 200), None, None, False))
    index.oldest_unacknowledged = index.sequence
    index.send(enter(2))
    assert only(SendSignal, [each.effect for each in index.state.outbox.values()]) == [signal]
    index.oldest_unacknowledged += 1
    index.send(enter(3))
    assert not index.state.outbox


def test_an_id_is_forgotten_once_the_watermark_has_passed_its_message():
    index = BareMachine(KEY)
    for number in (1, 2, 3):
        index.send(enter(number))
    index.watermark = 2
    index.send(enter(4))
    assert set(index.state.seen) == {"run-3", "run-4"}


def test_a_large_state_is_written_as_changes_until_those_outweigh_it():
    index, wholes = BareMachine(KEY), []
    for number in range(500):
        index.send(enter(number))
        wholes += [] if index.record.base else [number]
    assert wholes[:50] == list(range(50))
    assert 1 <= sum(number > 250 for number in wholes) < 10
    index.send(LeaveIndex(KEY, "run-7"))
    assert index.record.removed["members"] == ["run-7"]


def test_a_machine_without_history_trims_its_journal_up_to_a_whole_record():
    index, wholes, trims = BareMachine(KEY), [], 0
    for number in range(200):
        for trim in only(TrimJournal, index.send(enter(number))):
            assert trim == TrimJournal(wholes[-1])
            trims += 1
        wholes += [] if index.record.base else [index.journal.sequence]
    assert trims == 3
