"""Twenty-five things that go wrong in HotMesh 0.26.2, each with what mesh does instead."""

import asyncio

import pytest

import mesh
from tests.language.stage import fails, failure_of, graph, parse, takes, virtually
from tests.support.flows import until_waiting

BY_KEY = "{expected: '{start.output.data.key}', actual: '{$self.hook.data.key}'}"
WAIT = "wait: {type: hook, signal: {topic: news, match: {key: 1}}, job: {maps: '{{ output }}'}}"


async def refusal(stage, built):
    with pytest.raises(mesh.FlowError) as caught:
        await stage.deploy(built)
    assert await stage.app.versions() == []
    return str(caught.value)


@virtually
async def test_s1_a_flow_deploys_or_says_why_not(stage):
    assert "nowhere" in await refusal(
        stage, graph("") | {"transitions": {"start": [{"to": "nowhere"}]}}
    )
    assert "loop" in await refusal(stage, graph("", "start > a > b > a"))
    await stage.app.deploy("""# A comment comes first.
app:
  id: stage
  version: '1'
  graphs: [{subscribes: go, activities: {t: {type: trigger, job: {maps: {a: null}}}}}]
""")
    async with stage.app.serve():
        assert await stage.run() == {"a": None}


@virtually
async def test_s2_unknown_names_are_refused_and_an_items_field_works(stage):
    assert "ghost" in await refusal(
        stage, graph("start: {job: {maps: {a: '{ghost.output.data.a}'}}}")
    )
    assert "math.ad" in await refusal(stage, graph("start: {job: {maps: {a: '{@math.ad}'}}}"))
    total = """
    start:
      job:
        maps:
          total:
            '@pipe':
              - ['{$self.input.data.rows}', 0]
              - '@reduce': [{'@pipe': [['{$output}']]}, {'@pipe': [['{$item.n}']]}, ['{@math.add}']]
    """
    await stage.deploy(graph(total), graph("", topic="same-ids"))
    assert await stage.run({"rows": [{"n": 1}, {"n": 2}]}) == {"total": 3}


@virtually
async def test_s3_schemas_catch_misspelt_fields_and_bad_data(stage):
    def reading(field):
        schema = parse("properties: {size: {type: integer, default: 3}}")
        maps = f"start: {{job: {{maps: {{size: '{{$self.input.data.{field}}}'}}}}}}"
        return graph(maps, input={"schema": schema})

    assert "Did you mean 'size'?" in await refusal(stage, reading("szie"))
    await stage.deploy(reading("size"))
    assert await stage.run() == {"size": 3}
    with pytest.raises(mesh.InvalidData, match="size"):
        await stage.run({"size": "large"})


@virtually
async def test_s4_no_job_runs_for_ever_in_silence(stage):
    assert "wroker" in await refusal(stage, graph("a: {type: wroker}", "start > a"))
    pipe = "a: {input: {maps: {x: {'@pipe': [['{oops'], ['{@json.parse}']]}}}}"
    await stage.deploy(
        graph(pipe, "start > a", topic="pipe"),
        graph("a: {topic: '{start.output.data.to}', queue_timeout: 9}", "start > a"),
        silent=lambda data: None,
        broken=lambda data: 1 / 0,
    )
    assert (await failure_of(await stage.start(topic="pipe"))).code == 422
    assert await stage.run({"to": "silent"}) == {}
    assert (await failure_of(await stage.start({"to": "broken"}))).code == 500
    job = await stage.start({"to": "nobody"})
    await until_waiting(job, "nobody has no worker")
    assert (await failure_of(job)).code == 408


@pytest.mark.parametrize("text", ["/terms.pdf", "/docs/a", "", "{a.b}", "{{ 1 }}"])
@virtually
async def test_s5_text_is_stored_as_it_is(stage, text):
    activity = """
    a: {input: {maps: {t: '{start.output.data.t}'}}, job: {maps: {t: '{$self.output.data.t}'}}}
    """
    await stage.deploy(graph(activity, "start > a"))
    assert await stage.run({"t": text}) == {"t": text}


@virtually
async def test_s6_a_list_in_a_map_stays_a_list(stage):
    await stage.deploy(graph("start: {job: {maps: {list: [a, '{$self.input.data.n}']}}}"))
    assert await stage.run({"n": 2}) == {"list": ["a", 2]}


@virtually
async def test_s7_input_maps_and_job_data_do_not_mix(stage):
    activities = """
    start: {job: {maps: {name: job}}}
    a: {input: {maps: {name: input}}}
    b: {job: {maps: {copy: '{$job.data.name}'}}}
    """
    await stage.deploy(graph(activities, "start > a > b"))
    assert await stage.run() == {"name": "job", "copy": "job"}
    assert stage.called("b") == [{}]


@virtually
async def test_s8_data_can_be_read_at_any_level(stage):
    activities = """
    start: {job: {maps: {tree: {leaf: 1}, whole: '{$self.input.data}'}}}
    a:
      input:
        maps: {all: '{start.output.data}', above: '{$job.data.tree}', below: '{$job.data.whole.x}'}
    """
    await stage.deploy(graph(activities, "start > a"))
    await stage.run({"x": 1, "y": 2})
    assert stage.called("a") == [{"all": {"x": 1, "y": 2}, "above": {"leaf": 1}, "below": 1}]


@virtually
async def test_s9_push_appends_once(stage):
    activities = """
    loop: {type: hook, output: {maps: {list: []}}, job: {maps: {list: '{$self.output.data.list}'}}}
    again:
      type: cycle
      ancestor: loop
      input: {maps: {list: {'@pipe': [['{loop.output.data.list}', x], ['{@array.push}']]}}}
    """
    await stage.deploy(graph(activities, "start > loop > again | when: '{{ round < 2 }}'"))
    assert await stage.run() == {"list": ["x", "x"]}


@virtually
async def test_s10_conditions_see_what_their_source_wrote(stage):
    rows = (
        "[{expected: 1, actual: '{$self.output.data.a}'}, {expected: 2, actual: '{$job.data.b}'}]"
    )
    activity = "h: {type: hook, output: {maps: {a: 1}}, job: {maps: {b: 2}}}"
    await stage.deploy(graph(activity, f"start > h > next | conditions: {{match: {rows}}}"))
    await stage.run()
    assert stage.topics == ["next"]


@virtually
async def test_s11_job_maps_run_on_waking_only(stage):
    await stage.deploy(graph("z: {type: hook, sleep: 5, job: {maps: {woke: true}}}", "start > z"))
    job = await stage.start()
    assert (await until_waiting(job, "timer")).data == {}
    assert await job.result(60) == {"woke": True}


@virtually
async def test_s12_a_signal_after_the_timer_starts_nothing(stage):
    built = graph(WAIT, "start > wait > next")
    built["activities"]["wait"]["sleep"] = 1
    await stage.deploy(built, next=takes(10))
    job = await stage.start()
    await asyncio.sleep(2)
    await stage.app.signal("news", {"key": 1})
    assert await job.result(60) == {}
    assert stage.topics == ["next"] and stage.elapsed > 10


@virtually
async def test_s13_every_waiter_rule_and_row_counts(stage):
    hooks = parse(f"""
    news:
      - {{to: a, conditions: {{match: [{BY_KEY}]}}}}
      - {{to: b, conditions: {{match: [{BY_KEY}, {BY_KEY.replace("key", "kind")}]}}}}
    """)
    activities = "{a: {type: hook}, b: {type: hook, job: {maps: {n: '{$self.hook.data.n}'}}}}"
    await stage.deploy(graph(activities, "start > a", "start > b", hooks=hooks))
    jobs = [await stage.start({"key": 1, "kind": kind}) for kind in "xy"]
    await stage.settle()
    for n, kind in enumerate("xy"):
        await stage.app.signal("news", {"key": 1, "kind": kind, "n": n})
    assert [await job.result(5) for job in jobs] == [{"n": 0}, {"n": 1}]


@virtually
async def test_s14_early_signals_keep_their_order_status_and_expiry(stage):
    await stage.deploy(graph(WAIT, "start > wait"))
    await stage.app.signal("news", {"key": 1, "stale": True, "$expire": "1s"})
    await stage.app.signal("news", {"key": 1, "pending": True}, status="pending", code=202)
    for n in (1, 2):
        await stage.app.signal("news", {"key": 1, "n": n})
    await asyncio.sleep(3)
    assert await stage.run() == {"key": 1, "pending": True, "n": 1}
    assert await stage.run() == {"key": 1, "n": 2}


@virtually
async def test_s15_a_failure_is_published_once_and_stops_the_rest(stage):
    activities = "{start: {job: {maps: {done: mine, $error: mine}}}, z: {type: hook, sleep: 5}}"
    paths = "start > slow > next", "start > z > next", "start > bad"
    await stage.deploy(graph(activities, *paths, publishes="end"), slow=takes(3), bad=fails(400))
    events = await stage.events("end")
    await stage.start()
    await asyncio.sleep(20)
    assert [(e.status, e.data) for e in events] == [("failed", {"done": "mine", "$error": "mine"})]
    assert "next" not in stage.topics


@virtually
async def test_s16_interrupts_of_oneself_and_of_nobody(stage):
    activities = "{other: {type: interrupt, target: nobody}, own: {type: interrupt}}"
    await stage.deploy(graph(activities, "start > other > own", publishes="end"))
    events = await stage.events("end")
    assert (await failure_of(await stage.start())).code == 410
    await stage.settle()
    assert [event.status for event in events] == ["interrupted"]


@virtually
async def test_s17_descend_stops_the_child(stage):
    activities = """
    child: {type: await, topic: child}
    z: {type: hook, sleep: 1}
    stop: {type: interrupt, descend: true}
    """
    await stage.deploy(
        graph(activities, "start > child", "start > z > stop"),
        graph("", "start > slow > next", topic="child"),
        slow=takes(5),
    )
    await failure_of(await stage.start())
    await asyncio.sleep(10)
    assert stage.topics == ["slow"]


@virtually
async def test_s18_the_graphs_expiry_always_holds(stage):
    await stage.deploy(graph(WAIT, "start > wait | when: '{{ input.wait }}'", expire=60))
    jobs = [await stage.start({"wait": wait}, id=str(wait)) for wait in (False, True)]
    await jobs[1].interrupt()
    await stage.advance(50)
    assert [(await job.state()).status for job in jobs] == ["completed", "interrupted"]
    await stage.advance(20)
    assert await stage.run({"wait": False}, id="True") == {}


@virtually
async def test_s19_a_skipped_worker_is_not_called_and_nothing_ends_early(stage):
    activities = "{h: {type: hook, statusThreshold: 1}, skipped: {statusThreshold: 1}}"
    await stage.deploy(
        graph(activities, "start > h", "start > slow > skipped", publishes="end"), slow=takes(5)
    )
    events = await stage.events("end")
    await stage.run()
    await stage.settle()
    assert (stage.topics, len(events)) == (["slow"], 1) and stage.elapsed > 5


@virtually
async def test_s20_retries_stop_at_their_count_and_a_minute_is_a_minute(stage):
    activities = """
    a: {retry: {'503': [5, x]}}
    b: {retry: {maximumAttempts: 3, backoffCoefficient: 100, maximumInterval: 1m, jitter: 0}}
    """
    await stage.deploy(graph(activities, "start > a > b | on: error"), a=fails(503), b=fails(503))
    await failure_of(await stage.start())
    assert stage.called("a", "at") == pytest.approx([0, 0.01, 0.11, 1.11, 11.11, 21.11], abs=0.1)
    assert stage.called("b", "at") == pytest.approx([21.11, 22.11, 82.11], abs=0.1)


@virtually
async def test_s21_a_duplicate_child_is_an_error_and_two_paths_join(stage):
    await stage.deploy(
        graph("child: {type: await, topic: child}", "start > a > both > child", "start > b > both"),
        graph("start: {stats: {id: kid}}", topic="child"),
    )
    await stage.run()
    error = await failure_of(await stage.start())
    assert (error.code, error.message) == (409, "Duplicate job: kid")
    assert len(stage.called("both")) == 2


@virtually
async def test_s22_a_running_job_keeps_its_version(stage):
    def version(name):
        return graph(f"z: {{type: hook, sleep: 5, job: {{maps: {{by: {name}}}}}}}", "start > z")

    await stage.deploy(version("old"))
    job = await stage.start()
    await stage.deploy(version("new"), version="1.2.0")
    assert [await stage.run(), await job.result(60)] == [{"by": "new"}, {"by": "old"}]


@virtually
async def test_s23_an_index_holds_every_job_and_a_missing_target_is_left_out(stage):
    activities = """
    start: {stats: {key: all, measures: [{measure: index, target: '{$self.input.data.team}'}]}}
    wait: {type: hook, signal: {topic: news, match: {id: '{$job.metadata.jid}'}}, timeout: 60}
    """
    tell = "tell: {type: signal, subtype: all, topic: news, key_name: team, key_value: red}"
    await stage.deploy(graph(activities, "start > wait"), graph(tell, "start > tell", topic="tell"))
    jobs = [await stage.start(data) for data in ({"team": "red"}, {"team": "red"}, {})]
    await stage.settle()
    await stage.run(topic="tell")
    assert [await job.result(5) for job in jobs[:2]] == [{}, {}]
    assert (await failure_of(jobs[2])).code == 408


@virtually
async def test_s24_a_sleep_takes_as_long_as_it_says(stage):
    activities = "{a: {type: hook, sleep: 1}, b: {type: hook, sleep: 2 seconds}}"
    await stage.deploy(graph(activities, "start > a > mark > b"))
    await stage.run()
    assert [*stage.called("mark", "at"), stage.elapsed] == pytest.approx([1, 3], abs=0.1)


@virtually
async def test_s25_a_loop_that_sleeps_keeps_its_output(stage):
    activities = """
    loop: {type: hook, cycle: true, sleep: 1, output: {maps: {n: 1}}}
    work: {input: {maps: {n: '{loop.output.data.n}'}}}
    again: {type: cycle, ancestor: loop, input: {maps: {n: 2}}}
    """
    await stage.deploy(graph(activities, "start > loop > work > again | when: '{{ round < 1 }}'"))
    await stage.run()
    assert stage.called("work") == [{"n": 1}, {"n": 2}]
