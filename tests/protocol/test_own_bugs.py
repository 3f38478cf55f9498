"""A bug in mesh itself fails one job or delays it. It loses no message, and stops no router."""

import asyncio

import pytest

import mesh
from mesh.core.format.messages import Abort, Wake
from mesh.core.job import machine, results
from mesh.router import committer, intake, signal_order, writes
from mesh.router.in_flight import InFlight
from mesh.router.inputs import OutboxOnly, Queued
from mesh.router.unusable import set_aside
from mesh.transport import parts, writer
from tests.protocol.stage import staged


@pytest.fixture
def plant(monkeypatch, caplog):
    """Has a function raise whenever `when` says so of its arguments, up to so many times."""

    def plant(owner, name, when=lambda *arguments: True, times=1):
        original, left = getattr(owner, name), [None] * times

        def buggy(*arguments, **options):
            if left and when(*arguments):
                left.pop()
                raise ZeroDivisionError("a planted bug")
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, buggy)
        return left

    yield plant
    logged = [record for record in caplog.get_records("call") if record.exc_info]
    assert logged and all("a planted bug" in str(record.exc_info[1]) for record in logged)
    caplog.get_records("call").clear()


@pytest.mark.parametrize("path", ["queued", "shortcut", "early"])
@staged
async def test_a_reply_that_cannot_be_applied_is_kept_and_fails_its_job(stage, plant, path):
    left = plant(results, "on_reply", lambda job, reply: reply.metadata.activity == "second", 9)
    for role in ("router", "worker") if path == "queued" else ("both",):
        stage.serve(role)
    config = {"durability": "async" if path == "early" else "sync"}
    job = await stage.app.publish("sequence", {"token": "a", "expire": 600}, config=config)
    with pytest.raises(mesh.JobFailed, match="could not go on with this job: ZeroDivisionError"):
        await job.result(60)
    await stage.quiet()
    ((reason, body),) = stage.evidence.dead
    assert "a planted bug" in reason and b'"second"' in body
    left.clear()
    await job.retry()
    assert (await job.result(60))["length"] == 0


@staged
async def test_a_start_that_cannot_even_fail_its_job_is_only_a_dead_letter(stage, plant):
    plant(machine, "advance", lambda job: job.head.id == "A", 9)
    stage.serve("both")
    await stage.start("single", "A")
    await (await stage.start("single", "B")).result(60)
    await stage.quiet()
    assert len(stage.evidence.dead) == 1
    assert not stage.stored(".A.")


@staged
async def test_a_reply_that_cannot_even_fail_its_job_waits_for_a_mended_router(stage, plant):
    stage.serve("router")
    job = await stage.start("single")
    await stage.quiet_router()
    left = plant(machine, "advance", times=1000)
    stage.serve("worker")
    await asyncio.sleep(60)
    assert (await job.state()).status == "running"
    left.clear()
    assert (await job.result(60))["attempt"] == 1
    assert stage.runs() == ["work"]


@staged
async def test_an_effect_that_cannot_be_sent_is_tried_again_with_its_message(stage, plant):
    plant(writes, "notice")
    stage.serve("router"), stage.serve("worker")
    job = await stage.start("deadline", seconds=0, patience=60)
    await job.result(60)
    await stage.quiet()
    assert (stage.runs(), stage.evidence.dead) == (["book"], [])


@staged
async def test_a_message_that_cannot_be_routed_is_tried_again(stage, plant):
    plant(intake, "make_start")
    stage.serve("both")
    stage.server.append(f"{stage.layout.root}.start.single", b"{}", None, None)
    await stage.quiet()
    assert (stage.runs(), stage.evidence.dead) == (["work"], [])


def of_a_mailbox(turn, *others):
    return turn.key.startswith("mailbox=")


@pytest.mark.parametrize("pause", [None, 1], ids=["at once", "one by one"])
@pytest.mark.parametrize(
    "bug",
    [(signal_order, "read_signal"), (committer, "finish_turn", of_a_mailbox)],
    ids=["in routing", "in recording"],
)
@staged
async def test_a_signal_that_is_handed_back_is_not_overtaken(stage, plant, bug, pause):
    plant(*bug)
    if pause:
        stage.serve("both")
    for token in "abcdef":
        await stage.signal(token)
        await stage.start("single")
        await asyncio.sleep(pause or 0)
    if not pause:
        stage.serve("both")
    await stage.quiet()
    job = await stage.listen(rounds=6)
    await job.result(60)
    assert stage.heard(job) == list("abcdef")


@staged
async def test_a_state_that_is_too_large_to_store_fails_its_job(stage, monkeypatch, inline_values):
    monkeypatch.setattr(writer, "MAX_PARTS", 2)
    stage.serve("both")
    job = await stage.start("single", padding="x" * (parts.PART_BYTES + 1))
    with pytest.raises(mesh.JobFailed, match="its state cannot be stored"):
        await job.result(60)
    assert len(stage.evidence.dead) == 1


async def test_setting_a_whole_group_aside_keeps_its_abort_and_makes_no_letter_of_a_borrowed_one():
    borrowed = InFlight(1, None, 0)
    kept = [OutboxOnly(borrowed), Queued(borrowed, Abort("A", "abort", reason="a bug"))]
    group = [*kept, Queued(borrowed, Wake("A", "wake"))]
    await set_aside(None, group, range(3), "too large")
    assert group[:2] == kept and isinstance(group[2], OutboxOnly)
