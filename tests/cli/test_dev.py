import json
import signal

from tests.support.flows import chain, until, worker


async def test_dev_reloads_and_outlasts_broken_edits(project, app):
    def write_graph(n):
        graph = chain("t", worker("a"), {"type": "hook", "job": {"maps": {"flow": n}}})
        project.write("parts/graph.json", json.dumps(graph))

    async def result():
        app.backend.catalog.mark_stale()
        data = await app.request("t", timeout=60)
        return data["flow"], data["a"]["code"]

    write_graph(1)
    project.write_flow({"$ref": "parts/graph.json"})
    project.write("helper.py", "VALUE = 1")
    project.write_workers('import helper\nworkers.on("a")(lambda: {"code": helper.VALUE})')
    dev = project.start("dev", "flow.json", "--workers", "workers.py").says("is ready")
    assert await result() == (1, 1)

    write_graph(2)
    dev.says("Reloaded the flow: new jobs use version 1+")
    project.write("helper.py", "VALUE = 2")
    dev.says("Reloaded the workers")
    assert await result() == (2, 2)

    project.write("parts/graph.json", '{"subscribes": ')
    dev.says("The last good flow stays active")
    project.write("helper.py", "VALUE = 1 / 0")
    dev.says("helper.py:1:9: error: ZeroDivisionError").says("The last good workers keep running")
    assert await result() == (2, 2)

    write_graph(3)
    project.write("helper.py", "VALUE = 3")
    dev.says("Reloaded the flow", times=2).says("Reloaded the workers", times=2)
    assert await result() == (3, 3)
    dev.stop(signal.SIGINT)
    assert "Traceback" not in dev.err
    assert (await app.status()).processes == []


async def test_the_workers_stop_when_dev_is_killed(project, app):
    project.write_flow(chain("t"))
    project.start("dev", "flow.json").says("is ready").kill()

    async def nothing_runs():
        return not (await app.status()).processes

    await until(nothing_runs)
