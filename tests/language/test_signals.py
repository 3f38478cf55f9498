import pytest

import mesh
from tests.language.stage import failure_of, graph, parse, takes, virtually
from tests.support.flows import until_waiting

ON_KEY = "signal: {topic: news, match: {key: '{{ input.key }}'}}"
AS_QUEUE = ON_KEY[:-1] + ", queue: true}"


def waiting(more=ON_KEY, *paths, **keys):
    activity = f"wait: {{type: hook, job: {{maps: '{{{{ output }}}}'}}, {more}}}"
    return graph(activity, "start > wait", *paths, **keys)


def collecting(count, wait=ON_KEY, **keys):
    activities = f"""
    loop: {{type: hook}}
    wait: {{type: hook, {wait}}}
    got: {{input: {{maps: {{n: '{{{{ wait.hook.data.n }}}}'}}}}}}
    again: {{type: cycle, ancestor: loop}}
    """
    again = f"wait > again | when: '{{{{ round + 1 < {count} }}}}'"
    return graph(activities, "start > loop > wait > got", again, **keys)


def rule(to, *fields, gate="and"):
    rows = [
        {"expected": f"{{{{ input.{f} }}}}", "actual": f"{{$self.hook.data.{f}}}"} for f in fields
    ]
    return {"to": to, "conditions": {"gate": gate, "match": rows}}


async def started(stage, data, **options):
    job = await stage.start(data, **options)
    await until_waiting(job, "signal ")
    return job


async def test_signals_are_taken_once_each_in_order_and_a_repeated_id_is_dropped(live):
    await live.deploy(collecting(20))
    for n in range(20):
        if n == 10:
            job = await live.start({"key": 7})
        for _ in range(2):
            await live.app.signal("news", {"key": "7", "n": n}, id=f"signal-{n}")
    await job.result(30)
    taken = [event.input["n"] for event in await job.history() if event.input and event.activity]
    assert taken == list(range(20))


async def test_one_signal_wakes_all_who_wait_and_nobody_later(live):
    await live.deploy(waiting())
    jobs = [await started(live, {"key": 1}) for _ in range(3)]
    await live.app.signal("news", {"key": 1, "n": 1})
    assert [(await job.result(30))["n"] for job in jobs] == [1, 1, 1]
    later = await started(live, {"key": 1})
    await live.app.signal("news", {"key": 1.0, "n": 2})
    assert (await later.result(30))["n"] == 2


@pytest.mark.parametrize(("more", "seconds"), [({}, 7 * 86_400), ({"$expire": "1m"}, 60)])
@virtually
async def test_an_unread_signal_expires_into_the_dead_letters(stage, more, seconds):
    await stage.deploy(waiting())
    await stage.app.signal("news", {"key": 1} | more)
    await stage.advance(seconds - 5)
    assert not await stage.dead_letters()
    await stage.advance(10)
    [letter] = await stage.dead_letters()
    assert "expired" in letter.reason and letter.subject.endswith("signal.news")


@virtually
async def test_a_signal_sent_to_a_waiting_job_outlasts_an_outage(stage):
    await stage.deploy(waiting(), serve=False)
    async with stage.app.serve():
        job = await started(stage, {"key": 1})
    await stage.app.signal("news", {"key": 1, "$expire": 5})
    await stage.advance(60)
    async with stage.app.serve():
        assert (await job.result(5))["key"] == 1


@pytest.mark.parametrize(("sent", "results"), [(50, [{"key": 1}, {}]), (70, [{}, {"key": 1}])])
@virtually
async def test_after_an_outage_the_first_of_signal_and_timer_still_wins(stage, sent, results):
    await stage.deploy(waiting(AS_QUEUE + ", sleep: 60"), serve=False)
    async with stage.app.serve():
        job = await started(stage, {"key": 1})
    await stage.advance(sent)
    await stage.app.signal("news", {"key": 1})
    await stage.advance("1h")
    async with stage.app.serve():
        assert [await job.result(5), await stage.run({"key": 1})] == results


@virtually
async def test_a_fresh_wait_leaves_older_signals_for_others(stage):
    await stage.deploy(waiting(ON_KEY[:-1] + ", fresh: true}"), waiting(topic="any"))
    await stage.app.signal("news", {"key": 1, "n": "old"})
    job = await started(stage, {"key": 1})
    await stage.app.signal("news", {"key": 1, "n": "new"})
    assert (await job.result(5))["n"] == "new"
    assert (await stage.run({"key": 1}, "any"))["n"] == "old"


@virtually
async def test_a_pending_signal_keeps_the_wait_open_and_an_error_ends_it(stage):
    await stage.deploy(waiting(ON_KEY, "wait > progress | on: 202", "wait > next"))
    job = await started(stage, {"key": 1})
    await stage.app.signal("news", {"key": 1, "n": 1}, status="pending", code=202)
    await stage.app.signal("news", {"key": 1, "message": "lost"}, status="error", code=409)
    error = await failure_of(job)
    assert (error.code, error.message) == (409, "lost")
    assert (await job.state()).data == {"key": 1, "n": 1}
    assert "next" not in stage.topics


@virtually
async def test_a_signal_that_misses_a_closed_wait_stays_for_the_next_of_a_queue(stage):
    await stage.deploy(waiting(AS_QUEUE + ", timeout: 5"))
    error = await failure_of(await stage.start({"key": 1}))
    assert error.code == 408 and "news" in error.message
    await stage.app.signal("news", {"key": 1, "n": 1})
    assert (await stage.run({"key": 1}))["n"] == 1


@pytest.mark.parametrize("offset_ms", [-2, -1, 0, 1, 2])
@virtually
async def test_a_signal_that_races_a_timer_is_taken_exactly_once(stage, offset_ms):
    await stage.deploy(waiting(AS_QUEUE + ", sleep: 5", "wait > after"))
    job = await started(stage, {"key": 1})
    stage.server.skip(stage.server.next_schedule() - stage.server.now_ms() + offset_ms)
    await stage.app.signal("news", {"key": 1})
    results = [await job.result(60), await stage.run({"key": 1})]
    assert sorted(results, key=len) == [{}, {"key": 1}]
    assert len(stage.called("after")) == 2


@pytest.mark.parametrize("early", [True, False])
@virtually
async def test_a_signal_that_fits_two_rows_of_an_or_counts_once(stage, early):
    await stage.deploy(collecting(2, "", hooks={"news": [rule("wait", "a", "b", gate="or")]}))
    job = None if early else await started(stage, {"a": 1, "b": 2})
    await stage.app.signal("news", {"a": 1, "b": 2, "n": 1})
    job = job or await stage.start({"a": 1, "b": 2})
    await stage.advance("1h")
    await stage.app.signal("news", {"b": 2, "n": 2})
    await job.result(5)
    assert stage.called("got") == [{"n": 1}, {"n": 2}]
    await stage.advance("8d")
    assert not await stage.dead_letters()


@virtually
async def test_versions_that_match_differently_share_one_signal(stage):
    await stage.deploy(waiting("", hooks={"news": [rule("wait", "a")]}))
    old = await started(stage, {"a": 1})
    await stage.deploy(waiting("", hooks={"news": [rule("wait", "a", "b")]}), version="2")
    new = [await started(stage, {"a": a, "b": 0}) for a in (1, 2)]
    for a in (1, 2, 3):
        await stage.app.signal("news", {"a": a, "b": 0})
    assert [(await job.result(5))["a"] for job in (old, *new)] == [1, 1, 2]
    await stage.advance("8d")
    assert [parse(letter.body.decode())["a"] for letter in await stage.dead_letters()] == [3]


@virtually
async def test_signals_that_nothing_could_take_are_refused(stage):
    await stage.deploy(waiting())
    with pytest.raises(mesh.UnknownTopic, match="did you mean news"):
        await stage.app.signal("nwes", {"key": 1})
    with pytest.raises(mesh.InvalidData, match="key"):
        await stage.app.signal("news", {})
    error = await failure_of(await stage.start({"key": None}))
    assert error.code == 422 and "key has no value" in error.message


@virtually
async def test_a_signal_activity_sends_its_status_and_goes_on(stage):
    send = """
    send:
      {type: signal, topic: news, status: error, code: 451, signal: {maps: {key: 1, message: gone}}}
    """
    await stage.deploy(waiting(), graph(send, "start > send > after", topic="tell"))
    await stage.run(topic="tell")
    error = await failure_of(await stage.start({"key": 1}))
    assert (error.code, error.message, stage.topics) == (451, "gone", ["after"])


@virtually
async def test_a_signal_waits_while_its_job_is_busy(stage):
    activities = f"wait: {{type: hook, {ON_KEY}}}"
    await stage.deploy(graph(activities, "start > work > wait"), work=takes(30))
    job = await stage.start({"key": 1})
    await stage.app.signal("news", {"key": 1})
    assert await job.result(60) == {}
