"""A job's page shows what is sent to the job, and what its handlers send."""

import asyncio
import json

import pytest
from playwright.async_api import expect

import mesh
from tests.console.browser import browsing, button, heading, needs_chromium
from tests.console.support import BIG
from tests.console.test_job_pages import (
    ended,
    open_job,
    opens_on_its_failed_step,
    step_card,
    workers_that_do,
)
from tests.support.flows import chain, flow, until, worker

MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = needs_chromium


async def test_requests_and_the_inbox(connect_in_memory):
    def hook(topic, when="{{ true }}", **keys):
        return {"type": "hook", "signal": {"topic": topic, "when": when}, **keys}

    graph = chain(
        "tab",
        hook("add", "{{ output.cents > 0 }}", reply={"maps": "{{ output }}"}),
        hook("close"),
        hook("pay", reply={"maps": {"share": "{{ 1 / output.guests }}"}}),
        hook("tip"),
    )
    async with (
        connect_in_memory("tabs") as app,
        browsing(app, flow(app, graph)) as page,
        app.serve(),
    ):
        inbox, requests = (page.get_by_role("region", name=each) for each in ("Inbox", "Requests"))
        await open_job(page, job := await app.publish("tab"))
        for number in range(11):
            await job.signal("tip", {"note": MARKUP, "cents": BIG}, id=f"tip-{number}")
        await expect(inbox).to_contain_text("of 11")
        await button(inbox, "Next").click()
        await inbox.get_by_text("tip-10").click()
        await expect(inbox.get_by_label("Payload")).to_contain_text(f'"cents": {BIG}')
        await expect(requests).to_have_count(0)

        with pytest.raises(mesh.Refused):
            await job.request("add", {"cents": 0}, id="nothing")
        answer = await job.request("add", {"cents": BIG, "log": "x" * 5000}, id="a round")
        closing = asyncio.create_task(job.request("close", id="bill"))
        await expect(requests.locator(".badge")).to_have_text(
            ["Awaits its answer", "Answered", "Refused"]
        )
        await requests.get_by_text("nothing").click()
        await expect(requests.get_by_text("a0 declined it")).to_be_visible()
        await requests.get_by_text("digest of its id").click()
        async with page.expect_download() as download:
            await button(requests, "Shortened. Download all").click()
        assert json.loads((await (await download.value).path()).read_text()) == answer
        await button(requests, "Show the step that took it").click()
        await expect(step_card(page).get_by_label("Answer")).to_contain_text(f'"cents": {BIG}')

        await job.signal("pay", {"guests": 0})
        with pytest.raises(mesh.NoReply):
            await closing
        await page.goto(page.home)
        await expect(heading(page)).to_have_text("Overview")
        assert await opens_on_its_failed_step(page, await ended(job)) == ("failed", "a2")
        await expect(requests.get_by_text("No reply")).to_be_visible()
        await expect(inbox).to_have_count(0)


async def test_chunks_come_live_and_stop_with_the_page(connect_in_memory):
    orders = asyncio.Queue()

    async def write(data, task):
        while (order := await orders.get()) is not None:
            if isinstance(order, Exception):
                raise order
            await task.stream(order)

    def send(*chunks):
        for chunk in chunks:
            orders.put_nowait(chunk)

    def is_stream(request):
        return "/events" in request.url

    graph = chain("tale", worker("write", retry={"attempts": 2, "delay": "1ms"}))
    async with (
        connect_in_memory("tales") as app,
        browsing(app, flow(app, graph)) as page,
        app.serve(workers_that_do(write, ["write"])),
    ):
        text = page.get_by_role("region", name="Live output").locator("pre")
        streams = set()
        page.on("request", lambda request: is_stream(request) and streams.add(request))
        page.on("requestfailed", lambda request: streams.discard(request))
        page.on("requestfinished", lambda request: streams.discard(request))
        send("Once", " upon")
        await open_job(page, job := await app.publish("tale"))
        await expect(text).to_have_text("Once upon")
        send(MARKUP, {"n": BIG})
        await expect(text).to_have_text(f'Once upon{MARKUP}{{"n":{BIG}}}')

        send(RuntimeError("lost the thread"), "Again")
        await expect(text).to_have_text("Again")
        await expect(text).to_have_accessible_name("a0, attempt 2")

        # The stream is opened again, and what it repeats is not shown twice.
        async with page.expect_request(is_stream):
            await page.evaluate("dispatchEvent(new Event('visibilitychange'))")
        send("!")
        await expect(text).to_have_text("Again!")

        await until(lambda: len(streams) == 1)
        await page.get_by_role("link", name="Flows").click()
        await until(lambda: not streams)
        await page.go_back()
        send("x" * 100_000, "The end")
        await expect(text).to_contain_text("The end")
        assert (await text.inner_text())[:2] == "…x" and len(await text.inner_text()) < 30_000
        send(None)
        await expect(heading(page)).to_have_text(f"{job.id}Completed")
        await until(lambda: not streams)


async def test_a_link_to_a_step_of_the_open_job_shows_it_and_keeps_the_output(connect_in_memory):
    may_end = asyncio.Event()

    async def write(task):
        await task.stream("Once")
        await may_end.wait()
        return {}

    async with (
        connect_in_memory("tales") as app,
        browsing(app, flow(app, chain("tale", worker("write"), {"type": "hook"}))) as page,
        app.serve(workers_that_do(write, ["write"])),
    ):
        text = page.get_by_role("region", name="Live output").locator("pre")
        step = step_card(page).get_by_role("heading", level=2)
        await open_job(page, job := await app.publish("tale"))
        await expect(text).to_have_text("Once")
        may_end.set()
        await expect(heading(page)).to_have_text(f"{job.id}Completed")
        number = next(each.number for each in await job.history() if each.type == "started")
        link = f"{page.home}/jobs/{job.id}?attempt={number}"
        for _ in range(2):
            await page.goto(link)
            await expect(step).to_have_text("a0")
            await expect(text).to_have_text("Once")
            await page.get_by_role("region", name="Graph").get_by_role("button", name="a1").click()
            await expect(step).to_have_text("a1")
            assert page.url != link
