"""After fail, undo and retry, job data is what one run with the new outputs would have made."""

import asyncio
import random
from itertools import count

import pytest

import mesh
from mesh.flow.load import load_flow
from tests.core.bare import BareJob
from tests.language.conftest import live  # noqa: F401
from tests.language.stage import failure_of, graph, on_stage, virtually
from tests.support.flows import flow

ADD = "job: {maps: {total: '{{ job.data.total + output.n }}'}}"
START = "start: {job: {maps: {total: 0}}}"
UNDO = "undo: {topic: undo}"


def numbers(start=1):
    following = count(start)
    return lambda: {"n": next(following)}


def fails_first(times=1):
    calls = count()

    def handler():
        if next(calls) < times:
            raise mesh.TaskError(402, "declined")

    return handler


async def retried(job, times=1, **options):
    for _ in range(times):
        await failure_of(job)
        await job.retry(**options)
    return await job.result(60)


@pytest.mark.parametrize("times", [1, 3])
async def test_each_step_counts_once_with_its_newest_output(live, times):  # noqa: F811
    activities = f"""
    {START}
    a: {{{UNDO}, {ADD}}}
    fee: {{{ADD}}}
    b: {{{UNDO}, {ADD}}}
    """
    await live.deploy(
        graph(activities, "start > a > fee > b > pay"),
        a=numbers(1),
        fee=numbers(10),
        b=numbers(100),
        pay=fails_first(times),
    )
    assert await retried(await live.start(), times) == {"total": 111 + 2 * times}


@virtually
async def test_later_steps_still_overwrite_and_follow_the_new_output(stage):
    activities = f"""
    a: {{{UNDO}, job: {{maps: {{state: booked, order: {{n: '{{{{ output.n }}}}'}}}}}}}}
    note:
      type: hook
      job:
        maps:
          state: packed
          order: {{label: 'n={{{{ job.data.order.n }}}}', fixed: '{{{{ uuid() }}}}'}}
          copy: '{{{{ a.output.data.n }}}}'
    """
    await stage.deploy(graph(activities, "start > a > note > pay"), a=numbers(), pay=fails_first())
    job = await stage.start()
    await failure_of(job)
    order = {"n": 2, "label": "n=2", "fixed": (await job.state()).data["order"]["fixed"]}
    assert await retried(job) == {"state": "packed", "order": order, "copy": 2}


@virtually
async def test_a_field_that_only_the_undone_output_had_is_gone(stage):
    replies = iter([{"coupon": 1}, {"receipt": 2}])
    activities = f"a: {{{UNDO}, job: {{maps: '{{{{ output }}}}'}}}}"
    await stage.deploy(
        graph(activities, "start > a > pay"), a=lambda: next(replies), pay=fails_first()
    )
    assert await retried(await stage.start()) == {"receipt": 2}


@virtually
async def test_an_undo_reads_job_data_as_it_was_before_its_step(stage):
    activities = f"""
    {START}
    loop: {{type: hook}}
    a: {{{ADD}, undo: {{topic: undo, input: {{maps: {{back_to: '{{{{ job.data.total }}}}'}}}}}}}}
    again: {{type: cycle, ancestor: loop}}
    """
    paths = "start > loop > a > again | when: '{{ round < 2 }}'", "a > pay | else: true"
    await stage.deploy(graph(activities, *paths), a=numbers(), pay=fails_first(2))
    assert await retried(await stage.start(), 2) == {"total": 7 + 8 + 9}
    assert [each["back_to"] for each in stage.called("undo")] == [1 + 2, 1, 0, 4 + 5, 4, 0]


@virtually
async def test_a_redo_that_fails_leaves_every_step_counted_once(stage):
    replies = iter([{"n": 100}, None, {"n": 200}])

    def b():
        if (reply := next(replies)) is None:
            raise mesh.TaskError(400, "no")
        return reply

    activities = f"{{{START}, a: {{{UNDO}, {ADD}}}, b: {{{UNDO}, {ADD}}}}}"
    await stage.deploy(
        graph(activities, "start > a > b > pay"), a=numbers(), b=b, pay=fails_first()
    )
    job = await stage.start()
    await failure_of(job)
    await job.retry()
    await failure_of(job)
    assert (await job.state()).data == {"total": 102}
    assert await retried(job) == {"total": 203}


@pytest.mark.parametrize("undo", [UNDO, ""])
@virtually
async def test_a_step_whose_condition_failed_counts_once(stage, undo):
    replies = iter([{"n": 1}, {"n": 2, "ok": True}])
    await stage.deploy(
        graph(
            f"{{{START}, a: {{{ADD}, {undo}}}}}", "start > a > b | when: '{{ output.ok == true }}'"
        ),
        a=lambda: next(replies),
    )
    assert await retried(await stage.start()) == {"total": 2}


@virtually
async def test_a_retry_on_a_new_version_uses_its_maps_for_the_steps_done_again(stage):
    def version(factor):
        add = ADD.replace("output.n", f"{factor} * output.n")
        return graph(f"{{{START}, a: {{{UNDO}, {add}}}, fee: {{{add}}}}}", "start > a > fee > pay")

    await stage.deploy(version(1), a=numbers(), fee=numbers(10), pay=fails_first())
    job = await stage.start()
    await stage.deploy(version(100), version="2")
    assert await retried(job, version="2") == {"total": 210}


@virtually
async def test_maps_that_the_first_run_did_not_log_run_unless_they_add(stage):
    maps = ADD.replace("{total:", "{receipt: '{{ output.n }}', total:")
    for version, more in (("1", ""), ("2", maps)):
        flow = graph(f"{{{START}, a: {{{UNDO}, {more}}}}}", "start > a > pay")
        await stage.deploy(flow, version=version, a=numbers(), pay=fails_first())
    assert await retried(await stage.start(version="1"), version="2") == {"total": 0, "receipt": 2}


@virtually
async def test_a_rewind_past_a_retry_counts_each_step_once(stage):
    activities = f"{{{START}, a: {{{UNDO}, {ADD}}}, fee: {{{ADD}}}}}"
    await stage.deploy(
        graph(activities, "start > a > fee > pay"), a=numbers(), fee=numbers(10), pay=fails_first()
    )
    job = await stage.start()
    assert await retried(job) == {"total": 12}
    await job.rewind(to="fee")
    assert await job.result(60) == {"total": 13}


def test_a_long_loop_after_an_undoable_step_does_not_grow_the_job():
    activities = f"""
    open: {{{UNDO}, job: {{maps: {{state: open, account: '{{{{ output.n }}}}', count: 0}}}}}}
    loop: {{type: hook}}
    bill:
      job:
        maps:
          state: billed
          invoice: '{{{{ job.data.account }}}}-{{{{ job.data.count }}}}'
          count: '{{{{ round }}}}'
    again: {{type: cycle, ancestor: loop}}
    """
    job = BareJob(load_flow(flow("shop", graph(activities, "start > open > loop > bill > again"))))
    sizes = []
    for _ in range(2000):
        job.reply(job.tasks.pop(), {"n": 7})
        sizes.append(job.stored_bytes)
    assert max(sizes[1000:]) < 1.2 * max(sizes[:200])


LEAVES = [
    "{{ job.data.KEY + output.n }}",
    "{{ job.data.KEY * 2 % 1009 }}",
    "{{ (job.data.OTHER + output.n) % 1009 }}",
    "{{ output.n }}",
    "{{ s0.output.data.n }}",
    7,
]


@pytest.mark.parametrize("seed", range(25))
def test_generated_loops_end_with_the_data_of_a_clean_run(seed):
    luck, keys = random.Random(seed), ["a", "b", "c.x", "c.y"]
    loop = "{loop: {type: hook}, again: {type: cycle, ancestor: loop}}"
    paths = "start > s0 > loop > s1 > s2 > s3 > again | when: '{{ round < 25 }}'"
    looping = graph(loop, paths, "s3 > pay | else: true")
    looping["activities"]["start"]["job"] = {"maps": {"a": 1, "b": 2, "c": {"x": 3, "y": 4}}}
    undoable = {"s0", *luck.sample(["s1", "s2", "s3"], luck.randint(0, 1))}
    for name in ("s0", "s1", "s2", "s3"):
        maps = {}
        for key in luck.sample(keys, 2):
            leaf = luck.choice(LEAVES)
            if isinstance(leaf, str):
                leaf = leaf.replace("KEY", key).replace("OTHER", luck.choice(keys))
            (maps.setdefault("c", {}) if "." in key else maps)[key[-1]] = leaf
        looping["activities"][name]["job"] = {"maps": maps}
        if name in undoable:
            looping["activities"][name]["undo"] = {"topic": "undo"}

    async def play(stage):
        def work(data, task):
            metadata = task.envelope.metadata
            is_undone_later = metadata.aid in undoable and metadata.gid == first_gid[0]
            return {
                "n": len(metadata.dad) + int(metadata.dad.split(",")[-2]) + 50 * is_undone_later
            }

        first_gid = [None]
        await stage.deploy(
            looping, pay=lambda: None, **dict.fromkeys(("s0", "s1", "s2", "s3"), work)
        )
        clean = await stage.run()
        stage.handlers["pay"] = fails_first()
        job = await stage.start()
        first_gid[0] = job.id
        assert await retried(job) == clean

    on_stage(play)


@virtually
async def test_what_output_maps_made_of_an_output_is_worked_out_again(stage):
    activities = f"""
    buy: {{{UNDO}}}
    shape:
      type: hook
      output: {{maps: {{price: '{{{{ buy.output.data.n * 10 }}}}', ref: '{{{{ uuid() }}}}'}}}}
      job: {{maps: {{price: '{{{{ output.price }}}}'}}}}
    pay: {{input: {{maps: '{{{{ shape.output.data }}}}'}}}}
    """
    flow = graph(activities, "start > buy > shape > pay")
    await stage.deploy(flow, buy=numbers(), pay=fails_first())
    assert await retried(await stage.start()) == {"price": 20}
    first, second = stage.called("pay")
    assert second == {"price": 20, "ref": first["ref"]}


@pytest.mark.parametrize("times", [1, 2])
@virtually
async def test_a_total_that_a_cycle_carries_counts_the_new_outputs(stage, times):
    activities = f"""
    loop: {{type: hook, output: {{maps: {{total: 0, seen: []}}}}}}
    buy: {{{UNDO}}}
    again:
      type: cycle
      ancestor: loop
      input:
        maps:
          total: '{{{{ loop.output.data.total + buy.output.data.n }}}}'
          seen: '{{{{ loop.output.data.seen + [round] }}}}'
    keep: {{type: hook, job: {{maps: '{{{{ loop.output.data }}}}'}}}}
    """
    edges = ("loop > buy | when: '{{ round < 30 }}'", "loop > keep | else: true", "keep > pay")
    flow = graph(activities, "start > loop", "buy > again", *edges)
    await stage.deploy(flow, buy=numbers(), pay=fails_first(times))
    total = sum(range(30 * times + 1, 30 * times + 31))
    assert await retried(await stage.start(), times) == {"total": total, "seen": list(range(30))}


def test_a_sum_over_large_replies_does_not_keep_them():
    activities = f"""
    open: {{{UNDO}, job: {{maps: {{total: '{{{{ output.n }}}}'}}}}}}
    loop: {{type: hook}}
    bill: {{{ADD}}}
    again: {{type: cycle, ancestor: loop}}
    """
    job = BareJob(load_flow(flow("shop", graph(activities, "start > open > loop > bill > again"))))
    for _ in range(300):
        job.reply(job.tasks.pop(), {"n": 7, "text": "x" * 50_000})
    assert job.stored_bytes < 10 * 50_000


def hook(name, maps, block="job"):
    return f"{name}: {{type: hook, {block}: {{maps: {maps}}}}}\n"


def buying(maps):
    return f"buy: {{{UNDO}, job: {{maps: {maps}}}}}\n"


N = "{n: '{{ output.n }}'}"
AS_A_CLEAN_RUN = {
    "a later write of a new key": buying("'{{ output }}'") + hook("a", "{status: shipped}"),
    "a read of a new key": buying("'{{ output }}'")
    + hook("a", "{due: '{{ 100 - (job.data.discount | default(0)) }}'}"),
    "a read of all job data": buying(N)
    + hook("a", "{all: '{{ job.data }}'}")
    + hook("b", "{z: 1}"),
    "a computed key": buying(N)
    + hook("a", "{v: '{{ (job.data[input.key] | default(0)) + job.data.n }}'}")
    + hook("b", "{z: 100}"),
    "a block that was empty": buying(N)
    + hook("a", "\"{{ {'big': true} if buy.output.data.n > 1 else {} }}\""),
    "a leaf that goes missing": buying("{c: '{$self.output.data.c}'}")
    + hook("a", "{c: default}")
    + hook("b", "{c: '{buy.output.data.c}'}"),
}


@pytest.mark.parametrize("rounds", [1, 40])
@pytest.mark.parametrize("case", AS_A_CLEAN_RUN)
@virtually
async def test_a_new_output_with_other_keys_gives_the_data_of_a_clean_run(stage, case, rounds):
    activities = AS_A_CLEAN_RUN[case] + START + "\nagain: {type: cycle, ancestor: loop}\n"
    activities += hook("loop", "{total: '{{ job.data.total + buy.output.data.n }}'}")
    first = "start > buy > a > b > loop" if "\nb:" in activities else "start > buy > a > loop"
    looping = f"loop > again | when: '{{{{ round < {rounds} }}}}'"
    new = {"n": 2, "status": "reserved", "discount": 10}
    replies = [new, {"n": 1, "c": 1}, new]
    flow = graph(activities, first, looping, "loop > pay | else: true")
    await stage.deploy(flow, buy=lambda: replies.pop(0), pay=lambda: None)
    clean = await stage.run({"key": "z"})
    stage.handlers["pay"] = fails_first()
    assert await retried(await stage.start({"key": "z"})) == clean


@virtually
async def test_the_time_of_a_redo_reaches_what_has_read_it(stage):
    activities = buying("{held: '{{ now() }}'}") + hook("a", "{copy: '{{ job.data.held }}'}")
    await stage.deploy(graph(activities, "start > buy > a > pay"), pay=fails_first())
    job = await stage.start()
    await failure_of(job)
    first = (await job.state()).data["held"]
    await asyncio.sleep(3600)
    await job.retry()
    data = await job.result()
    assert data["copy"] == data["held"] != first


@virtually
async def test_the_undo_of_a_redone_step_reads_what_maps_made_of_the_new_outputs(stage):
    activities = buying(N) + hook("shape", "{order: '{{ buy.output.data.n }}'}", "output")
    activities += "ship: {undo: {topic: unship, input: {maps: '{{ shape.output.data }}'}}}"
    flow = graph(activities, "start > buy > shape > ship > pay")
    await stage.deploy(flow, buy=numbers(), pay=fails_first(2))
    await retried(await stage.start(), 2)
    assert stage.called("unship") == [{"order": 1}, {"order": 2}]


def carrying(maps):
    activities = buying(N) + hook("loop", "{id: '{{ buy.output.data.n }}'}", "output")
    activities += f"again: {{type: cycle, ancestor: loop, input: {{maps: {maps}}}}}\n"
    return activities + "pay: {input: {maps: '{{ loop.output.data }}'}}"


CARRIED = [
    "{id: '{{ loop.output.data.id }}'}",
    "{id: '{loop.output.data.id}'}",
    "'{{ loop.output.data }}'",
]


@pytest.mark.parametrize("maps", CARRIED)
@virtually
async def test_a_value_that_a_loop_carries_follows_the_new_output(stage, maps):
    edges = ("loop > again | when: '{{ round < 30 }}'", "loop > pay | else: true")
    flow = graph(carrying(maps), "start > buy > loop", *edges)
    await stage.deploy(flow, buy=numbers(), pay=fails_first(2))
    await retried(await stage.start(), 2)
    assert stage.called("pay") == [{"id": 1}, {"id": 2}, {"id": 3}]


@pytest.mark.parametrize("maps", CARRIED)
def test_a_loop_that_carries_a_value_does_not_grow(maps):
    job = BareJob(
        load_flow(flow("shop", graph(carrying(maps), "start > buy > loop > pay > again")))
    )
    sizes = []
    for _ in range(500):
        job.reply(job.tasks.pop(), {"n": 7})
        sizes.append(job.stored_bytes)
    assert max(sizes[250:]) < 1.2 * max(sizes[:50])
