import asyncio
import http.client
import re
import signal
from collections import Counter
from contextlib import closing

from tests.cli.support import wait_for
from tests.support.flows import chain, flow, until, worker
from tests.support.servers import Server

SERVE = ("serve", "--workers", "workers.py")
GATED = """
def step(data, task):
    with open("calls", "a") as calls:
        calls.write(f"{task.topic} {task.guid}\\n")
    while not Path(f"{task.topic}.open").exists():
        time.sleep(0.01)
    return data
workers.on("a")(step)
workers.on("b")(step)
"""


def probe(command, path):
    port = int(re.search(r"health at http://127\.0\.0\.1:(\d+)", command.err)[1])
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


async def busy(project, app, *options):
    """A process whose handler is running, and its job."""
    await app.deploy(flow(app, chain("t", worker("a"))))
    project.write_workers(GATED)
    serving = project.start(*SERVE, *options).says("is ready")
    job = await app.publish("t")
    await until(lambda: project.lines("calls"))
    return serving, job


async def test_a_signal_lets_handlers_finish(project, app):
    serving, job = await busy(project, app, "--health", "0")
    wait_for(lambda: probe(serving, "/readyz") == 200)
    assert probe(serving, "/") == 404
    serving.process.send_signal(signal.SIGINT)
    serving.says("waiting up to 30 s for 1 task")
    wait_for(lambda: probe(serving, "/readyz") == 503)
    assert probe(serving, "/livez") == 200
    project.write("a.open", "")
    assert serving.exits().out == ""
    async with app.serve():
        assert await job.result(timeout=60) == {"a": {}}
    assert len(project.lines("calls")) == 1


async def test_a_second_signal_stops_at_once(project, app):
    serving, _ = await busy(project, app, "--drain-timeout", 1000)
    serving.process.terminate()
    serving.says("A second signal").stop(status=143)


async def test_a_stuck_thread_does_not_outlive_the_drain(project, app):
    serving, _ = await busy(project, app, "--drain-timeout", 0.1)
    serving.stop()
    assert "Traceback" not in serving.err


def test_readiness_follows_the_server(project, tmp_path):
    with Server(tmp_path / "own") as server:
        serving = project.start("serve", "--url", server.url, "--health", 0).says("is ready")
        server.kill()
        wait_for(lambda: probe(serving, "/readyz") == 503)
        assert probe(serving, "/livez") == 200
        server.start()
        wait_for(lambda: probe(serving, "/readyz") == 200)


async def test_killing_the_workers_and_the_router_in_mid_job_loses_nothing(project, app):
    await app.deploy(flow(app, chain("t", worker("a"), worker("b"))))
    project.write_workers(GATED)
    router, workers = project.start("serve"), project.start(*SERVE, "--no-router")
    job = await app.publish("t", {"n": 1})
    await until(lambda: project.lines("calls"), 90)
    workers.kill()
    project.write("a.open", "")
    project.start(*SERVE, "--no-router")
    await until(lambda: len(project.lines("calls")) == 3, 90)
    router.kill()
    project.write("b.open", "")
    project.start("serve")
    assert await job.result(timeout=90) == {"a": {"n": 1}, "b": {"n": 1}}
    first, again, last = project.lines("calls")
    assert first == again != last


async def test_a_rolling_restart_under_load_runs_every_handler_once(project, app):
    await app.deploy(flow(app, chain("t", worker("a"), worker("b"))))
    project.write_workers(GATED.replace("    return data", "    time.sleep(0.1)\n    return data"))
    for gate in ("a.open", "b.open"):
        project.write(gate, "")
    fleet = [project.start(*SERVE) for _ in range(2)]
    for each in fleet:
        each.says("is ready")

    def roll():
        for old in fleet:
            calls = len(project.lines("calls"))
            wait_for(lambda: len(project.lines("calls")) > calls + 10)  # noqa: B023
            old.stop()
            project.start(*SERVE).says("is ready")

    rolling, jobs = asyncio.create_task(asyncio.to_thread(roll)), []
    while not rolling.done() and len(jobs) < 5000:
        jobs.append(await app.publish("t", {"n": len(jobs)}))
        await asyncio.sleep(0.015)
    await rolling
    for n, job in enumerate(jobs):
        assert await job.result(timeout=90) == {"a": {"n": n}, "b": {"n": n}}
    assert Counter(Counter(project.lines("calls")).values()) == {1: 2 * len(jobs)}
