"""Process signals, in handlers and in the children that they fork."""

import signal
import sys

import pytest

import mesh
from tests.support.flows import chain, flow, until, worker

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")

FORKING = """
import multiprocessing, signal
fork = multiprocessing.get_context("fork")

def inherited():
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    are_standard = handlers == [signal.default_int_handler, signal.SIG_DFL]
    return [are_standard, signal.set_wakeup_fd(-1), *signal.pthread_sigmask(signal.SIG_BLOCK, [])]

def ended_at_once():
    child = fork.Process(target=time.sleep, args=[60], daemon=True)
    child.start()
    child.terminate()
    child.join(20)
    child.kill()
    return child.exitcode

@workers.on("plain")
def plain():
    # The second task goes to a worker that one of the pool's own threads has forked.
    with fork.Pool(1, maxtasksperchild=1) as pool:
        found = pool.apply(inherited)
        assert pool.apply(inherited) == found
        pool.apply_async(time.sleep, [600])
    return {"inherited": found, "ended": sorted({ended_at_once() for _ in range(5)})}

@workers.on("in_loop")
async def in_loop():
    return plain()
"""

HOST = """
import asyncio, os, signal, sys
import mesh
from workers import workers

async def main():
    stop = asyncio.Event()
    if "own" in sys.argv:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    if "exit" in sys.argv:
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(7))
    async with mesh.connect(os.environ["MESH_APP"]) as app, app.serve(workers):
        print("is ready", file=sys.stderr, flush=True)
        await stop.wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
asyncio.new_event_loop().run_until_complete(main()) if "bare" in sys.argv else asyncio.run(main())
"""

GRAPH = chain("go", worker("plain"), worker("in_loop"))
CHILDREN = {"inherited": [True, -1], "ended": [-signal.SIGTERM]}


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (("-m", "mesh", "serve", "--workers", "workers.py"), 0),
        (("-m", "mesh", "dev", "flow.json", "--workers", "workers.py"), 0),
        (("host.py",), 143),
        (("host.py", "own"), 0),
    ],
    ids=["serve", "dev", "app.serve", "host's handler"],
)
async def test_a_forked_child_has_its_own_signals(project, name, nats_url, arguments, status):
    project.write_flow(GRAPH)
    project.write_workers(FORKING)
    project.write("host.py", HOST)
    async with mesh.connect(name, nats_url) as app:
        await app.deploy(flow(app, GRAPH))
        serving = project.start(*arguments, program=[sys.executable]).says("is ready")
        assert await app.request("go", timeout=60) == {"plain": CHILDREN, "in_loop": CHILDREN}
        assert await app.call("plain") == CHILDREN
    serving.stop(status=status)


def test_a_forked_child_has_its_own_signals_in_a_run(project):
    project.write_flow(GRAPH)
    project.write_workers(FORKING)
    done = project.mesh("run", "flow.json", "--workers", "workers.py")
    assert done.json == {"plain": CHILDREN, "in_loop": CHILDREN}


BLOCKING = """
@workers.on("work")
async def work():
    while True:
        Path("began").touch()
        time.sleep(0.01)
"""


@pytest.mark.parametrize(
    ("option", "number", "status"),
    [("", signal.SIGINT, -signal.SIGINT), ("exit", signal.SIGTERM, 7)],
)
async def test_a_signal_that_lands_in_a_handler_is_not_its_error(
    project, name, nats_url, option, number, status
):
    project.write_workers(BLOCKING)
    project.write("host.py", HOST)
    async with mesh.connect(name, nats_url) as app:
        await app.deploy(flow(app, chain("go", worker("work"))))
        serving = project.start("host.py", "bare", option, program=[sys.executable]).says(
            "is ready"
        )
        job = await app.publish("go")
        await until((project.folder / "began").exists)
        serving.stop(number, status)
        assert (await job.state()).status == "running"
