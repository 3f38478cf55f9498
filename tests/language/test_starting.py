"""`schedule`, `after` and `concurrency`."""

from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime

import pytest

import mesh
from mesh.transport.memory.transport import MemoryTransport
from tests.language.stage import fails, failure_of, graph, on_stage, takes, virtually
from tests.support.flows import until, until_waiting

TELL = "tell: {input: {maps: {tick: '{{ job.metadata.tick }}', version: '{{ job.metadata.vrs }}'}}}"


def ticking(cron, *paths, activities="", **keys):
    return graph(f"{TELL}\n{activities}", "start > tell", *paths, schedule={"cron": cron, **keys})


def ticks(stage):
    return [each["tick"][5:16] for each in stage.called("tell")]


@asynccontextmanager
async def three_routers(stage, built):
    async with AsyncExitStack() as stack:
        for _ in range(3):
            app = await stack.enter_async_context(mesh.App(MemoryTransport(stage.server), "stage"))
            app.backend.defer_seconds = 0
            await stack.enter_async_context(app.serve(stage.workers([built])))
        await stage.settle()
        yield


@pytest.mark.parametrize(
    ("cron", "activated", "outage", "expected"),
    [
        ("30 2 * * *", "03-08T05:00", "0h", ["03-08T07:00", "03-09T06:30"]),
        ("30 2 * * *", "03-06T05:00", "50h10m", ["03-08T07:00", "03-09T06:30"]),
        ("30 1 * * *", "11-01T04:00", "0h", ["11-01T05:30", "11-02T06:30"]),
        ("30 1 * * *", "11-01T05:10", "0h", ["11-01T05:30", "11-02T06:30"]),
        ("30 1 * * *", "11-01T06:10", "0h", ["11-01T06:30", "11-02T06:30"]),
        ("30 1 * * *", "11-01T04:00", "2h10m", ["11-01T05:30", "11-02T06:30"]),
        ("30 1 * * *", "10-30T04:00", "50h10m", ["11-01T05:30", "11-02T06:30"]),
        ("30 1 * * *", "10-30T04:00", "50h40m", ["11-01T05:30", "11-02T06:30"]),
        ("15,45 1 1 * *", "11-01T04:00", "0h", ["11-01T05:15", "11-01T05:45"]),
        ("15,45 1 1 * *", "11-01T06:10", "0h", ["11-01T06:15", "11-01T06:45"]),
        ("30 * 1 * *", "11-01T05:00", "23h", ["11-02T03:30", "11-02T04:30"]),
    ],
)
def test_a_change_of_clocks_in_new_york_starts_one_job(cron, activated, outage, expected):
    """The times are UTC. 01:00 to 02:00 on 1 November is 05:00 to 06:00, then 06:00 to 07:00."""

    async def play(stage):
        built = ticking(cron, timezone="America/New_York", overlap="allow")
        await stage.deploy(built, serve=False)
        async with three_routers(stage, built):
            pass
        await stage.advance(outage)
        async with three_routers(stage, built):
            await stage.advance("30h")
        assert ticks(stage) == expected
        assert not await stage.dead_letters()

    on_stage(play, datetime.fromisoformat(f"2026-{activated}Z"))


@pytest.mark.parametrize("cron", ["30 1 * * *", "30 1 * * 0"])
def test_a_new_version_in_the_repeated_hour_does_not_repeat_the_tick(cron):
    async def play(stage):
        await stage.deploy(ticking("30 1 * * *", timezone="America/New_York"))
        await stage.advance("70m")
        await stage.deploy(ticking(cron, timezone="America/New_York"), version="2")
        await stage.advance("5h")
        assert ticks(stage) == ["11-01T05:30"]
        assert not await stage.dead_letters()

    on_stage(play, datetime.fromisoformat("2026-11-01T05:00Z"))


async def test_three_routers_start_each_tick_once(live, connect, monkeypatch):
    # The check refuses a field for seconds, but a real server's minute is too long to wait for.
    monkeypatch.setattr("mesh.flow.cron.refusal", lambda expression: None)
    built = ticking("* * * * * *", overlap="allow")
    await live.deploy(built)
    for _ in range(2):
        other = await live.stack.enter_async_context(connect())
        await live.stack.enter_async_context(other.serve())
    await until(lambda: len(live.calls) >= 2)
    assert len({each["tick"] for each in live.called("tell")}) == len(live.calls)


@pytest.mark.parametrize(("overlap", "hours"), [("skip", [13, 15]), ("allow", [13, 14, 15, 16])])
@virtually
async def test_overlap(stage, overlap, hours):
    nap = "nap: {type: hook, sleep: 90m}"
    await stage.deploy(ticking("0 * * * *", "tell > nap", activities=nap, overlap=overlap))
    await stage.advance("4h10m")
    assert ticks(stage) == [f"01-05T{hour}:00" for hour in hours]


@virtually
async def test_a_schedule_follows_the_active_version(stage):
    versions = [ticking("0 * * * *"), ticking("0 * * * *"), ticking("30 * * * *"), graph("")]
    await stage.advance("10m")
    for number, built in enumerate(versions, 1):
        await stage.deploy(built, version=str(number))
        await stage.advance("1h")
    await stage.app.activate("1")
    await stage.advance("1h")
    assert [tick[6:] for tick in ticks(stage)] == ["13:00", "14:00", "14:30", "17:00"]
    assert [each["version"] for each in stage.called("tell")] == ["1", "2", "3", "1"]


async def test_after_starts_a_job_for_each_event_of_its_status(live):
    def follower(name, **after):
        activity = f"{name}: {{input: {{maps: '{{{{ input }}}}'}}}}"
        return graph(activity, f"start > {name}", topic=name, after={"topic": "ended", **after})

    source = "{start: {emit: true, job: {maps: '{{ input }}'}}, stop: {type: fail}}"
    await live.deploy(
        graph(source, "start > work > stop | when: '{{ input.bad }}'", publishes="ended"),
        follower("thank"),
        follower("alert", status="failed"),
    )
    await live.run({"bad": False})
    await failure_of(await live.start({"bad": True}))
    await until(lambda: live.called("thank") and live.called("alert"))
    assert (live.called("thank"), live.called("alert")) == ([{"bad": False}], [{"bad": True}])


@virtually
async def test_an_event_that_cannot_start_its_follower_is_a_dead_letter(stage):
    strict = {"schema": {"required": ["id"]}}
    await stage.deploy(
        graph("", publishes="ended"), graph("", topic="b", after={"topic": "ended"}, input=strict)
    )
    await stage.run()
    [letter] = await until(stage.dead_letters)
    assert "schema" in letter.reason


def limited(limit, more="", **keys):
    concurrency = {"key": "{{ input.key }}", "limit": limit}
    activity = f"work: {{input: {{maps: '{{{{ input }}}}'}}, {more}}}"
    return graph(activity, "start > work", concurrency=concurrency, **keys)


@virtually
async def test_jobs_past_the_limit_of_their_key_wait_in_order(stage):
    await stage.deploy(limited(2), work=takes(10))
    jobs = [await stage.start({"key": key, "n": n}) for n, key in enumerate("aaaaab")]
    await until_waiting(jobs[4], "concurrency key a")
    for job in jobs:
        await job.result(60)
    began = {call.data["n"]: round(call.at) for call in stage.calls}
    assert began == {0: 0, 1: 0, 2: 10, 3: 10, 4: 20, 5: 0}


@pytest.mark.parametrize("doing", ["a worker's result", "retry 1 of 2"])
async def test_interrupting_the_holder_of_a_key_admits_the_next(live, doing):
    async def work(data, task):
        if data["n"] == 0 and "retry" in doing:
            fails(503)(data)
        await until(lambda: data["n"] or released)

    released = False
    await live.deploy(limited(1, "retry: {delay: 1h}"), work=work)
    holder = await live.start({"key": "k", "n": 0})
    await until_waiting(holder, doing)
    second, third = [await live.start({"key": "k", "n": n}) for n in (1, 2)]
    await until_waiting(third, "concurrency key")
    await second.interrupt()
    await holder.interrupt()
    await third.result(30)
    released = True
    assert [each["n"] for each in live.called("work")] == [0, 2]


@virtually
async def test_a_job_that_ends_while_queued_keeps_its_graphs_expiry(stage):
    await stage.deploy(limited(1, expire=0), work=takes(5))
    _, queued = [await stage.start({"key": "k"}) for _ in range(2)]
    await queued.interrupt()
    assert (await queued.state()).expires is None
