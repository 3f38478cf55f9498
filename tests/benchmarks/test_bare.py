import asyncio

import pytest

from benchmarks import bare


@pytest.mark.parametrize("layout", ["together", "apart"])
async def test_the_bare_pattern_stores_four_records_for_each_job(layout):
    async with bare.start("local", layout) as driver:
        assert await asyncio.gather(*map(driver.three, range(50))) == list(range(3, 53))
        journal = await driver.link.client.jetstream().stream_info(bare.JOURNAL)
        assert journal.state.messages == 4 * 50


async def test_five_waiting_writes_go_in_a_batch_and_four_singly():
    async with bare.start("local") as driver:
        link = driver.link
        for count in (4, 5):
            subjects = [f"bare.journal.{count}-{each}" for each in range(count)]
            writes = [link.store(bare.JOURNAL, subject, {}, 0) for subject in subjects]
            for subject, sequence in zip(subjects, await asyncio.gather(*writes), strict=True):
                stored = await link.client.jetstream().get_msg(bare.JOURNAL, sequence)
                assert (stored.subject, "Nats-Batch-Id" in stored.headers) == (subject, count == 5)


async def test_the_bare_pattern_purges_its_queue():
    async with bare.start("local") as driver, asyncio.timeout(60):
        assert await driver.three(0) == 3
        while (await driver.link.client.jetstream().stream_info(bare.QUEUE)).state.messages:
            await asyncio.sleep(0.05)
        assert await driver.three(1) == 4
