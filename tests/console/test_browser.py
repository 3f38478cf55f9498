import json
import re
from urllib.parse import quote

import pytest
from playwright.async_api import expect

import mesh
from tests.console.browser import browsing, button, confirm, heading, needs_chromium
from tests.console.support import BIG, ODD_IDS, TOKEN, shop_workers
from tests.support.flows import until_waiting
from tests.support.servers import Server

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"

pytestmark = needs_chromium


@pytest.fixture
async def page(real_app):
    async with browsing(real_app) as page, real_app.serve(shop_workers()):
        yield page


async def tab_to(page, target):
    await expect(target).to_be_visible()
    for _ in range(60):
        if await target.evaluate("element => element.matches(':focus-visible')"):
            return
        await page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {target}")


async def test_a_job_is_started_and_signalled_by_keyboard(page, real_app):
    keys = page.keyboard
    assert TOKEN not in page.url
    await tab_to(page, button(page, "Start a job"))
    await keys.press("Enter")
    await tab_to(page, page.get_by_label("Job id"))
    await keys.type("A/1")
    await keys.press("Tab")
    await keys.press("Control+A")
    await keys.type('{"cents": "x"}')
    await keys.press("Control+Enter")
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("cents")
    await keys.press("Control+A")
    await keys.type(f'{{"cents": {BIG}}}')
    await keys.press("Control+Enter")

    await expect(page.get_by_text("signal order.approve with id=A/1")).to_be_visible()
    await tab_to(page, button(page.get_by_label("Graph"), "a0, succeeded"))
    await keys.press("Enter")
    await expect(page.get_by_label("Output")).to_contain_text(f'"cents": {BIG}')
    await tab_to(page, button(page, "Signal"))
    await keys.press("Enter")
    await tab_to(page, button(page, "Send"))
    await keys.press("Enter")
    await expect(heading(page)).to_contain_text("Completed")
    assert await real_app.job("A/1").result() == {"echo": {"cents": BIG}, "approval": {"id": "A/1"}}


async def test_jobs_are_repaired_and_updates_disturb_nothing(page, real_app):
    await real_app.publish("flaky", id="F")
    await page.goto(f"{page.home}/jobs?status=failed")
    await page.get_by_role("link", name="F", exact=True).click()
    await expect(page.get_by_label("Stack")).to_contain_text("the bank is closed")
    await confirm(page, "Retry")
    await expect(heading(page)).to_contain_text("Completed")

    job = await real_app.publish("order", {"lines": list(range(90))}, id="A")
    await until_waiting(job, "signal")
    await page.goto(f"{page.home}/jobs/A")
    await expect(heading(page)).to_have_text("ARunning")
    data = page.get_by_label("Start data")
    await data.focus()
    await data.evaluate("data => { data.scrollTop = 200; getSelection().selectAllChildren(data) }")
    await job.pause()
    await expect(heading(page)).to_contain_text("Paused")
    await expect(data).to_be_focused()
    scrolled, selected = await data.evaluate("data => [data.scrollTop, String(getSelection())]")
    assert (scrolled, json.loads(selected)) == (200, {"lines": list(range(90))})

    await button(page, "Resume").click()
    await expect(heading(page)).to_contain_text("Running")
    await confirm(page, "Rewind")
    await expect(page.get_by_text("Job rewound")).to_be_visible()
    await button(page, "Interrupt").click()
    await page.keyboard.press("Escape")
    assert (await job.state()).status == "running"
    await confirm(page, "Interrupt")
    await expect(heading(page)).to_contain_text("Interrupted")


async def test_whatever_a_job_holds_stays_text(page, real_app):
    await real_app.request("echo", {MARKUP: MARKUP, "cents": BIG}, id=MARKUP)
    await real_app.publish("echo", {"refuse": MARKUP}, id="refused")
    await expect(page.get_by_label("Failures")).to_contain_text(MARKUP)
    await page.get_by_role("link", name="Jobs", exact=True).click()
    await expect(page.get_by_text(f"cents={BIG}")).to_be_visible()
    await page.get_by_role("link", name=MARKUP).click()
    await expect(page.get_by_label("Job data")).to_contain_text(f'"{MARKUP}": "{MARKUP}"')
    await expect(page.locator("main img, main script")).to_have_count(0)

    for number, id in enumerate(ODD_IDS):
        await real_app.request("echo", {"number": number}, id=id)
        await page.goto(f"{page.home}/jobs/{quote(id, safe='')}")
        await expect(page.get_by_label("Start data")).to_contain_text(f'"number": {number}')


async def test_jobs_are_filtered_paged_and_related(page, real_app):
    await real_app.request("parent", id="P")
    for number in range(55):
        await real_app.request("echo", id=f"E{number}")
    await page.goto(f"{page.home}/jobs")
    await page.get_by_label("Job id begins with").fill("E")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("55 jobs")).to_be_visible()
    await button(page, "Older").click()
    await expect(page).to_have_url(re.compile(r"id_prefix=E&after="))
    await page.reload()
    await expect(page.locator("tbody tr")).to_have_count(5)

    await page.goto(f"{page.home}/jobs/P")
    await page.get_by_label("Children").locator("tbody a").click()
    await page.get_by_role("link", name="P", exact=True).click()
    await expect(heading(page)).to_have_text("PCompleted")

    await until_waiting(await real_app.publish("order"), "signal")
    await page.get_by_role("link", name="Flows").click()
    await expect(button(page, "a1, hook, 1 job")).to_be_visible()

    other = await page.context.new_page()
    await other.goto(page.home)
    await expect(heading(other)).to_have_text("Overview")


async def test_the_page_asks_for_a_token_and_outlasts_an_outage(tmp_path, name):
    with Server(tmp_path) as server:
        async with mesh.connect(name, server.url) as app, browsing(app) as page:
            await page.goto(page.home.partition("#")[0] + "#token=wrong")
            await expect(page.get_by_text("refused that token")).to_be_visible()
            await page.get_by_label("Token").fill(TOKEN)
            await page.keyboard.press("Enter")
            await expect(page.get_by_text("No router is running")).to_be_visible()

            server.stop()
            await expect(page.get_by_text("NATS is away")).to_be_visible()
            await expect(heading(page)).to_have_text("Overview")
            server.start()
            await app.publish("order")
            await expect(page.get_by_role("link", name="Running 1")).to_be_visible()
            await expect(page.get_by_text("NATS is away")).to_have_count(0)
