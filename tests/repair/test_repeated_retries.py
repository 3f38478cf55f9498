"""However often a job fails, undoes and is retried, each effect stands once or not at all."""

import asyncio

import pytest

import mesh
from tests.language.agency import UNDO, Agency, awaiting, bookings, hotel, trip
from tests.language.stage import failure_of, graph, virtually

EVERYTHING = {"flight": 1, "room": 1, "spa": 1}


@pytest.fixture
def agency():
    return Agency()


def rooms(items):
    maps = "input: {maps: {what: '{{ item }}'}}, job: {maps: {rooms: '{{ output.results }}'}}"
    return f"rooms: {{topic: book, each: {items}, concurrency: 1, {maps}, {UNDO}}}"


async def fail_again(job):
    await job.retry()
    return await failure_of(job)


@pytest.mark.parametrize("rewinds", [False, True])
@virtually
async def test_an_await_whose_redo_fails_is_redone_by_the_next_try(stage, agency, rewinds):
    await stage.deploy(trip(), hotel(), **agency.handlers)
    job = await stage.start()
    await failure_of(job)
    agency.full = {"room"}
    await fail_again(job)
    agency.full.clear()
    await (job.rewind(to="pay") if rewinds else job.retry())
    await job.result()
    assert agency.booked == EVERYTHING


@virtually
async def test_a_step_whose_undo_succeeds_the_second_time_is_done_again(stage, agency):
    agency.stuck, agency.declines = {"room", "spa"}, 2
    await stage.deploy(trip(), hotel(), **agency.handlers)
    job = await stage.start()
    await failure_of(job)
    agency.stuck.clear()
    await fail_again(job)
    assert agency.booked == {}
    await job.retry()
    await job.result()
    assert agency.booked == EVERYTHING


@pytest.mark.parametrize("nested", [False, True])
@virtually
async def test_a_child_does_the_step_whose_result_it_took_once_that_is_undone(
    stage, agency, nested
):
    graphs = [hotel()]
    if nested:
        middle = graph(awaiting("inner") + bookings("spa"), "start > inner > spa", topic="hotel")
        graphs = [middle, graph(bookings("room"), "start > room", topic="inner")]
    agency.stuck = {"room"}
    await stage.deploy(trip(), *graphs, **agency.handlers)
    job = await stage.start()
    await failure_of(job)
    agency.stuck, agency.full = set(), {"spa"}
    await fail_again(job)
    assert agency.booked == {}
    agency.full.clear()
    await job.retry()
    await job.result()
    assert agency.booked == EVERYTHING


@virtually
async def test_a_new_child_takes_no_result_of_another_item(stage, agency):
    lists = [["ann", "bob"], ["cy", "bob"]]
    agency.stuck = {"ann"}
    parent = graph(
        awaiting("hotel", "undo: true, job: {maps: '{{ output }}'}"), "start > hotel > pay"
    )
    child = graph(
        rooms("'{{ guests.output.data.names }}'"), "start > guests > rooms", topic="hotel"
    )
    await stage.deploy(parent, child, guests=lambda: {"names": lists.pop(0)}, **agency.handlers)
    job = await stage.start()
    await failure_of(job)
    await job.retry()
    assert await job.result() == {"rooms": [{"what": "cy"}, {"what": "bob"}]}


@virtually
async def test_a_step_that_the_new_child_does_not_reach_is_still_undone(stage, agency):
    offers = [True, False]
    agency.stuck, agency.declines = {"spa"}, 2
    edges = ("start > room > offer", "offer > spa | when: '{{ output.yes }}'")
    child = graph(bookings("room", "spa"), *edges, topic="hotel")
    await stage.deploy(trip(), child, offer=lambda: {"yes": offers.pop(0)}, **agency.handlers)
    job = await stage.start()
    await failure_of(job)
    agency.stuck.clear()
    await fail_again(job)
    assert agency.booked == {}


@virtually
async def test_an_item_never_gets_back_the_key_under_which_it_was_undone(stage, agency):
    agency.full = {"bob"}
    await stage.deploy(graph(rooms("[ann, bob]"), "start > rooms"), **agency.handlers)
    job = await stage.start()
    await failure_of(job)
    agency.full = {"ann"}
    await fail_again(job)
    agency.full.clear()
    await job.retry()
    await job.result()
    assert agency.booked == {"ann": 1, "bob": 1}


@virtually
async def test_a_redo_whose_reply_does_not_fit_is_undone(stage, agency):
    async def book(data, task):
        return await agency.book(data, task) | {"beds": "two" if agency.declines < 1 else 2}

    schema = "topic: book, output: {schema: {properties: {beds: {type: integer}}}},"
    room = bookings("room").replace("topic: book,", schema)
    await stage.deploy(graph(room, "start > room > pay"), **agency.handlers | {"book": book})
    job = await stage.start()
    await failure_of(job)
    assert (await fail_again(job)).code == 422
    assert agency.story == "+room -room +room -room"


@virtually
async def test_a_late_success_that_runs_again_under_its_key_is_undone_once(stage, agency):
    agency.stuck = {"room"}
    await stage.deploy(graph(bookings(room=10), "start > room > pay"), **agency.handlers)
    job = await stage.start()
    await asyncio.sleep(5)
    await job.interrupt()
    await failure_of(job)
    agency.stuck.clear()
    await fail_again(job)
    assert agency.story == "+room -room"


@virtually
async def test_a_job_cannot_be_rewound_into_its_undos(stage, agency):
    await stage.deploy(
        graph(bookings("room", "spa"), "start > room > spa > pay"), **agency.handlers
    )
    job = await stage.start()
    await failure_of(job)
    undo = [event for event in await job.history() if event.type == "started"][-1]
    with pytest.raises(mesh.WrongState, match="had already stopped"):
        await job.rewind(to=undo.number)
