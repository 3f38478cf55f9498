"""A job's page says what a command has really done."""

import asyncio
import json

from playwright.async_api import expect

import mesh
from tests.console.browser import browsing, button, confirm, heading, needs_chromium
from tests.console.support import BIG, TOKEN
from tests.support.flows import chain, flow, until_waiting, worker

pytestmark = needs_chromium

HOLD = {"type": "hook", "signal": {"topic": "go", "match": {"key": "{{ input.key }}"}}}
TAB = """
subscribes: tab
activities:
  start: {type: trigger, job: {maps: {cents: 0}}}
  loop: {type: hook}
  add:
    type: hook
    signal:
      topic: add
      match: {table: '{{ input.table }}'}
      when: '{{ output.cents > 0 }}'
    job: {maps: {cents: '{{ job.data.cents + output.cents }}'}}
  tell: {type: hook, reply: {maps: {total: '{{ job.data.cents }}'}}}
  again: {type: cycle, ancestor: loop}
  close: {type: hook, signal: {topic: close, match: {table: '{{ input.table }}'}}}
transitions: {start: [loop, close], loop: add, add: tell, tell: again}
"""
LOOP = """
subscribes: count
activities:
  start: {type: trigger, job: {maps: {n: 0}}}
  loop: {type: hook}
  step:
    type: worker
    topic: count
    retry: {attempts: 2, delay: 1ms}
    input: {maps: {n: '{{ job.data.n }}'}}
    job: {maps: {n: '{{ job.data.n + 1 }}'}}
  again: {type: cycle, ancestor: loop}
transitions:
  start: loop
  loop: step
  step: [{to: again, when: '{{ job.data.n < 5 }}'}]
"""


def echoing():
    workers = mesh.Workers()

    @workers.on("echo")
    async def echo(data):
        return data

    return workers


async def visit(page, id, status):
    await page.goto(f"{page.home}/jobs/{id}")
    await expect(heading(page)).to_contain_text(f"{id}{status}")


async def told(page, text, tone):
    await expect(page.get_by_role("status").locator(f".{tone}")).to_contain_text(text)


async def test_commands_say_what_has_happened(real_app):
    app = real_app
    graphs = [
        chain("hold", HOLD),
        chain("saga", worker("echo", undo={"topic": "nobody"}), HOLD),
        chain("final", HOLD, **{"finally": {"topic": "nobody"}}),
    ]
    await app.deploy(flow(app, *graphs))
    async with browsing(app, flow(app, *graphs, version="2")) as page:
        dialog = page.get_by_role("dialog")
        async with app.serve(echoing()):
            topics = {"H": "hold", "I": "hold", "S": "saga", "T": "saga", "F": "final", "P": "hold"}
            for id, topic in topics.items():
                await until_waiting(await app.publish(topic, {"key": id}, id=id), "signal")
            await app.job("I").interrupt()

            # The second click comes once the page knows of the first.
            await visit(page, "P", "Running")
            await button(page, "Pause").click()
            await expect(heading(page)).to_contain_text("Paused")
            await told(page, "Job P is paused.", "good")
            await page.mouse.down(click_count=2)
            await page.mouse.up(click_count=2)
            await page.keyboard.press("Enter")

            await visit(page, "S", "Running")
            await confirm(page, "Interrupt")
            await told(page, "Job S is undoing its steps. It will end as interrupted", "wait")
            await expect(button(page, "Pause")).to_have_count(0)
            await confirm(page, "Delete")
            await told(page, "Job S is undoing its steps. It will be deleted after that.", "wait")
            await button(page, "Interrupt").click()
            await button(dialog, "Give up the undos").click()
            await expect(heading(page)).to_have_text("Not found")

            await visit(page, "T", "Running")
            await button(page, "Interrupt").click()
            await app.job("T").interrupt()
            await button(dialog, "Interrupt").click()
            await expect(dialog.get_by_role("alert")).to_contain_text("by now, so nothing was sent")

            await visit(page, "F", "Running")
            await confirm(page, "Interrupt")
            await told(page, "Job F is running its finally.", "wait")
            await expect(button(page, "Pause")).to_have_count(0)
            await button(page, "Interrupt").click()
            await button(dialog, "Give up the finally").click()
            await told(page, "Job F was interrupted.", "good")
            assert "job_resumed" not in [each.type for each in await app.job("P").history()]

        for id, status, verb in [
            ("P", "Paused", "Resume"),
            ("H", "Running", "Pause"),
            ("H", "Running", "Rewind"),
            ("H", "Running", "Interrupt"),
            ("I", "Interrupted", "Retry"),
            ("I", "Interrupted", "Delete"),
        ]:
            await visit(page, id, status)
            await (
                button(page, verb).click() if verb in ("Pause", "Resume") else confirm(page, verb)
            )
            await told(page, f"to {verb.lower()} it is stored for the next router.", "wait")
            await expect(heading(page)).to_contain_text(f"{id}{status}")

        await visit(page, "H", "Running")
        await button(page, "Signal").click()
        await button(dialog, "Send").click()
        await told(page, "Job H has not had the signal yet.", "wait")
        await button(page, "Migrate").click()
        await dialog.get_by_label("Version").select_option("1")
        await button(dialog, "Dry run").click()
        await button(dialog, "Migrate").click()
        await expect(dialog.get_by_label("Result")).to_contain_text("stored for the next router")


async def test_a_signal_reaches_only_its_job_and_nothing_typed_is_lost(real_app):
    app = real_app
    async with browsing(app, flow(app, TAB)) as page, app.serve():
        other, job = [await app.publish("tab", {"table": 1}, id=id) for id in "BA"]
        await until_waiting(job, "signal")
        await visit(page, "A", "Running")
        dialog = page.get_by_role("dialog")
        payload, topic = dialog.get_by_label("Payload"), dialog.get_by_role("combobox")
        asks = dialog.get_by_label("Send it as a request")

        async def send(data, as_request=False):
            if not await dialog.count():
                await button(page, "Signal").click()
            await topic.select_option("add, at add")
            await payload.fill(json.dumps(data))
            await asks.set_checked(as_request)
            await button(dialog, "Send").click()

        await send({"cents": -1})
        await expect(dialog.get_by_role("alert")).to_contain_text("Job A declined the signal")
        await expect(dialog.get_by_role("alert")).to_contain_text("add declined it: the condition")
        await send({"cents": 1})
        await told(page, "Job A took the signal.", "good")
        await send({"cents": 5, "table": 2})
        await told(page, "It waits in the job", "wait")
        await send({"cents": -1}, as_request=True)
        await expect(dialog.get_by_role("alert")).to_contain_text("was refused: add declined it")
        await send({"cents": BIG - 1}, as_request=True)
        await expect(dialog.get_by_label("Answer")).to_contain_text(f'"total": {BIG}')
        await button(dialog, "Close").click()
        assert (await other.state()).data == {"cents": 0}
        assert await app.dead_letters.count() == 1

        await button(page, "Signal").click()
        await topic.select_option("add, at add")
        await payload.fill(typed := '{"half": "done')
        await topic.select_option("close, at close")
        await expect(asks).to_have_count(0)

        async def refuse_the_token():
            await page.evaluate("sessionStorage.setItem('mesh.token:/', 'old')")
            await (token := page.get_by_label("Token", exact=True)).fill(TOKEN)
            await page.keyboard.press("Enter")
            await expect(token).to_have_count(0)
            await page.keyboard.press("Escape")

        async def leave_and_return():
            await page.go_back()
            await expect(dialog).to_have_count(0)
            await page.go_forward()

        for lose in (
            lambda: page.keyboard.press("Escape"),
            button(dialog, "Cancel").click,
            leave_and_return,
            page.reload,
            refuse_the_token,
        ):
            await lose()
            await expect(dialog).to_have_count(0)
            await button(page, "Signal").click()
            await expect(payload).to_have_value(typed)
            await expect(topic).to_have_value("close, at close")
        await button(dialog, "Clear it").click()
        assert json.loads(await payload.input_value()) == {"table": 1}

        # A start keeps its id with its draft.
        async def deliver_and_hang_up(route):
            await route.fetch()
            await route.abort()

        await page.goto(f"{page.home}/jobs")
        await button(page, "Start a job").click()
        await dialog.get_by_label("Start data").fill('{"table": 3}')
        await page.route("**/start/*", deliver_and_hang_up, times=1)
        await button(dialog, "Start").click()
        await expect(dialog.get_by_role("alert")).to_contain_text("may have started")
        await page.reload()
        await button(page, "Start a job").click()
        await button(dialog, "Start").click()
        await told(page, "so no second job was started", "good")


async def test_jobs_are_rewound_to_the_selected_round_migrated_and_retried(real_app):
    app, workers, counted = real_app, mesh.Workers(), []

    @workers.on("count")
    async def count(data):
        counted.append(data["n"])
        if counted == [0, 1, 2]:
            raise mesh.TaskError(503, "not yet")

    renamed = {
        "subscribes": "hold",
        "activities": {"start": {"type": "trigger"}, "new": {"type": "hook"}, "wait": HOLD},
        "transitions": {"start": "new", "new": "wait"},
    }
    item = {
        "type": "worker",
        "topic": "count",
        "each": [7, 8],
        "input": {"maps": {"n": "{{ item }}"}},
    }
    source = flow(app, LOOP, chain("hold", HOLD), chain("many", worker("count"), item))
    async with browsing(app, source) as page, app.serve(workers):
        dialog, job = page.get_by_role("dialog"), await app.publish("count", id="L")
        await job.result(30)
        starts = [each for each in await job.history() if each.type == "started"]
        second_attempt, round_1 = starts[3], starts[1]
        for event, round in ((second_attempt, 2), (round_1, 1)):
            counted.clear()
            # The second link leads to another step of the page that is open.
            await page.goto(f"{page.home}/jobs/L?attempt={event.number}")
            await expect(page.get_by_label("Input", exact=True)).to_contain_text(f'"n": {round}')
            await button(page, "Rewind").click()
            await expect(dialog.locator("option:checked")).to_contain_text(f"step, round {round}")
            await expect(dialog).to_contain_text("Nothing is undone.")
            await button(dialog, "Rewind").click()
            await told(page, "Job L was rewound", "good")
            await expect(dialog).to_have_count(0)
            assert await job.result(30) == {"n": 5}
            assert counted == list(range(round, 5))

        job = await app.publish("many", {"n": 6}, id="E")
        await job.result(30)
        last_item = [each for each in await job.history() if each.type == "started"][-1]
        counted.clear()
        await page.goto(f"{page.home}/jobs/E?attempt={last_item.number}")
        await expect(page.get_by_label("Input", exact=True)).to_contain_text('"n": 8')
        await confirm(page, "Rewind")
        await job.result(30)
        assert sorted(counted) == [7, 8]

        moved, retried = [await app.publish("hold", {"key": id}, id=id) for id in "MR"]
        await asyncio.gather(until_waiting(moved, "signal"), until_waiting(retried, "signal"))
        await retried.interrupt()
        await app.deploy(flow(app, LOOP, renamed, version="2"))

        async def fill_in():
            await dialog.get_by_label("Rename").fill("a0 = wait")
            await dialog.get_by_label("Skip").fill("new")
            await dialog.get_by_label("Data").fill(f'{{"cents": {BIG}}}')

        await visit(page, "M", "Running")
        await button(page, "Migrate").click()
        await button(dialog, "Dry run").click()
        await expect(dialog.get_by_role("alert")).to_contain_text("a0")
        await dialog.get_by_label("Rename").fill("a0")
        await button(dialog, "Dry run").click()
        await expect(dialog.get_by_role("alert")).to_contain_text("pairs such as old=new")
        await fill_in()
        await button(dialog, "Dry run").click()
        await expect(dialog.get_by_label("Dry run")).to_contain_text("1 job can move to version 2")
        await button(dialog, "Migrate").hover()
        await page.mouse.down(click_count=2)
        await page.mouse.up(click_count=2)
        await dialog.get_by_label("Skip").fill("new,")
        await button(dialog, "Dry run").click()
        assert (await moved.state()).version == "1"
        await button(dialog, "Migrate").click()
        await expect(dialog.get_by_label("Result")).to_contain_text("1 job moved to version 2")
        await button(dialog, "Close").click()

        await visit(page, "R", "Interrupted")
        await button(page, "Retry").click()
        await dialog.get_by_label("Version").select_option("2")
        await fill_in()
        await button(dialog, "Retry").click()
        await told(page, "Job R was retried, and is running.", "good")
        for each in (moved, retried):
            state = await each.state()
            assert (state.version, state.data) == ("2", {"cents": BIG})
