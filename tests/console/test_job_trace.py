"""A job's page tells its steps, items, children and waits as they were."""

import asyncio
from random import Random

from playwright.async_api import expect

import mesh
from tests.console.browser import browsing, button, heading, needs_chromium
from tests.console.support import shop_workers
from tests.console.test_job_pages import (
    chosen_row,
    ended,
    open_job,
    opens_on_its_failed_step,
    step_card,
    workers_that_do,
)
from tests.language.model import Shape
from tests.language.test_generated_jobs import reshaped
from tests.support.flows import chain, flow, until_waiting, worker

REFUSED = {"maps": {"refuse": "no"}}
GO = {"type": "hook", "signal": {"topic": "go"}}
LOOP = """
subscribes: loop
activities:
  start: {type: trigger}
  top: {type: hook}
  work: {type: worker, topic: echo, input: {maps: {round: '{{ round }}'}}}
  again: {type: cycle, ancestor: top}
transitions:
  start: [{to: top}]
  top: [{to: work}]
  work: [{to: again, when: '{{ round < 59 }}'}]
"""

pytestmark = needs_chromium


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def rows_of(page, name):
    return region(page, name).get_by_role("toolbar").locator("b")


def waits(page):
    return page.locator(".notice", has_text="Waiting for").get_by_role("listitem")


def each(items, **keys):
    maps = {"maps": "{{ item }}"}
    return {"type": "worker", "topic": "echo", "each": items, "input": maps, **keys}


async def go_to(page, noun, number):
    await page.get_by_label(f"Go to {noun}").fill(str(number))
    await page.keyboard.press("Enter")


async def test_items_undos_children_and_rounds(connect_in_memory):
    retry = {"attempts": 4, "delay": "1ms", "codes": [400]}
    fans_out = each("{{ input.items }}", tolerate="all", retry=retry)
    undone = each("{{ [{}, {}] }}", undo={"topic": "echo"}, concurrency=1)
    awaits = each("{{ input.items }}", type="await", tolerate="all", concurrency=1)
    graphs = [
        chain("items", fans_out),
        chain("delayed", fans_out | {"retry": retry | {"delay": "1h"}}),
        chain("undos", worker("echo", undo={"topic": "echo"}), undone, {"type": "fail"}),
        chain("parent", awaits),
        chain("echo", worker("echo")),
    ]
    items = [{"n": n} | ({"refuse": "no"} if n % 20 == 1 else {}) for n in range(60)]
    async with (
        connect_in_memory("trace") as app,
        browsing(app, flow(app, LOOP, *graphs)) as page,
        app.serve(shop_workers()),
    ):
        await open_job(page, await ended(await app.publish("items", {"items": items})))
        await rows_of(page, "Trace").last.click()
        await expect(region(page, "Items")).to_contain_text("1–20 of 60")  # noqa: RUF001
        await button(page, "Failed").click()
        await expect(rows_of(page, "Items")).to_have_text(["a0 [1]", "a0 [21]", "a0 [41]"])
        await rows_of(page, "Items").last.click()
        await expect(step_card(page)).to_contain_text("Attempt4")
        await button(page, "Previous attempt").click()
        await expect(step_card(page)).to_contain_text("Attempt3")
        link = page.url
        chosen_item = (
            region(page, "Items").get_by_role("toolbar").get_by_role("button", pressed=True)
        )
        await expect(chosen_item).to_contain_text("a0 [41]")
        await go_to(page, "item", 33)
        await expect(region(page, "a0 [33]")).to_contain_text('"n": 33')
        await expect(chosen_item).to_contain_text("a0 [33]")
        await page.reload()
        await expect(chosen_item).to_contain_text("a0 [33]")
        await page.goto(link)
        await expect(chosen_item).to_contain_text("a0 [41]")
        await go_to(page, "item", 60)
        await expect(page.get_by_text("The history shows no item 60")).to_be_visible()

        await until_waiting(job := await app.publish("delayed", {"items": items[:2]}), "retry")
        await open_job(page, job)
        await rows_of(page, "Trace").last.click()
        await button(page, "Failed").click()
        await expect(page.get_by_text("No failed items")).to_be_visible()
        await button(page, "Running").click()
        await expect(button(page, "a0 [1], retrying, 400")).to_be_visible()

        await open_job(page, job := await ended(await app.publish("undos")))
        undos = rows_of(page, "Trace").filter(has_text="undo")
        await expect(undos).to_have_text(["undo a1 [1]", "undo a1 [0]", "undo a0"])
        await job.retry()
        await expect(undos).to_have_count(6)
        await expect(heading(page)).to_contain_text("Failed")
        redone = region(page, "Trace").get_by_role("button", name="a1, succeeded", exact=True)
        await expect(redone).to_be_visible()

        await open_job(page, await ended(await app.publish("parent", {"items": items[:14]})))
        await expect(region(page, "Children")).to_contain_text("Search all 14")
        await expect(region(page, "Children").locator("tbody tr").first).to_contain_text("Failed")

        await open_job(page, await ended(await app.publish("loop")))
        await go_to(page, "round", 7)
        await expect(chosen_row(page)).to_contain_text("workround 7")
        await expect(page.get_by_label("Input", exact=True)).to_contain_text('"round": 7')


async def test_finally_rates_and_waits(connect_in_memory):
    once, rate = {"attempts": 1}, {"limit": 1, "per": "1h"}
    fails = {"finally": {"topic": "echo", "input": REFUSED, "retry": once}}
    graphs = [
        chain("completes", worker("echo"), **fails),
        chain("fails", worker("echo", input=REFUSED), **fails),
        chain("stops", {"type": "interrupt"}, **fails),
        chain("tidies", **{"finally": {"topic": "unserved"}}),
        chain("rated", worker("echo", rate=rate)),
        chain("parent", {"type": "await", "topic": "rated"}),
        chain("books", worker("echo", undo={"topic": "echo"}), GO),
        family := chain("family", GO, worker("echo", undo={"topic": "unserved"}), {"type": "fail"}),
    ]
    family["activities"]["child"] = {"type": "await", "topic": "books", "undo": True}
    family["transitions"]["start"].append({"to": "child"})
    async with (
        connect_in_memory("ends") as app,
        browsing(app, flow(app, *graphs)) as page,
        app.serve(shop_workers()),
    ):
        for topic, step in {"completes": "finally", "fails": "a0"}.items():
            job = await ended(await app.publish(topic))
            assert await opens_on_its_failed_step(page, job) == ("failed", step)
        await expect(region(page, "Graph")).to_contain_text("however the job ends")
        await open_job(page, await ended(await app.publish("stops")))
        await expect(region(page, "finally")).to_contain_text("Error 400")

        await until_waiting(job := await app.publish("tidies", id="T"), "unserved")
        await open_job(page, job)
        await expect(waits(page)).to_have_text("a worker's result, but unserved has no worker")
        await expect(heading(page)).to_have_text("TRunning")

        await app.request("rated")
        await open_job(page, await app.publish("parent"))
        await expect(waits(page)).to_contain_text("of rated")
        await waits(page).get_by_role("link").click()
        await expect(waits(page)).to_have_text("its turn under the rate of echo")
        await expect(button(page, "a0, waiting")).to_be_visible()
        child = app.job(await heading(page).locator("bdi").inner_text())
        await child.pause()
        await expect(waits(page).first).to_have_text("the job to be resumed")
        await child.interrupt()
        await expect(button(page, "a0, cancelled")).to_be_visible()

        await until_waiting(job := await app.publish("family", id="F"), "of books")
        await open_job(page, job)
        await page.locator(".notice").get_by_role("link").click()
        await expect(waits(page)).to_have_text(["signal go"])
        await job.signal("go")
        await expect(waits(page)).to_have_text("its parent, job F, to undo newer steps first")


async def test_a_migrated_job_keeps_its_rounds_and_items(connect_in_memory):
    def graph(work, last):
        activities = {
            "start": {"type": "trigger"},
            "top": {"type": "hook"},
            work: each("{{ [{}, {}] }}"),
            "again": {"type": "cycle", "ancestor": "top"},
            last: GO,
        }
        ways = [{"to": "again", "when": "{{ round < 1 }}"}, {"to": last, "else": True}]
        transitions = {"start": "top", "top": work, work: ways}
        return {"subscribes": "moves", "activities": activities, "transitions": transitions}

    async with (
        connect_in_memory("moves") as app,
        browsing(app, flow(app, graph("old", "wait"))) as page,
        app.serve(shop_workers()),
    ):
        await until_waiting(job := await app.publish("moves"), "signal")
        await open_job(page, job)
        await app.deploy(flow(app, graph("new", "hear"), version="2"))
        await job.migrate("2", {"old": "new", "wait": "hear"}, {"moved": True})
        await button(page, "Job migrated, migrated, to version 2").click()
        await expect(step_card(page)).to_contain_text("From version1To version2")
        await expect(page.get_by_label("Renamed")).to_contain_text("old → new")
        await expect(page.get_by_label("Merged into job data")).to_contain_text('"moved": true')

        await region(page, "Graph").get_by_role("button", name="new, succeeded").click()
        await expect(rows_of(page, "Trace")).to_have_text(["new", "new"])
        await expect(chosen_row(page)).to_contain_text("round 1 · 2 items · was old")
        await expect(rows_of(page, "Items")).to_have_text(["new [0]", "new [1]"])

        await job.signal("go", status="error", code=400)
        await ended(job)
        await page.goto(page.home)
        await expect(heading(page)).to_have_text("Overview")
        assert await opens_on_its_failed_step(page, job) == ("failed", "hear")


async def test_generated_graphs_with_a_finally_that_move_as_they_run(connect_in_memory):
    moved = asyncio.Event()

    async def work(data, task):
        await moved.wait()
        random = Random(f"{task.job_id} {task.topic} {data}")
        if task.topic not in ("undo", "tidy") and random.random() < 0.25:
            raise mesh.TaskError(400, "bad luck")
        return {"receipt": 1, "heads": random.random() < 0.5}

    def version(name):
        ending = {"finally": {"topic": "tidy"}}
        graphs = [
            reshaped(shape.graph(), name, Random(name)) | ending | {"subscribes": topic}
            for topic, shape in shapes.items()
        ]
        return flow("generated", *graphs, version=name)

    shapes = {f"g{seed}": Shape(Random(seed)) for seed in range(20, 26)}
    names = {node.name for shape in shapes.values() for node in shape.nodes}
    async with (
        connect_in_memory("generated") as app,
        browsing(app, version("a")) as page,
        app.serve(workers_that_do(work, names | {"undo", "tidy"})),
    ):
        jobs = [await app.publish(topic, id=topic) for topic in shapes]
        await app.deploy(second := version("b"))
        for job, graph in zip(jobs, second["app"]["graphs"], strict=True):
            if (await until_waiting(job, "result")).waits[0].topic != "tidy":
                rename = {node.name + "a": node.name + "b" for node in shapes[job.id].nodes}
                pads = [name for name in graph["activities"] if name.startswith("pad")]
                await job.migrate("b", rename, skip=pads)
        moved.set()
        outcomes = [await opens_on_its_failed_step(page, await ended(job)) for job in jobs]
    assert {status for status, _ in outcomes} == {"completed", "failed"}
