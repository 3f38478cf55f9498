"""A long load: whether an engine's rate holds, and its queues and store stay level."""

import asyncio
import time

from benchmarks import work

INTERVALS = 6
SAMPLES = 10
"""In each interval. The queue grows between sweeps, so only its peak can be compared."""


async def sustain(driver, seconds):
    done = 0

    async def job(number):
        nonlocal done
        result = await driver.short_lived(number)
        done += 1
        return result

    async def interval(start):
        before, began, samples = done, time.perf_counter(), []
        for sample in range(1, SAMPLES + 1):
            due = start + seconds / INTERVALS * sample / SAMPLES
            await asyncio.sleep(due - time.perf_counter())
            samples.append(await driver.levels())
        peaks = {name: max(each[name] for each in samples) for name in samples[0]}
        return (done - before) / (time.perf_counter() - began), peaks

    async def watch():
        start = time.perf_counter()
        return [await interval(start + seconds * each / INTERVALS) for each in range(INTERVALS)]

    rate, intervals = await asyncio.gather(work.rate(job, seconds), watch())
    rates, peaks = map(list, zip(*intervals, strict=True))
    figures = {"jobs_per_second": rate, "lowest_rate": min(rates), "rates": rates}
    for name in peaks[0]:
        series = [each[name] for each in peaks]
        figures |= {f"{name}_peaks": series, f"{name}_growth": growth(series)}
    return figures | {"seconds": seconds}


def growth(series):
    """The last figure over the highest before it."""
    return series[-1] / max(series[:-1])
