import asyncio

from tests.language.stage import failure_of, graph, takes, virtually
from tests.support.flows import until_waiting


async def test_a_join_sees_all_its_branches_and_takes_the_longest_address(live):
    await live.deploy(
        graph(
            """
            a: {input: {maps: {n: 1}}}
            c: {input: {maps: {n: 2}}}
            end: {input: {maps: {sum: '{{ a.output.data.n + c.output.data.n }}'}}}
            """,
            "start > a > end",
            "start > b > c > end",
        )
    )
    await live.run()
    assert live.called("end") == [{"sum": 3}]
    assert live.called("end", "address") == [",0,0,0,0"]


@virtually
async def test_a_merge_has_one_address_whichever_way_it_is_reached(stage):
    await stage.deploy(
        graph("", "start > a | when: '{{ input.long }}'", "a > end", "start > end | else: true")
    )
    await stage.run({"long": True})
    await stage.run({"long": False})
    assert stage.called("end", "address") == [",0,0,0"] * 2


@virtually
async def test_each_round_of_nested_cycles_joins_by_itself(stage):
    await stage.deploy(
        graph(
            """
            outer: {type: hook, output: {maps: {n: 0}}}
            inner: {type: hook}
            slow: {input: {maps: {outer: '{{ outer.output.data.n }}', inner: '{{ round }}'}}}
            both: {input: {maps: '{{ slow.output.data }}'}}
            next_inner: {type: cycle, ancestor: inner}
            next_outer: {type: cycle, ancestor: outer, input: {maps: {n: '{{ round + 1 }}'}}}
            """,
            "start > outer > inner > slow > both",
            "inner > quick > both",
            "inner > next_inner | when: '{{ round < 1 }}'",
            "outer > next_outer | when: '{{ round < 1 }}'",
        ),
        slow=lambda data: asyncio.sleep(5 - 2 * data["outer"] - data["inner"], data),
    )
    await stage.run()
    joined = [(c.address, *c.data.values()) for c in stage.calls if c.topic == "both"]
    assert joined == [
        (",0,1,1,0,0", 1, 1),
        (",0,1,0,0,0", 1, 0),
        (",0,0,1,0,0", 0, 1),
        (",0,0,0,0,0", 0, 0),
    ]


@virtually
async def test_a_join_outside_a_cycle_waits_for_its_last_round(stage):
    await stage.deploy(
        graph(
            "{loop: {type: hook}, again: {type: cycle, ancestor: loop}}",
            "start > loop > work > end",
            "work > again | when: '{{ round < 2 }}'",
            "start > end",
        )
    )
    await stage.run()
    assert stage.topics == ["work", "work", "work", "end"]


@virtually
async def test_join_any_cancels_only_the_branches_that_lead_nowhere_else(stage):
    await stage.deploy(
        graph(
            """
            paid: {type: hook, signal: {topic: paid}}
            lapsed: {type: hook, sleep: 1d}
            child: {type: await, topic: nap}
            end: {join: any}
            """,
            "start > paid > end",
            "start > lapsed > remind > end",
            "start > child > end",
            "start > audit > end",
            "audit > archive",
        ),
        graph(
            "{start: {stats: {id: kid}}, nap: {type: hook, sleep: 2d}}", "start > nap", topic="nap"
        ),
        audit=takes(5),
    )
    job = await stage.start()
    await until_waiting(job, "signal paid")
    await stage.app.signal("paid")
    await job.result(60)
    assert stage.topics == ["audit", "end", "archive"]
    cancelled = {event.activity for event in await job.history() if event.type == "cancelled"}
    assert cancelled == {"lapsed", "child"}
    assert (await failure_of(stage.app.job("kid"))).status == "interrupted"


@virtually
async def test_join_any_cancels_a_polling_loop_that_sleeps(stage):
    await stage.deploy(
        graph(
            """
            loop: {type: hook}
            pause: {type: hook, sleep: 10}
            again: {type: cycle, ancestor: loop}
            deadline: {type: hook, sleep: 25}
            end: {join: any}
            """,
            "start > loop > poll > end | when: '{{ output.ready is defined }}'",
            "poll > pause | else: true",
            "pause > again",
            "start > deadline > end",
        )
    )
    await stage.run()
    assert stage.topics == ["poll", "poll", "poll", "end"]


@virtually
async def test_pending_replies_raise_the_address_and_a_join_waits_for_the_final_one(stage):
    async def report(data, task):
        for _ in range(2):
            await task.progress({})
            await asyncio.sleep(1)

    await stage.deploy(
        graph("", "start > work > show | on: [202, success]", "show > end", "start > end"),
        work=report,
    )
    await stage.run()
    assert stage.called("show", "address") == [",0,0,0", ",0,1,0", ",0,2,0"]
    assert stage.topics[-1] == "end" and stage.topics.count("end") == 1
