"""A parent and its awaited children are undone as one, newest first."""

import asyncio

import pytest

import mesh
from mesh.flow.load import load_flow
from tests.language.agency import WAIT, Agency, awaiting, bookings, hotel, trip
from tests.language.stage import failure_of, graph, virtually
from tests.support.flows import flow, until, until_waiting


@pytest.fixture
def agency():
    return Agency()


@pytest.mark.parametrize("undo", ["true", "false"])
async def test_a_stopped_parent_ends_after_its_child_is_undone(live, agency, undo):
    await live.deploy(trip(f"undo: {undo}"), hotel("wait"), **agency.handlers)
    job = await live.start()
    await until(lambda: "+spa" in agency.log)
    await job.interrupt()
    await failure_of(job)
    assert agency.story == "+flight +room +spa -spa -room -flight"
    assert (await live.app.job("the hotel").state()).status == "interrupted"


@pytest.mark.parametrize("ending", [" > wait", ""], ids=["running", "completed"])
@virtually
async def test_steps_beside_children_and_grandchildren_take_their_turns(stage, agency, ending):
    wait = WAIT * bool(ending)
    await stage.deploy(
        graph(
            bookings(p1=1, p5=4, p8=3) + awaiting("one") + awaiting("two") + WAIT,
            *("start > p1 > p5 > p8 > wait", "start > one", "start > two"),
        ),
        graph(
            bookings(a2=2, a7=5) + awaiting("deep") + wait,
            *(f"start > a2 > a7{ending}", "start > deep"),
            topic="one",
        ),
        graph(bookings(b3=3, b6=3) + wait, f"start > b3 > b6{ending}", topic="two"),
        graph(bookings(g4=4, g9=5) + wait, f"start > g4 > g9{ending}", topic="deep"),
        **agency.handlers,
    )
    job = await stage.start()
    await asyncio.sleep(20)
    await job.interrupt()
    await failure_of(job)
    assert " ".join(agency.log[9:]) == "-g9 -p8 -a7 -b6 -p5 -g4 -b3 -a2 -p1"


@pytest.mark.parametrize("rest", [("wait",), ()], ids=["running", "completed"])
@virtually
async def test_the_parents_error_names_a_failed_undo_of_its_child(stage, agency, rest):
    agency.stuck.add("spa")
    parent = graph(bookings("flight") + awaiting("hotel") + WAIT, "start > flight > hotel > wait")
    await stage.deploy(parent, hotel(*rest), **agency.handlers)
    job = await stage.start()
    await stage.settle()
    await job.interrupt(reason="stop")
    message = "stop; undo of spa in job the hotel failed with code 503: down"
    assert (await failure_of(job)).message == message
    assert agency.log[3:] == ["-room", "-flight"]
    assert stage.called("cancel").count({"what": "spa"}) == 2


@pytest.mark.parametrize("more", ["", "undo: false"])
@virtually
async def test_a_completed_child_stays_final(stage, agency, more):
    await stage.deploy(trip(more), hotel(), **agency.handlers)
    job = await stage.start()
    await failure_of(job)
    await job.retry()
    await job.result(60)
    assert agency.story == "+flight +room +spa -flight +flight"


@pytest.mark.parametrize("gone", [True, False])
async def test_with_undo_true_its_undos_outlive_it_and_a_retry_redoes_it(live, agency, gone):
    parent = graph(
        bookings("flight") + awaiting("hotel") + WAIT, "start > flight > hotel > wait > pay"
    )
    await live.deploy(parent, hotel(expire="1ms" if gone else "1d"), **agency.handlers)
    agency.declines = 2
    job = await live.start()
    await until_waiting(job, "signal open")
    if gone:
        with pytest.raises(mesh.UnknownJob):
            await live.app.job("the hotel").state()
    await live.app.signal("open")
    for _ in range(2):
        await failure_of(job)
        await job.retry()
    await job.result(30)
    booked, undone = "+flight +room +spa", "-spa -room -flight"
    assert agency.story == " ".join([booked, undone, booked, undone, booked])
    assert len(set(live.called("book", "guid"))) == 9


@pytest.mark.parametrize(
    ("stuck", "story"),
    [
        ({"spa"}, "-room -flight +flight +room"),
        ({"spa", "room"}, "-flight +flight"),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
@virtually
async def test_a_childs_step_that_was_not_undone_is_not_done_twice(
    stage, agency, stuck, story, nested
):
    agency.stuck, agency.declines = set(stuck), 2
    graphs = [hotel()]
    if nested:
        middle = graph(awaiting("inner"), "start > inner", topic="hotel")
        graphs = [middle, hotel() | {"subscribes": "inner"}]
    await stage.deploy(trip(), *graphs, **agency.handlers)
    job = await stage.start()
    await failure_of(job)
    agency.stuck.clear()
    await job.retry()
    await failure_of(job)
    assert " ".join(agency.log[3:-3]) == story
    assert sorted(agency.log[-3:]) == ["-flight", "-room", "-spa"]


@virtually
async def test_each_child_of_a_list_is_undone_and_redone(stage, agency):
    parent = """
    rooms:
      type: await
      topic: room
      undo: true
      each: '{{ ["a", "b", "c"] }}'
      concurrency: 1
      input: {maps: {what: '{{ item }}'}}
      job: {maps: {guids: '{{ output.results | map(attribute="guid") | list }}'}}
    """
    room = """
    book:
      input: {maps: {what: '{{ input.what }}', after: 0}}
      job: {maps: {guid: '{{ job.metadata.gid }}'}}
      undo: {topic: cancel, input: {maps: '{{ output }}'}}
    """
    graphs = graph(parent, "start > rooms > pay"), graph(room, "start > book", topic="room")
    await stage.deploy(*graphs, **agency.handlers)
    job = await stage.start()
    await failure_of(job)
    first = (await job.state()).data["guids"]
    await job.retry()
    assert len({*first, *(await job.result(60))["guids"]}) == 6
    assert agency.story == "+a +b +c -c -b -a +a +b +c"


@pytest.mark.parametrize(
    ("path", "story"),
    [("hotel > pay | on: timeout", "-spa -room"), ("hotel > pay", "-spa -room -flight")],
)
@virtually
async def test_a_child_that_times_out_is_undone_whether_or_not_its_parent_goes_on(
    stage, agency, path, story
):
    agency.declines = 0
    activities = bookings("flight") + awaiting("hotel", "timeout: 5, undo: false")
    parent = graph(activities, "start > flight > hotel", path)
    await stage.deploy(parent, hotel("wait"), **agency.handlers)
    await stage.start()
    await asyncio.sleep(10)
    assert " ".join(agency.log[3:]) == story
    assert (await stage.app.job("the hotel").state()).finished


@virtually
async def test_undo_false_ends_a_family_whose_undo_cannot_finish(stage, agency):
    parent = graph(bookings(car=5) + awaiting("hotel"), "start > car", "start > hotel")
    parent["activities"]["car"]["undo"] = {"topic": "{{ 'unserved' }}"}
    await stage.deploy(parent, hotel("wait"), **agency.handlers)
    job, child = await stage.start(id="trip"), stage.app.job("the hotel")
    await asyncio.sleep(10)
    await job.interrupt()
    await until_waiting(child, "its parent, job trip, to undo newer steps first")
    await until_waiting(job, "job the hotel of hotel to end")
    await job.interrupt(undo=False)
    await failure_of(job)
    await failure_of(child)
    assert agency.story == "+room +spa +car"


@virtually
async def test_a_rewind_keeps_the_undos_of_a_child_before_its_target(stage, agency):
    agency.declines = 0
    await stage.deploy(trip(), hotel(), **agency.handlers)
    job = await stage.start()
    await job.result(60)
    agency.declines = 1
    await job.rewind(to="pay")
    await failure_of(job)
    assert agency.story == "+flight +room +spa -spa -room -flight"


@virtually
async def test_a_rewind_to_before_a_retry_keeps_only_the_undos_of_the_new_child(stage, agency):
    await stage.deploy(trip(), hotel(), **agency.handlers)
    job = await stage.start()
    await failure_of(job)
    first_pay = next(each.number for each in await job.history() if each.activity == "pay")
    await job.retry()
    await job.result(60)
    agency.declines = 1
    agency.log.clear()
    await job.rewind(to=first_pay)
    await failure_of(job)
    assert sorted(agency.log) == ["-flight", "-room", "-spa"]


@virtually
async def test_a_child_hands_over_what_it_has_done_when_it_persists(stage, agency):
    child = hotel("wait")
    child["activities"]["room"]["persist"] = True
    await stage.deploy(trip(), child, **agency.handlers)
    await failure_of(await stage.start())
    assert [each for each in agency.log if each[0] == "-"] == ["-room", "-flight"]


@pytest.mark.parametrize(
    ("more", "warns"),
    [
        ("", True),
        ("undo: true", False),
        ("undo: false", False),
        ("undo: {topic: cancel}", False),
        ("await: false", False),
    ],
)
def test_check_asks_what_becomes_of_a_childs_undos(more, warns):
    warnings = load_flow(flow("shop", trip(more), hotel())).warnings
    assert ["'hotel' has undos" in each.message for each in warnings] == [True] * warns


@pytest.mark.parametrize(
    ("more", "message"),
    [("await: false, undo: true", "does not wait"), ("undo: yes", "true, false or a map")],
)
def test_check_refuses_an_undo_that_cannot_work(more, message):
    with pytest.raises(mesh.FlowError, match=message):
        load_flow(flow("shop", trip(more), hotel()))


@virtually
async def test_a_child_that_was_mended_alone_still_hands_over_its_undos(stage, agency):
    agency.full = {"spa"}
    await stage.deploy(trip(), hotel(), **agency.handlers)
    job = await stage.start()
    await failure_of(job)
    agency.full.clear()
    child = stage.app.job("the hotel")
    await child.retry()
    await child.result()
    await job.retry()
    await failure_of(job)
    assert agency.booked == {}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("declines", [0, 1])
@virtually
async def test_a_child_answers_before_its_loser_and_hands_that_undo_over_too(
    stage, agency, nested, declines
):
    agency.declines = declines
    race = bookings("inn", lodge=60) + "first: {type: hook, join: any}"
    edges = ("start > inn > first", "start > lodge > first")
    graphs = [graph(race, *edges, topic="inner" if nested else "hotel")]
    if nested:
        graphs.append(graph(awaiting("inner"), "start > inner", topic="hotel"))
    await stage.deploy(trip(), *graphs, **agency.handlers)
    job = await stage.start()
    await asyncio.sleep(30)
    assert len(stage.called("pay")) == 1
    if declines:
        await failure_of(job)
        assert agency.story == "+flight +inn +lodge -lodge -inn -flight"
    else:
        assert (await job.state()).status == "completed"


@virtually
async def test_a_child_that_is_rewound_leaves_its_undos_with_its_parent(stage, agency):
    parent = graph(awaiting("hotel") + WAIT, "start > hotel > wait")
    await stage.deploy(parent, hotel(), **agency.handlers)
    job = await stage.start()
    await until_waiting(job, "open")
    agency.full = {"spa"}
    child = stage.app.job("the hotel")
    await child.rewind(to="spa")
    await failure_of(child)
    await job.interrupt()
    await failure_of(job)
    assert agency.story == "+room +spa -spa -room"


@virtually
async def test_the_error_names_the_failed_undo_of_a_child_that_timed_out_earlier(stage, agency):
    agency.stuck = {"room"}
    steps = awaiting("hotel", "undo: true, timeout: 5s") + "nap: {type: hook, sleep: 5m}"
    parent = graph(steps, "start > hotel", "hotel > nap | on: 408", "nap > pay")
    await stage.deploy(parent, hotel("wait"), **agency.handlers)
    error = await failure_of(await stage.start())
    assert error.message == "declined; undo of room in job the hotel failed with code 503: down"


@virtually
async def test_an_await_that_tries_again_waits_for_its_fixed_id(stage, agency):
    async def cancel(data):
        await asyncio.sleep(5)
        await agency.cancel(data)

    again = awaiting("hotel", "undo: true, timeout: 60s, retry: {attempts: 2}")
    handlers = agency.handlers | {"cancel": cancel}
    await stage.deploy(graph(again, "start > hotel"), hotel("wait"), **handlers)
    job = await stage.start()
    await asyncio.sleep(100)
    await stage.app.signal("open", {})
    await job.result()
    assert agency.story == "+room +spa -spa -room +room +spa"
