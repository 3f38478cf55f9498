"""Which journals are worth a batch, and what is read beforehand."""

import pytest

from mesh.core.format.messages import ExpiredMachine
from mesh.store.blocks import Blocks
from mesh.transport.port import Stored, StreamInfo

BLOCK = 8 * 1024 * 1024
HOUR_MS = 3_600_000


class Stream:
    """One of gigabytes, written an hour ago, with `kept` of its `written` messages left."""

    def __init__(self, blocks, kept=1_000_000, written=1_000_000):
        self.info, self.now, self.reads = StreamInfo(kept, blocks * BLOCK, written), HOUR_MS, []

    def now_ms(self):
        return self.now

    async def stream_info(self, name):
        return self.info

    async def first(self, name, pattern, sequence):
        self.reads.append(sequence)
        return Stored(subject="", sequence=sequence, data=b"", headers={}, time_ms=0)


def journals(first, count=800):
    return [ExpiredMachine(f"job-{each}", 0, 0, each, each) for each in range(first, first + count)]


@pytest.mark.parametrize(
    ("size", "seconds_apart", "first_batch"),
    [(132, 1, 0), (133, 1, 1), (500, 1, 4), (500, 61, None), (1000, 1, 9), (1001, 1, None)],
)
async def test_old_journals_go_in_batches_once_they_are_many_for_the_streams_size(
    size, seconds_apart, first_batch
):
    stream = Stream(size)
    blocks, is_batch = Blocks(stream, "journal", 8), []
    for _ in range(20):
        is_batch.append(await blocks.prepare(journals(1)) == journals(1))
        stream.now += seconds_apart * 1000
    assert is_batch == [first_batch is not None and each >= first_batch for each in range(20)]


async def test_old_journals_are_left_where_much_has_been_written_and_removed_since():
    stream, near = Stream(10, kept=10_000, written=10_000_000), journals(9_999_000)
    assert await Blocks(stream, "journal", 8).prepare(journals(1) + near) == near


async def test_nothing_is_read_for_a_small_stream():
    stream = Stream(32)
    assert await Blocks(stream, "journal", 8).prepare(journals(1, 8)) and not stream.reads


async def test_all_blocks_are_loaded_though_the_last_few_messages_fill_them():
    stream = Stream(100)
    assert await Blocks(stream, "journal", 8).prepare(journals(990_000))
    assert len(stream.reads) >= 200


async def test_batches_that_come_out_of_order_load_no_block_twice():
    stream = Stream(100)
    blocks = Blocks(stream, "journal", 8)
    for first in (200_000, 500_000):
        assert await blocks.prepare(journals(first))
    assert min(stream.reads) == 200_000 and max(stream.reads) > 990_000
    stream.reads.clear()
    assert await blocks.prepare(journals(300_000)) and not stream.reads
    assert await blocks.prepare(journals(100_000))
    assert min(stream.reads) == 100_000 and max(stream.reads) < 200_000
    stream.now += 61_000
    assert await blocks.prepare(journals(300_000))
    assert max(stream.reads) > 990_000
