"""Each form of queued message that commit 82df1df wrote in its own tests must still be read."""

from pathlib import Path

import orjson
import pytest

from mesh.core.format import messages
from mesh.core.format.codec import decode_message, encode_message
from mesh.core.format.values import AttemptId
from mesh.core.machines.table import is_deliverable

LINES = Path(__file__).with_name("format-1-messages.jsonl").read_bytes().splitlines()


def both(type, *having):
    """The messages of an old type that have these fields, as they were and as they are read."""
    old = [orjson.loads(line) for line in LINES]
    chosen = [each for each in old if each["type"] == type and each.keys() >= set(having)]
    assert chosen
    return [(each, decode_message(orjson.dumps(each))) for each in chosen]


@pytest.mark.parametrize("line", LINES, ids=lambda line: orjson.loads(line)["type"])
def test_it_reaches_the_same_machine_and_can_be_stored_again(line):
    message = decode_message(line)
    assert decode_message(encode_message(message)) == message
    if not isinstance(message, messages.Purge):
        assert message.to == orjson.loads(line)["to"] and is_deliverable(message)


def test_a_start_keeps_its_ids_its_key_and_its_parent():
    for old, start in both("start"):
        assert (start.job_id, start.run_id, start.data) == (old["id"], old["life"], old["data"])
    for old, start in both("start", "lane"):
        assert start.concurrency_key.semaphore == old["lane"]["to"]
    for old, start in both("start", "parent"):
        parent = old["parent"]
        assert start.parent.attempt == AttemptId(parent["gid"], parent["aid"], parent["dad"], 0)
        assert (start.parent.job_id, start.parent.awaited) == (parent["jid"], parent["await"])


def test_a_parents_interrupt_is_told_from_an_operators():
    for old, message in both("interrupt"):
        assert type(message) is (messages.StopChild if "parent_gid" in old else messages.Interrupt)
        assert (message.how.reason, message.how.undo_down_to) == (old["reason"], None)


def test_a_rewind_keeps_its_past_state():
    for old, rewind in both("rewind"):
        tables = old["snapshot"]["tables"]
        assert rewind.generation == old["expects"]["generation"]
        assert [each.visible for each in rewind.past.parked] == [
            each["sees"] for each in tables["parked"].values()
        ]
        assert [each.task.topic for each in rewind.past.undos] == [
            each["task"]["topic"] for each in tables["undos"].values()
        ]
        assert {*rewind.past.outputs, *rewind.past.firings} == {*map(int, tables["cells"])}
