"""Finding, reading and changing jobs. They are served from the test's own process."""

import asyncio

import pytest

import mesh
from tests.cli.support import screen
from tests.support.flows import chain, flow, until, until_waiting, worker

WAIT = {"type": "hook", "signal": {"topic": "go", "match": {"id": "{{ job.metadata.jid }}"}}}


@pytest.fixture
async def calls(app):
    """Of the topics `echo` and `check`. The second fails the first time for each job."""
    workers, seen = mesh.Workers(), []

    @workers.on("echo")
    @workers.on("check")
    async def handle(data, task):
        seen.append((task.job_id, task.topic))
        if task.topic == "check" and seen.count(seen[-1]) == 1:
            raise mesh.TaskError(503, "[red]no\x1b[2J")
        return data

    async with app.serve(workers):
        yield seen


@pytest.fixture
def run(project):
    async def json_of(*arguments, status=0):
        return (await asyncio.to_thread(project.mesh, *arguments, status=status)).json

    return json_of


async def lines_of(project, *arguments, **options):
    return screen((await asyncio.to_thread(project.on_terminal, *arguments, **options))[1])


async def ended(app, topic, job_id, data=None, **options):
    job = await app.publish(topic, data, id=job_id, **options)

    async def has_ended():
        return (await job.state()).finished

    await until(has_ended)
    return job


async def test_jobs_filters_pages_counts_and_adds_up(project, app, calls, run):
    graph = chain("t", worker("echo"), config={"attributes": {"n": "echo.n"}})
    measures = [{"measure": "sum", "target": "{start.output.data.n}"}]
    graph["activities"]["start"]["stats"] = {"key": "k", "measures": measures}
    await app.deploy(flow(app, graph, chain("u", worker("check")), version="1.10"))
    for n in (1, 2, 3):
        await ended(app, "t", f"t{n}", {"n": n})
    await ended(app, "u", "u1")

    first = await run("jobs", "--flow", "t", "--version", "1.10", "--since", "1h", "--limit", 2)
    last = await run("jobs", "--id-prefix", "t", "--after", first["next"])
    assert [job["id"] for job in first["jobs"] + last["jobs"]] == ["t3", "t2", "t1"]
    assert last["next"] is None
    assert await run("jobs", "--attribute", "n=2", "--rebuild", "--count") == {"count": 1}
    assert (await run("jobs", "--stats", "--key", "k"))["measures"] == {"sum": {"n": 6}}
    lines = await lines_of(project, "jobs", "--status", "failed")
    assert lines[1].split()[:4] == ["u1", "failed", "u", "1.10"]
    assert "[red]no\\u001b[2J" in "".join(lines)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("delete --yes", "give a job's id or filters"),
        ("pause A-1 --version 1", "not both"),
        ("delete --id-prefix= --yes", "--id-prefix is empty"),
        ("jobs --attribute n", "NAME=VALUE"),
        ('configure A-1 --config {"offload_history":false}', "only when a job starts"),
    ],
)
def test_wrong_calls(project, call, message):
    assert message in project.refuses(*call.split(), status=2)


async def test_one_job_is_retried_on_another_version_rewound_and_deleted(app, calls, run):
    await app.deploy(flow(app, chain("t", worker("echo"), worker("check"), WAIT)))
    job = await ended(app, "t", "j")
    await app.deploy(flow(app, chain("t", worker("echo"), worker("check"), WAIT), version="2"))
    assert (await run("retry", "j", "--version", "2"))["status"] == "running"
    await app.signal("go", {"id": "j"})
    await job.result(timeout=30)

    await run("rewind", "j", "--to", "a1", "--no-signals")
    await until_waiting(job, "signal go")
    await run("configure", "j", "--config", '{"history_window": 77}')
    shown = await run("show", "j")
    assert (shown["version"], shown["generation"]) == ("2", 2)
    assert shown["config"] == {"history_window": 77}
    assert [each["state"] for each in shown["activities"]] == ["succeeded"] * 3 + ["waiting"]
    (event,) = await run("history", "j", "--after", 2, "--limit", 1)
    assert (event["number"], event["type"], event["activity"]) == (3, "started", "a0")
    await run("rewind", "j", "--to", 3)
    await until(lambda: calls.count(("j", "echo")) == 2)
    assert (await run("delete", "j"))["status"] == "deleted"


async def test_a_search_is_changed_after_a_confirmation_and_past_refusals(project, app, calls, run):
    await app.deploy(flow(app, chain("t", worker("check"))))
    jobs = [await ended(app, "t", f"j{n}") for n in range(40)]
    search = ("retry", "--flow", "t", "--from-version", "1")
    refusal = await asyncio.to_thread(project.refuses, *search, status=2)
    assert "retry 40 jobs" in refusal
    assert "--yes" in refusal
    assert "Nothing was changed" in (await lines_of(project, *search, typed="\n", status=1))[-1]
    assert len(calls) == 40

    await jobs[20].retry()
    await jobs[20].result(timeout=30)
    result = await run(*search, "--yes", status=1)
    assert result["refused"] == [{"id": "j20", "reason": "cannot retry job j20: it has completed"}]
    assert (result["matched"], len(set(result["changed"]))) == (40, 39)
    for job in jobs:
        await job.result(timeout=30)
    lines = await lines_of(project, "delete", "--id-prefix", "j1", typed="y\n")
    assert lines[-1].endswith("Deleted 11 of 11 jobs.")
    assert await app.jobs().count() == 29


async def test_without_a_router_the_command_is_stored(app, run):
    await app.deploy(flow(app, chain("t", WAIT)))
    job = await app.publish("t", id="j")
    assert (await run("pause", "--status", "running", "--yes"))["stored"] == ["j"]
    async with app.serve():
        await until_waiting(job, "to be resumed")


async def test_trace_nests_children_and_keeps_to_its_limit(project, app, calls, run):
    retried = worker("check", retry={"attempts": 2, "delay": "20ms"})
    parent = chain("t", {"type": "await", "topic": "child"}, worker("echo", each=[*range(30)]))
    long = chain("long", *[{"type": "hook"}] * 50)
    await app.deploy(
        flow(app, parent, chain("child", retried, {"type": "hook", "sleep": 0.02}), long)
    )
    await ended(app, "t", "j")
    spans = (await run("trace", "j"))["spans"]
    assert [(each["depth"], each["kind"], each["name"], each["state"]) for each in spans[:8]] == [
        (0, "step", "start", "succeeded"),
        (0, "step", "a0", "succeeded"),
        (1, "step", "start", "succeeded"),
        (1, "step", "a0", "failed"),
        (1, "delay", "retry delay", "retrying"),
        (1, "step", "a0", "succeeded"),
        (1, "wait", "a1", "succeeded"),
        (0, "step", "a1", "succeeded"),
    ]
    assert [each["kind"] for each in spans[8:]] == ["item"] * 10 + ["omitted"]
    lines = await lines_of(project, "trace", "j")
    assert lines[5].endswith("503 [red]no\\u001b[2J")
    assert lines[-1] == "  … 20 more attempts"
    assert max(map(len, lines)) <= 80
    assert (await lines_of(project, "history", "j"))[-1].split()[2:] == ["job", "completed"]
    await ended(app, "long", "long")
    names = [each["name"] for each in (await run("trace", "long", "--limit", 10))["spans"]]
    assert names == ["start", "a0", "42 rows", *(f"a{n}" for n in range(43, 50))]
