"""A dialog names what it acts on, and closes with its page."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.console.browser import browsing, button, heading, needs_chromium
from tests.console.support import shop_workers
from tests.support.flows import until, until_waiting

pytestmark = needs_chromium


@pytest.fixture
async def page(real_app):
    async with browsing(real_app) as page, real_app.serve(shop_workers()):
        await real_app.request("echo", id="first")
        await until_waiting(await real_app.publish("order", id="waits"), "signal")
        await real_app.publish("echo", {"refuse": "no"}, id="failed")
        yield page


async def visit(page, path, title):
    await page.goto(f"{page.home}/{path}")
    await expect(heading(page)).to_contain_text(title)


async def test_every_dialog_names_its_subject_and_closes_with_its_page(page, real_app):
    await real_app.backend.transport.append(f"mesh.{real_app.name}.start.echo", b"{")
    [letter] = await until(real_app.dead_letters.list)
    dialog, changes = page.get_by_role("dialog"), []
    page.on("request", lambda sent: sent.method == "GET" or changes.append(sent.url))
    for path, title, opener, name in [
        ("jobs/failed", "failed", "Delete", "Delete job failed?"),
        ("jobs/failed", "failed", "Retry", "Retry job failed?"),
        ("jobs/waits", "waits", "Rewind", "Rewind job waits?"),
        ("jobs/waits", "waits", "Interrupt", "Interrupt job waits?"),
        ("jobs/waits", "waits", "Signal", "Send a signal for job waits"),
        ("flows", "Flows", "Start a job", f"Start a job in {real_app.name}"),
        ("overview", "Overview", "Drop", f"Drop dead letter {letter.id} of {real_app.name}?"),
        ("overview", "Overview", letter.reason, f"Dead letter {letter.id} of {real_app.name}"),
    ]:
        await visit(page, "jobs/first", "first")
        await visit(page, path, title)
        await button(page, opener).click()
        await expect(dialog).to_have_accessible_name(name)
        await page.go_back()
        await expect(heading(page)).to_contain_text("first")
        await expect(dialog).to_have_count(0)
        await page.keyboard.press("Enter")
    assert not changes

    # A dialog goes with its job too.
    await button(page, "Rewind").click()
    await expect(dialog).to_be_visible()
    await real_app.job("first").delete()
    await expect(heading(page)).to_have_text("Not found")
    await expect(dialog).to_have_count(0)


async def test_a_slow_answer_does_not_reach_into_the_next_page(page, real_app):
    dialog, held = page.get_by_role("dialog"), asyncio.Queue()

    async def leave_before_the_answer(click):
        await click()
        route = await held.get()
        await visit(page, "jobs/waits", "waits")
        return route

    async def confirm_delete():
        await button(page, "Delete").click()
        await button(dialog, "Delete").click()

    await visit(page, "jobs/failed", "failed")
    await page.route(f"**/apps/{real_app.name}", held.put, times=1)
    route = await leave_before_the_answer(button(page, "Retry").click)
    async with page.expect_event("requestfinished", lambda sent: sent == route.request):
        await route.continue_()
    await button(page, "Interrupt").click()
    await expect(dialog).to_have_accessible_name("Interrupt job waits?")

    await visit(page, "jobs/failed", "failed")
    await page.route("**/jobs/failed", held.put)
    await (await leave_before_the_answer(confirm_delete)).abort()
    await expect(page.get_by_role("status")).to_contain_text("job failed? The console does not")

    await visit(page, "jobs/failed", "failed")
    await (await leave_before_the_answer(confirm_delete)).continue_()
    await expect(page.get_by_role("status")).to_have_text("Job failed was deleted.")
    assert page.url.endswith("/jobs/waits")
