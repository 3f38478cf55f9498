"""Forms invent no values, and a start has one id however often it is sent."""

import json

from playwright.async_api import expect

from tests.console.browser import browsing, button, heading, needs_chromium
from tests.console.support import BIG, console_of
from tests.support.flows import chain, flow, until, until_waiting

LONG = "k" * 300 + "-end"
DEFAULTS = {
    "options": {"dry_run": True, "depth": 3},
    "tags": ["a", {"b": 1}],
    "empty": [],
    "nothing": None,
    "off": False,
    "cents": BIG,
    "region": "north",
}
SCHEMA = {
    "type": "object",
    "required": ["amount"],
    "$defs": {"region": {"type": "string", "default": "north", "examples": ["south"]}},
    "properties": {
        "amount": {"type": "integer", "examples": [5], "description": "In cents."},
        "mode": {"enum": ["delete", "keep"]},
        "confirmed": {"type": "boolean"},
        "lines": {"type": "array", "items": {"properties": {"sku": {"type": "string"}}}},
        "inner": {"$ref": "#"},
        "options": {
            "default": {"dry_run": True},
            "properties": {"dry_run": {"type": "boolean"}, "depth": {"default": 3}},
        },
        "region": {"$ref": "#/$defs/region"},
    },
    "allOf": [
        {"properties": {name: {"default": DEFAULTS[name]}}}
        for name in ("tags", "empty", "nothing", "off", "cents")
    ],
}


def named(topic, id):
    graph = chain(topic)
    graph["activities"]["start"]["stats"] = {"id": id}
    return graph


def hook(match, schema=None, **keys):
    wait = {"type": "hook", "signal": {"topic": "decide", "match": match}, **keys}
    return wait | {"job": {"maps": {"got": "{{ output }}"}}, "hook": schema and {"schema": schema}}


async def open_start_form(page, path):
    await page.goto(f"{page.home}/{path}")
    await expect(heading(page)).to_have_text(path.partition("?")[0].capitalize())
    await button(page, "Start a job").click()
    return page.get_by_role("dialog")


async def lose_the_answer(page, pattern, verb):
    async def deliver_and_hang_up(route):
        assert (await route.fetch()).ok
        await route.abort()

    await page.route(pattern, deliver_and_hang_up, times=1)
    await button(page.get_by_role("dialog"), verb).click()
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("not answer")


@needs_chromium
async def test_the_start_form_holds_the_defaults_and_the_flow_that_was_asked_for(real_app):
    app, graphs = real_app, [chain("plain"), chain("purge", input={"schema": SCHEMA})]
    await app.deploy(flow(app, *graphs, chain("old")))
    async with browsing(app, flow(app, *graphs, version="2")) as page:
        for path in ("flows?version=1&flow=old", "jobs?flow=old"):
            dialog = await open_start_form(page, path)
            await expect(dialog).to_contain_text("The active version has no such flow:old")
            await expect(dialog.get_by_role("combobox")).to_have_value("")
            await button(dialog, "Start").click()
            await expect(dialog.get_by_role("combobox")).to_be_focused()

        await dialog.get_by_role("combobox").select_option("purge")
        data = dialog.get_by_label("Start data")
        text = await data.input_value()
        assert json.loads(text) == DEFAULTS
        for line in ("amountrequired integer · In cents.", '"delete" or "keep"', "lines[].sku"):
            await expect(dialog.get_by_label("Fields of the schema")).to_contain_text(line)
        await button(dialog, "Start").click()
        await expect(dialog.get_by_role("alert")).to_contain_text("amount")

        await data.fill(text.replace("{", '{"amount": 7,', 1))
        await dialog.get_by_role("combobox").select_option("plain")
        await dialog.get_by_role("combobox").select_option("purge")
        await button(dialog, "Start").click()
        await expect(heading(page)).to_contain_text("Running")
        [job] = await app.jobs()
        assert (job.topic, (await app.job(job.id).state()).input) == (
            "purge",
            DEFAULTS | {"amount": 7},
        )


@needs_chromium
async def test_a_start_whose_answer_is_lost_makes_one_job(real_app):
    app = real_app
    graphs = [
        chain("plain"),
        chain("typed"),
        chain("edited"),
        named("named", "order-{{ input.n }}"),
        named("varying", "order-{{ uuid() }}-{{ date.now() }}"),
        named("unnamed", "{{ input.id | default(null) }}"),
    ]
    async with browsing(app, flow(app, *graphs)) as page, app.serve():
        for topic, typed, begins in [
            ("plain", "", ""),
            ("typed", "my id", "my id"),
            ("named", "", "order-1"),
            ("varying", "", "order-"),
            ("unnamed", "", ""),
        ]:
            dialog = await open_start_form(page, f"jobs?flow={topic}")
            await dialog.get_by_label("Job id").fill(typed)
            await dialog.get_by_label("Start data").fill('{"n": 1}')
            await lose_the_answer(page, "**/start/*", "Start")
            await button(dialog, "Start").click()
            await expect(heading(page)).to_contain_text("Completed")
            [job] = await app.jobs(flow=topic)
            assert job.id.startswith(begins)
            await expect(heading(page)).to_contain_text(job.id)

        # A new form is a new start, and an id that was taken before it is refused.
        dialog = await open_start_form(page, "jobs?flow=named")
        await dialog.get_by_label("Start data").fill('{"n": 1}')
        await button(dialog, "Start").click()
        await expect(dialog.get_by_role("alert")).to_have_text("Duplicate job: order-1")
        await dialog.get_by_label("Start data").fill('{"n": 2}')
        await button(dialog, "Start").click()
        await expect(heading(page)).to_contain_text("order-2")

        dialog = await open_start_form(page, "jobs?flow=edited")
        await lose_the_answer(page, "**/start/*", "Start")
        await dialog.get_by_label("Start data").fill('{"n": 2}')
        await button(dialog, "Start").click()
        await expect(dialog.get_by_role("alert")).to_contain_text("may not have your changes")
        assert await app.jobs(flow="edited").count() == 1


@needs_chromium
async def test_the_signal_form_holds_whole_keys_and_no_decision(real_app):
    app, match = real_app, {"key": "{{ input.key }}"}
    fields = {"key": {"type": "string"}, "approved": {"type": "boolean"}}
    schema = {"required": ["approved"], "properties": fields}
    source = flow(app, chain("ask", hook(match, schema), hook(match, schema)))
    async with browsing(app, source) as page, app.serve():
        job = await app.publish("ask", {"key": LONG}, id="A")
        await until_waiting(job, "signal")
        await page.goto(f"{page.home}/jobs/A")
        await button(page, "Signal").click()
        dialog = page.get_by_role("dialog")
        assert json.loads(await dialog.get_by_label("Payload").input_value()) == {"key": LONG}
        await expect(dialog).to_contain_text("approvedrequired boolean")
        await dialog.get_by_label("Payload").fill(json.dumps({"key": LONG, "approved": True}))
        await lose_the_answer(page, "**/signal/*", "Send")
        await button(dialog, "Send").click()
        await expect(dialog).to_have_count(0)

        # Had the repeat counted, it would have decided the second wait.
        await app.signal("decide", {"key": LONG, "approved": False})
        assert await job.result() == {"got": {"key": LONG, "approved": False}}


async def test_a_prefilled_signal_wakes_its_job(app):
    order = {"properties": {"id": {"type": "integer"}, "currency": {"default": "EUR"}}}
    typed = {"properties": {"order": order, "code": {"type": "string"}}}
    fields = {"order.id": "{{ input.text }}", "code": "{{ input.number }}"}
    whole = {"properties": {"key": {"properties": {"extra": {"default": 1}}}}}
    cases = {
        "typed": (hook(fields, typed), {"order": {"id": 7, "currency": "EUR"}, "code": str(BIG)}),
        "untyped": (hook(fields), {"order": {"id": "7"}, "code": BIG}),
        "joined": (hook({"key": "{{ input.long }}/{{ input.text }}"}), {"key": f"{LONG}/7"}),
        "object": (hook({"key": "{{ input.object }}"}, whole), {"key": {"long": LONG}}),
    }
    await app.deploy(flow(app, *(chain(topic, wait) for topic, (wait, _) in cases.items())))
    data = {"text": "7", "number": BIG, "long": LONG, "object": {"long": LONG}}
    async with app.serve(), console_of(app) as api:
        for topic, (_, payload) in cases.items():
            job = await app.publish(topic, data, id=topic)
            await until_waiting(job, "signal")
            [wait] = (await api.get(f"/jobs/{topic}/view/signals")).json()
            assert (json.loads(wait["form"]["text"]), wait["unfilled"]) == (payload, [])
            await api.post("/signal/decide", content=wait["form"]["text"])
            assert await job.result() == {"got": payload}


async def test_a_match_that_cannot_be_filled_in_is_named_and_not_guessed(app):
    graph = """
    subscribes: ask
    activities:
      start: {type: trigger, job: {maps: {long: '{{ input.long }}', short: before}}}
      changed:
        type: hook
        signal: {topic: decide, match: {long: '{{ job.data.long }}', short: '{{ job.data.short }}'}}
      computed: {type: hook}
      change: {type: hook, job: {maps: {long: '{{ input.long }}!', short: after}}}
    transitions:
      start: [{to: changed}, {to: computed}, {to: change}]
    hooks:
      transfer:
        - to: computed
          conditions: {match: [{expected: REF, actual: '{{ output.reference | upper }}'}]}
    """
    await app.deploy(flow(app, graph))
    async with app.serve(), console_of(app) as api:
        job = await app.publish("ask", {"long": LONG}, id="A")

        async def has_changed():
            return (await job.state()).data["short"] == "after"

        await until(has_changed)
        changed, computed = (await api.get("/jobs/A/view/signals")).json()
        assert json.loads(changed["form"]["text"]) == {"short": "before"}
        assert changed["unfilled"] == [{"field": "long", "value": LONG[:200], "is_cut": True}]
        assert json.loads(computed["form"]["text"]) == {}
        assert [(each["value"], each["is_cut"]) for each in computed["unfilled"]] == [
            ("REF", False)
        ]
