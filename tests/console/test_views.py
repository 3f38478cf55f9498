import json

from mesh.console.previews import preview
from tests.console.support import BIG, console_of, shop_workers
from tests.support.flows import chain, flow, until, until_waiting, worker


async def rows(api, job, **query):
    return (await api.get(f"/jobs/{job}/view/attempts", params=query)).json()


async def states(api, job):
    activities = (await api.get(f"/jobs/{job}/view")).json()["activities"]
    return {each["id"]: each["state"] for each in activities}


async def test_a_wide_job_comes_in_pages(api, app):
    items = [{"n": n, **({"refuse": "no"} if n % 100 == 7 else {})} for n in range(300)]
    await app.request("many", {"items": items}, id="M")
    view = (await api.get("/jobs/M/view")).json()
    assert view["activities"][1]["items"] == {"total": 300, "succeeded": 297, "failed": 3}
    assert view["input"]["is_cut"]
    _, each = (await rows(api, "M"))["attempts"]
    page = await rows(api, "M", parent=each["number"], offset=290)
    assert (page["total"], [row["index"] for row in page["attempts"]]) == (300, [*range(290, 300)])
    failed = (await rows(api, "M", parent=each["number"], state="failed"))["attempts"]
    assert [row["index"] for row in failed] == [7, 107, 207]
    shown = (await api.get(f"/jobs/M/view/attempts/{failed[2]['number']}")).json()
    assert (json.loads(shown["input"]["text"]), shown["error"]["message"]) == (items[207], "no")

    numbers, after = [], 0
    while after is not None:
        page = (await api.get("/jobs/M/history", params={"after": after, "limit": 97})).json()
        numbers, after = numbers + [event["number"] for event in page["events"]], page["next"]
    assert numbers == [event.number for event in await app.job("M").history()]
    assert (await api.get("/jobs/M/history?after=9999")).json() == {"events": [], "next": None}


async def test_a_fan_out_that_outgrows_its_history_keeps_its_shape(api, app):
    items = [{"n": n, **({"refuse": "no"} if n == 7 else {})} for n in range(1500)]
    await app.request("many", {"items": items}, id="M", config={"history_window": 500})
    view = (await api.get("/jobs/M/view")).json()
    assert view["is_partial"]
    assert await states(api, "M") == {"start": "succeeded", "a0": "succeeded"}
    assert view["activities"][1]["items"] == {"total": 1500, "succeeded": 1499, "failed": 1}
    [each] = (await rows(api, "M"))["attempts"]
    assert (each["items"], each["state"]) == (1500, "succeeded")
    assert "output" in (await api.get(f"/jobs/M/view/attempts/{each['number']}")).json()
    assert (await rows(api, "M", parent=each["number"]))["attempts"][-1]["index"] == 1499


async def test_a_view_follows_rewinds_and_a_new_job_of_the_same_id(api, app):
    job = await app.publish("order", id="A")
    await until_waiting(job, "signal")
    assert await states(api, "A") == {"start": "succeeded", "a0": "succeeded", "a1": "waiting"}
    await app.signal("order.approve", {"id": "A"})
    await job.result()
    await app.throttle("echo", paused=True)
    await job.rewind("a0", signals=False)
    assert await states(api, "A") == {"start": "succeeded", "a0": "running", "a1": "pending"}
    assert [row["state"] for row in (await rows(api, "A"))["attempts"][-2:]] == [
        "rewound",
        "running",
    ]

    await job.delete()
    await until(lambda: is_gone(api, "A"))
    await app.publish("flaky", id="A")
    await until_waiting(job, "echo")
    assert [row["activity"] for row in (await rows(api, "A"))["attempts"]] == ["start", "a0"]


async def is_gone(api, job):
    return (await api.get(f"/jobs/{job}/view")).status_code == 404


async def test_rounds_are_numbered(app):
    graph = """
    subscribes: loop
    activities:
      start: {type: trigger}
      top: {type: hook, cycle: true}
      work: {type: worker, topic: echo}
      again: {type: cycle, ancestor: top}
    transitions:
      start: [{to: top}]
      top: [{to: work}]
      work: [{to: again, when: '{{ round < 2 }}'}]
    """
    await app.deploy(flow(app, graph))
    async with app.serve(shop_workers()), console_of(app) as api:
        await app.request("loop", id="L")
        found = (await rows(api, "L", activity="work"))["attempts"]
        assert [row["round"] for row in found] == [0, 1, 2]


async def test_a_job_that_no_router_has_started_is_shown(app):
    await app.deploy(flow(app, chain("echo", worker("echo"))))
    await app.publish("echo", {"cents": BIG}, id="A")
    async with console_of(app) as api:
        view = (await api.get("/jobs/A/view")).json()
        assert (view["waiting"], str(BIG) in view["input"]["text"]) == (
            ["a router to start it"],
            True,
        )
        assert (await rows(api, "A"))["total"] == 0
        [event] = (await api.get("/jobs/A/history")).json()["events"]
        assert event["input"] == {"cents": BIG}


def test_previews_are_small_whatever_the_value():
    deep = {}
    for _ in range(99):
        deep = {"a": deep, "b": ["x" * 3000] * 200}
    for value in ({"k" * 10**6: 1}, {"a": "x" * 10**6}, {"a": [[0] * 1000] * 1000}, deep):
        shown = preview(value)
        assert shown.is_cut
        assert len(shown.text) < 100_000
    whole = preview({"n": BIG, "list": [1.5, None, "é"]})
    assert (json.loads(whole.text), whole.is_cut) == ({"n": BIG, "list": [1.5, None, "é"]}, False)
