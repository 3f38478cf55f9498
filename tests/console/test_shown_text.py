import re
from urllib.parse import quote

from playwright.async_api import expect

from tests.console.browser import browsing, button, heading, needs_chromium
from tests.console.support import shop_workers

pytestmark = needs_chromium

SPACED = " two  spaces "
STAMP = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


async def test_ids_keep_their_spaces_cuts_are_marked_and_times_are_exact(real_app):
    async with browsing(real_app) as page, real_app.serve(shop_workers()):
        await real_app.request("echo", {"cents": "9" * 100}, id="long")
        await real_app.request("parent", id=SPACED)

        await page.goto(f"{page.home}/jobs")
        await expect(page.get_by_text(f"cents={'9' * 54}…")).to_be_visible()
        link = page.get_by_role("link", name="two spaces", exact=True)
        assert await link.inner_text() == SPACED
        await expect(link.locator(".spaces")).to_have_count(3)

        await link.click()
        await expect(heading(page)).to_contain_text("Completed")
        await expect(page.get_by_label("Children")).to_contain_text(re.compile(STAMP))
        for time in await page.locator("time").all_inner_texts():
            assert re.fullmatch(STAMP, time)
        await button(page, "Delete").click()
        await button(page.get_by_role("dialog"), "Delete").click()
        assert SPACED in await page.locator(".messages p").inner_text()
        await expect(heading(page)).to_have_text("Jobs")

        await page.goto(f"{page.home}/jobs/{quote('no  such')}")
        await expect(heading(page)).to_have_text("Not found")
        assert "no  such" in await page.get_by_role("main").inner_text()
