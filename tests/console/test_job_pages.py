"""Every job's page opens, on its failed step if it has one."""

import asyncio
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random
from urllib.parse import quote

from playwright.async_api import expect

import mesh
from mesh.client.reader import HistoryReader
from tests.console.browser import browsing, button, confirm, heading, needs_chromium
from tests.console.support import BIG, shop_workers
from tests.language.model import Shape
from tests.simulation import workload
from tests.support.flows import chain, flow, until_waiting, worker

SAGA = Path(__file__).parents[2] / "yaml-flows/saga/flow.yaml"
GENERATED_GRAPHS = 12
BAD_CONDITION = "{{ 1 / input.zero > 0 }}"

pytestmark = needs_chromium


async def ended(job):
    with suppress(mesh.JobFailed):
        await job.result(60)
    return job


def workers_that_do(handler, topics):
    workers = mesh.Workers()
    for topic in topics:
        workers.on(topic)(handler)
    return workers


def chosen_row(page):
    return page.get_by_label("Trace").get_by_role("button", pressed=True)


def step_card(page):
    return page.locator("section", has=button(page, "Close"))


async def open_job(page, job):
    state = await job.state()
    await page.goto(f"{page.home}/jobs/{quote(job.id, safe='')}")
    await expect(heading(page).locator("bdi")).to_have_text(job.id)
    await expect(page.get_by_label("Start data")).to_be_visible()
    return state


async def opens_on_its_failed_step(page, job):
    """Gives the job's status and the step."""
    state = await open_job(page, job)
    step = state.error and state.error.activity
    if step is None:
        await expect(step_card(page)).to_have_count(0)
    else:
        await expect(step_card(page).get_by_role("heading", level=2)).to_have_text(step)
        await expect(step_card(page)).to_contain_text(f"Error {state.error.code}")
        await expect(chosen_row(page).locator("b")).to_have_text(step)
    return state.status, step


async def test_each_way_of_failing(real_app):
    app, refuses = real_app, worker("echo", input={"maps": {"refuse": "no"}})
    handled = chain("handled", refuses, {"type": "hook", "sleep": "1h"}, timeout="500ms")
    handled["transitions"]["a0"] = [{"to": "a1", "on": "error"}]
    condition = chain("condition", worker("echo"), worker("echo"))
    condition["transitions"]["a0"] = [{"to": "a1", "when": BAD_CONDITION}]
    first = chain("first", worker("echo"))
    first["transitions"]["start"] = [{"to": "a0", "when": BAD_CONDITION}]
    bad_undo = worker("echo", undo={"topic": "echo", "input": {"maps": {"refuse": "too late"}}})
    steps = {
        "handled": (handled, None),
        "condition": (condition, "a0"),
        "first": (first, "start"),
        "timeout": (chain("timeout", worker("unserved"), timeout="50ms"), None),
        "output": (chain("output", output={"schema": {"required": ["absent"]}}), None),
        "expire": (chain("expire", expire="{{ 1 / input.zero }}"), None),
        "fail": (chain("fail", {"type": "fail"}), "a0"),
        "items": (chain("items", refuses | {"each": "{{ [1, 2] }}"}), "a0"),
        "child": (chain("child", {"type": "await", "topic": "fail"}), "a0"),
        "undo": (chain("undo", bad_undo, refuses), "a1"),
    }
    stopped = chain("stopped", bad_undo, {"type": "interrupt"})
    stuck = chain("stuck", worker("echo", undo={"topic": "unserved"}), refuses)
    flaky = chain("flaky", {"type": "hook", "signal": {"topic": "go"}}, worker("flaky"))
    source = flow(app, *(graph for graph, _ in steps.values()), stopped, stuck, flaky)
    async with browsing(app, source) as page, app.serve(shop_workers()):
        jobs = {topic: await app.publish(topic, {"zero": 0}) for topic in steps}
        for topic, (_, step) in steps.items():
            job = await ended(jobs[topic])
            assert await opens_on_its_failed_step(page, job) == ("failed", step), topic

        await open_job(page, await ended(await app.publish("stopped")))
        await expect(page.get_by_role("region", name="undo a0")).to_contain_text("too late")

        await until_waiting(undoing := await app.publish("stuck"), "to undo")
        await open_job(page, undoing)
        await expect(page.get_by_role("region", name="a1")).to_contain_text("Error 400")

        # The page follows a job into its failure, and out again.
        await open_job(page, await app.publish("flaky"))
        await app.signal("go")
        await expect(page.get_by_label("Stack")).to_contain_text("the bank is closed")
        await confirm(page, "Retry")
        await expect(heading(page)).to_contain_text("Completed")
        await expect(step_card(page)).to_have_count(0)


async def test_a_failed_step_is_found_behind_its_undos(real_app, monkeypatch):
    async def work(data):
        if "country" in data:
            raise mesh.TaskError(400, "no carrier")
        return {"id": "1", "cents": 1}

    async def order(lines, **config):
        data = {"order": f"{lines} {config}", "country": "XX"}
        data["lines"] = [{"sku": "a", "cents": 1}] * lines
        return await ended(await app.publish("order.place", data, config=config))

    app = real_app
    topics = ["stock.reserve", "stock.release", "payment.take", "payment.refund", "parcel.book"]
    source = SAGA.read_text().replace("id: saga", f"id: {app.name}")
    async with browsing(app, source) as page, app.serve(workers_that_do(work, topics)):
        assert await opens_on_its_failed_step(page, await order(49)) == ("failed", "ship")
        await button(page, "Next").click()
        await expect(chosen_row(page)).to_have_count(0)
        await button(page, "Previous").click()
        await chosen_row(page).click()
        await page.reload()
        await expect(chosen_row(page)).to_contain_text("ship")

        await open_job(page, await order(70, history_window=20))
        await expect(page.get_by_role("region", name="ship")).to_contain_text("no carrier")
        await expect(step_card(page)).to_contain_text("no longer holds")

        # A long history is read over several requests.
        read, limits = HistoryReader.read, count(50, 50)

        def read_a_little(trace, seconds=None, events=None):
            return read(trace, events=events or next(limits))

        monkeypatch.setattr(HistoryReader, "read", read_a_little)
        assert await opens_on_its_failed_step(page, await order(60)) == ("failed", "ship")


async def test_a_parent_shows_its_errors_data_and_the_undos_of_its_child(real_app):
    async def work(data):
        if "refuse" in data:
            raise mesh.TaskError(402, data["refuse"], data={"cents": BIG, "log": "x" * 100_000})

    app, refuses = real_app, worker("echo", input={"maps": {"refuse": "no"}})
    bad_undo = {"topic": "echo", "input": {"maps": {"refuse": "too late"}}}
    awaits = {"type": "await", "topic": "child", "undo": True}
    source = flow(
        app,
        chain("child", worker("echo", undo=bad_undo), worker("echo", undo={"topic": "echo"})),
        chain("fails", awaits, refuses),
        chain("stops", awaits, {"type": "interrupt"}),
    )
    async with browsing(app, source) as page, app.serve(workers_that_do(work, ["echo"])):
        job = await ended(await app.publish("fails"))
        assert await opens_on_its_failed_step(page, job) == ("failed", "a1")
        await expect(page.get_by_label("Error data")).to_contain_text(f'"cents": {BIG}')
        await expect(button(step_card(page), "Shortened. Download all")).to_be_visible()

        await open_job(page, await ended(await app.publish("stops")))
        await expect(page.get_by_role("region", name="undo a0")).to_contain_text("too late")


async def test_the_jobs_of_the_simulators_flow(connect_in_memory):
    async def work(data, task):
        for report in range(data.get("reports", 0)):
            await task.progress({"report": report})
        if data.get("fails") or task.job_id.endswith("failing"):
            raise mesh.TaskError(400, "it was told to fail")
        return {"run": 1, "attempt": 1, "length": 0, "padding": ""}

    data = {"token": "t", "expire": 600, "items": ["a", "b"], "rounds": 2, "key": "k"}
    data |= {"child": "saga", "seconds": 0.01}
    source, outcomes = workload.flow("1"), set()
    async with (
        connect_in_memory(source.app) as app,
        browsing(app, source) as page,
        app.serve(workers_that_do(work, ["quick", "slow"])),
    ):
        for topic in source.graphs.keys() - {"follower", "single"}:
            await ended(await app.publish(topic, data, id=topic))
        for topic in source.graphs.keys() - {"follower", "tell"}:
            await ended(await app.publish(topic, data | {"fails": 1}, id=f"{topic} failing"))
        for command in ("pause", "interrupt", "rewind"):
            job = await app.publish("listen", data | {"seconds": 600, "key": command})
            await until_waiting(job, "signal")
            await getattr(job, command)()
        # Followers expire in a second.
        for job in [each async for each in app.jobs() if each.topic != "follower"]:
            outcomes.add(await opens_on_its_failed_step(page, app.job(job.id)))
    statuses = {status for status, _ in outcomes}
    assert statuses == {"running", "paused", "completed", "failed", "interrupted"}
    assert {step for _, step in outcomes} >= {"first", "all", "child", "wait", "book"}


async def test_the_jobs_of_generated_graphs(connect_in_memory):
    async def work(data, task):
        random = Random(f"{task.job_id} {task.topic} {data}")
        if task.topic != "undo" and random.random() < 0.25:
            raise mesh.TaskError(400, "bad luck")
        return {"receipt": 1, "heads": random.random() < 0.5}

    shapes = {f"g{seed}": Shape(Random(seed)) for seed in range(GENERATED_GRAPHS)}
    graphs = [shape.graph() | {"subscribes": topic} for topic, shape in shapes.items()]
    topics = {node.name for shape in shapes.values() for node in shape.nodes} | {"undo"}
    async with (
        connect_in_memory("generated") as app,
        browsing(app, flow(app, *graphs)) as page,
        app.serve(workers_that_do(work, topics)),
    ):
        jobs = [await app.publish(topic, id=topic) for topic in shapes]
        await asyncio.gather(*map(ended, jobs))
        outcomes = [await opens_on_its_failed_step(page, job) for job in jobs]
    assert {status for status, _ in outcomes} == {"completed", "failed"}
