import asyncio
import re

import orjson
import pytest

import mesh
from mesh.core.format.codec import FORMAT
from mesh.store.dead_letters import store_dead_letter
from tests.protocol.stage import staged
from tests.support.flows import chain, flow, until, until_waiting, worker

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
HOOK = {"type": "hook", "signal": {"topic": "poke", "match": {"key": "k"}}}
METADATA = {"guid": "g", "aid": "a0", "jid": "nobody", "gid": "g", "dad": ",0,0"}


def nested(depth):
    return b'{"key":"k","a":' + b"[" * depth + b"]" * depth + b"}"


def internal(format=FORMAT, **fields):
    return orjson.dumps({"format": format, "message": fields})


def reply(data):
    return b'{"metadata":%s,"data":%s}' % (orjson.dumps(METADATA), data)


def unusable(layout):
    """Subject, body, headers, and a part of the reason."""
    huge, journal = b'{"key":"k","n":%d}' % 2**64, layout.journal_stream(0)
    for subject in ("start.go", "signal.poke", "reply", "step", "slot.A", "task.normal.echo"):
        for body in (b"", b"{", b"\xff", b"[1]", nested(5000)):
            yield subject, body, {}, ""
        for named in ("nonsense", f"{layout.meta} 1", f"{journal} 1,x"):
            yield subject, b"", {"Mesh-Parts": named}, "Mesh-Parts"
        for sequence in (0, 10**9, 10**19 - 1):
            yield subject, b"", {"Mesh-Parts": f"{journal} {sequence}"}, "arts"
    for subject in ("start.go", "signal.poke"):
        yield subject, huge, {}, "past 64 bits"
        yield subject, nested(200), {}, "nests deeper"
    yield "start.og", b"{}", {}, "subscribes to 'og'"
    yield "start.a%b", b"{}", {}, "topic"
    yield "start.go", b'{"n":"one"}', {}, "does not fit its schema"
    yield "start.go", b"{}", {"Mesh-Job-Id": "x" * 5000}, "a job id has"
    yield "signal.pock", b"{}", {}, "no hook waits"
    yield "signal.poke", b"{}", {}, "can match no hook"
    yield "signal.poke", b'{"key":"k","$expire":"soon"}', {}, "$expire"
    yield "signal.poke", b'{"key":"k"}', {"Mesh-Status": "fine"}, "Mesh-Status"
    yield "signal.poke", b'{"key":"k"}', {"Mesh-Code": "-1"}, "Mesh-Code"
    yield "reply", b"{}", {}, "not a StreamData"
    yield "reply", b'{"metadata":{"guid":"g","aid":"a"},"data":{}}', {}, "lacks the jid"
    yield "reply", reply(huge), {}, "past 64 bits"
    yield "reply", reply(nested(200)), {}, "nests deeper"
    notice = {"metadata": METADATA | {"state": "started"}, "data": {"delivery": True}}
    yield "reply", orjson.dumps(notice), {}, "only whole numbers"
    for name in ("try", "after"):
        body = orjson.dumps({"metadata": METADATA | {name: "9" * 25}, "data": {}})
        yield "reply", body, {}, f"metadata.{name}"
    yield "task.normal.echo", b'{"data":{}}', {}, "not a StreamData"
    yield "step", b"{}", {}, "mesh's own"
    yield "step", internal(type="dance"), {}, "Invalid value 'dance'"
    for key in ("a.*", "mailbox=1", "kettle=1"):
        yield "step", internal(type="grant", to=key, generation_id="g"), {}, "names no machine"
    for type in ("response", "start", "abort", "purge"):
        yield "step", internal(type=type), {}, "missing required field"
    yield "step", internal(type="purge", machines=[["*", 1, 1]]), {}, "names no machine"
    yield "step", internal(type="response", metadata={"after": "x"}), {}, "metadata.after"
    yield "step", internal(type="pause", to="a", id="1", paused=True), {}, "unknown field"
    for old in ({}, {"type": "response", "to": "a"}, {"type": "rewind", "to": 1}):
        yield "step", orjson.dumps({"format": 1, **old}), {}, "not valid in format 1"


@pytest.fixture
async def served(app):
    workers = mesh.Workers()

    @workers.on("echo")
    async def echo(data):
        return data

    await app.deploy(flow(app, chain("go", worker("echo"), HOOK, input={"schema": SCHEMA})))
    async with app.serve(workers):
        yield app


async def test_unusable_messages_are_kept_with_their_reasons_and_block_nothing(served):
    app, transport, layout = served, served.backend.transport, served.backend.layout
    cases = list(unusable(layout))
    for subject, body, headers, _ in cases:
        await transport.append(f"{layout.root}.{subject}", body, headers)
    job = await app.publish("go", {"n": 1}, id="A")
    await app.signal("poke", {"key": "k"})
    assert await job.result(30) == {"echo": {"n": 1}}

    async def is_drained():
        tasks = await transport.stream_info(layout.tasks)
        return not tasks.messages and not await transport.first(layout.queue, f"{layout.root}.>")

    await until(is_drained)
    letters = await app.dead_letters.list(limit=1000)
    assert len(letters) == len(cases) == await app.dead_letters.count()
    assert all(letter.reason for letter in letters)
    for subject, body, _, reason in cases:
        assert any(
            (letter.subject, letter.body) == (f"{layout.root}.{subject}", body)
            and reason in letter.reason
            for letter in letters
        ), (subject, body[:80], reason)


@pytest.mark.parametrize("size", [10, 600_000])
async def test_a_letter_is_resent_once_its_cause_is_mended(served, size):
    app, transport, layout = served, served.backend.transport, served.backend.layout
    body = orjson.dumps({"text": "x" * size})
    for id in ("resent", "dropped"):
        await transport.append(f"{layout.root}.start.new", body, {"Mesh-Job-Id": id})

    async def both():
        letters = await app.dead_letters.list()
        return len(letters) == 2 and {each.headers["Mesh-Job-Id"]: each.id for each in letters}

    ids = await until(both)
    assert (await app.dead_letters.get(ids["resent"])).body == body
    await app.deploy(flow(app, chain("new", worker("echo"), HOOK), version="2"))
    await app.dead_letters.resend(ids["resent"])
    await app.dead_letters.drop(ids["dropped"])
    await until(lambda: transport.last(layout.journal("resent")[0], record_of(layout, "resent")))
    state = await until_waiting(app.job("resent"), "signal poke")
    assert state.data == {"echo": orjson.loads(body)}
    assert (await transport.stream_info(layout.dead)).messages == 0
    with pytest.raises(mesh.MeshError, match="no dead letter"):
        await app.dead_letters.get(ids["dropped"])


def record_of(layout, key):
    return f"{layout.journal(key)[1]}.log.record"


@staged
async def test_an_unusable_reply_fails_the_step_that_it_was_meant_for(stage):
    stage.serve("router")
    job = await stage.start("sequence")
    (task,) = await stage.until(lambda: stage.logged(r"\.task\."))
    answer = {"metadata": orjson.loads(task.data)["metadata"], "data": [1]}
    stage.server.append(stage.layout.reply, orjson.dumps(answer), None, None)
    with pytest.raises(mesh.JobFailed, match="not a StreamData") as failure:
        await job.result(60)
    assert failure.value.code == 422
    assert len(stage.evidence.dead) == 1


@pytest.mark.parametrize("depth", [1, 500])
@staged
async def test_a_message_that_its_machine_cannot_apply_is_set_aside(stage, depth, caplog):
    stage.serve("router")
    signal = {"topic": "poke", "status": "success", "code": 200, "data": "DATA"}
    data = b'{"$expire":"soon","deep":%s}' % nested(depth)
    body = internal(type="deliver", to="mailbox=1", signal=signal, mailboxes=[]).replace(
        b'"DATA"', data
    )
    stage.server.append(stage.layout.step, body, None, None)
    await stage.quiet()
    ((reason, letter),) = stage.evidence.dead
    assert letter == body and reason.startswith("InvalidData: the signal's $expire")
    assert "could not be applied" in caplog.text
    caplog.clear()


@staged
async def test_a_message_of_a_newer_format_waits_untouched(stage):
    stage.serve("both")
    sequence = stage.server.append(stage.layout.step, internal(format=99, type="new"), None, None)
    await (await stage.start("sequence")).result(60)
    await asyncio.sleep(120)
    assert [each.sequence for each in stage.server.waiting()] == [sequence]
    assert not stage.evidence.dead


@staged
async def test_a_journal_of_a_newer_format_waits_untouched(stage):
    first = stage.serve("router")
    job = await stage.start("single")
    await stage.quiet_router()
    first.crash()
    (stored,) = stage.logged(r"\.record")
    newer = {**orjson.loads(stored.data), "format": 99, "previous": stored.sequence, "events": []}
    upgrade = stage.server.append(stored.subject, orjson.dumps(newer), None, None)
    stage.serve("both")
    await (await stage.start("sequence")).result(60)
    await asyncio.sleep(120)
    with pytest.raises(mesh.MeshError, match="upgrade mesh"):
        await job.state()
    assert len(stage.records(job)) == 2
    assert not stage.logged(r"\.dead\.")
    # Once the record can be read, the reply that waited is applied.
    readable = orjson.dumps(newer | {"format": FORMAT})
    stage.server.stream_for(stored.subject).messages[upgrade].data = readable
    stage.logged(re.escape(stored.subject))[-1].data = readable
    assert (await job.result(60))["attempt"] == 1


@staged
async def test_a_report_for_no_job_is_left_to_the_router_that_holds_it(stage):
    release = stage.withhold("pending", on="reply")
    report = {"metadata": METADATA, "status": "pending", "code": 202, "data": {}}
    first = stage.server.append(stage.layout.reply, orjson.dumps(report), None, None)
    result = {"metadata": METADATA | {"after": first}, "data": {}}
    stage.server.append(stage.layout.reply, orjson.dumps(result), None, None)
    stage.serve("router")
    await stage.until(lambda: len(stage.server.waiting()) == 1)
    assert len(stage.evidence.dead) == 1
    release()
    await stage.quiet()
    assert len(stage.evidence.dead) == 2


async def test_an_unusable_message_that_reserves_an_id_is_no_job_and_frees_the_id(app):
    await app.deploy(flow(app, chain("go")))
    await app.backend.transport.append(app.backend.layout.reserve("go", "A"), b"{")
    with pytest.raises(mesh.UnknownJob):
        await app.job("A").state()
    async with app.serve():
        assert await app.request("go", id="A", timeout=30) == {}


async def test_an_after_start_whose_id_is_taken_is_a_dead_letter(app):
    follower = chain("follow", HOOK, after={"topic": "done"})
    follower["activities"]["start"]["stats"] = {"id": "only"}
    await app.deploy(flow(app, chain("go", publishes="done"), follower))
    async with app.serve():
        for _ in range(2):
            await app.request("go", timeout=30)
        (letter,) = await until(app.dead_letters.list)
    assert (letter.subject, letter.reason) == (
        f"mesh.{app.name}.start.follow",
        "Duplicate job: only",
    )


async def test_an_app_that_does_not_exist_has_no_letters(app):
    assert (await app.dead_letters.count(), await app.dead_letters.list()) == (0, [])


@staged
async def test_a_letter_is_not_resent_to_a_subject_outside_its_app(stage):
    await store_dead_letter(stage.app.backend, "odd", "mesh.other.step", b"{}", {}, "a test")
    (letter,) = await stage.app.dead_letters.list()
    with pytest.raises(mesh.InvalidOption, match="did not come from a subject of sim"):
        await stage.app.dead_letters.resend(letter.id)
