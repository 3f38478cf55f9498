"""Real processes that stall, freeze or die, and their watchdogs."""

import asyncio
import os
import re
import shutil
import signal
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import mesh
from mesh.transport.port import ACK_WAIT_SECONDS, KEEP_ALIVE_SECONDS
from mesh.worker.watchdog.table import HELD, RUNNING, TableReader, TaskTable
from tests.cli.support import ROOT
from tests.server.keys import make_certificates
from tests.support.flows import chain, flow, until, worker
from tests.support.servers import Cluster, Server
from tests.workers.support import workers_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these read /proc")

HANDLERS = """
import ctypes

def hold_the_gil(name):
    command = f"echo {name} >> began; while [ ! -e release ]; do sleep 0.05; done"
    ctypes.PyDLL(None).system(command.encode())

@workers.on("plain")
def plain(data):
    if data["name"] != "first":
        hold_the_gil(data["name"])

@workers.on("async")
async def blocking(data):
    plain(data)

@workers.on("long")
async def long(data):
    if data.get("fork") and not os.fork():
        hold_the_gil("child")
        os._exit(0)
    os.system(f"echo {data['name']} >> began")
    await asyncio.sleep(600)
"""
PROGRAM = """
import asyncio, os, mesh
from workers import workers

async def main():
    async with mesh.connect(os.environ["MESH_APP"]) as app, app.serve(workers, router=False):
        await asyncio.Future()

asyncio.run(main())
"""
NAMES = ["first", "a", "b", "c", "d"]


def each_name(topic):
    step = {"type": "worker", "topic": topic, "each": NAMES}
    return chain(topic, step | {"input": {"maps": {"name": "{{ item }}"}}})


@pytest.fixture
async def app(project, nats_url):
    project.write_workers(HANDLERS)
    project.write("program.py", PROGRAM)
    async with mesh.connect(project.app, nats_url) as app:
        long, timed = chain("long", worker("long")), chain("timed", worker("long", timeout=3))
        await app.deploy(flow(app, each_name("plain"), each_name("async"), long, timed))
        yield app
    project.write("release", "")


class Spare:
    """Other workers, which note the tasks that reach them, and keep those of `long`."""

    def __init__(self):
        self.names, self.workers = [], mesh.Workers()
        for topic in ("plain", "async", "long"):
            self.workers.on(topic)(self.handle)

    async def handle(self, data, task):
        self.names.append(data["name"])
        if task.topic == "long":
            await asyncio.Future()


async def start_worker(project, app, shortcut):
    """By the command with a router, or by `app.serve` with the router apart."""
    if shortcut:
        command = project.start("serve", "--workers", "workers.py")
    else:
        project.start("serve")
        command = project.start("program.py", program=[sys.executable])
    await until(lambda: process_of(app, command.process.pid), 90)
    return command.process


async def process_of(app, pid, state="up"):
    found = [each for each in (await app.status()).workers if each.pid == pid]
    return found[0] if [each.state for each in found] == [state] else None


def watchdogs(parent):
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_child = f"PPid:\t{parent}\n" in (folder / "status").read_text()
            if is_child and b"watchdog" in (folder / "cmdline").read_bytes():
                found.append(int(folder.name))
    return found


def has_ended(pid):
    with suppress(OSError):
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    return True


@pytest.mark.parametrize(("topic", "shortcut"), [("plain", True), ("async", False)])
async def test_a_stalled_process_keeps_what_it_has_started_and_loses_the_rest(
    app, project, topic, shortcut
):
    spare = Spare()
    process = await start_worker(project, app, shortcut)
    before = time.time()
    timed = await app.publish("timed", {"name": "timed"})
    await until(lambda: project.lines("began"))
    job = await app.publish(topic)
    await until(lambda: len(project.lines("began")) > 1)

    stalled = await until(lambda: process_of(app, process.pid, "stalled"))
    assert before - 1 < stalled.stalled_since.timestamp() < time.time()
    assert sorted(stalled.running_job_ids) == sorted([timed.id, job.id])
    assert (await app.status()).unserved == []
    assert "no worker" not in " ".join((await job.state()).waiting)
    assert "stalled" in (await asyncio.to_thread(project.mesh, "status")).out

    async with app.serve(spare.workers):
        # Its job's own timer, which allows ten seconds more, would come after the redeliveries.
        with pytest.raises(mesh.JobFailed, match="gave no result in 3 s"):
            await timed.result(timeout=60)
        assert not {"a", "b", "c", "d"} <= {*spare.names, *project.lines("began")}
        await until(lambda: {"a", "b", "c", "d"} <= {*spare.names, *project.lines("began")})
        await asyncio.sleep(1)
        project.write("release", "")
        await job.result(timeout=60)
        await until(lambda: process_of(app, process.pid))
    ran = [each for each in spare.names + project.lines("began") if each != "first"]
    assert sorted(ran) == ["a", "b", "c", "d", "timed"]
    assert spare.names


async def test_the_tasks_of_a_process_that_dies_alone_do_not_wait_for_the_server(
    app, project, shortcut
):
    """Even if a child that it has forked lives on."""
    spare = Spare()
    process = await start_worker(project, app, shortcut)
    await app.publish("long", {"name": "long", "fork": True})
    await until(lambda: "long" in project.lines("began"))
    [watchdog] = watchdogs(process.pid)
    async with app.serve(spare.workers, drain_timeout=0):
        process.kill()
        await until(lambda: spare.names, ACK_WAIT_SECONDS - 2 * KEEP_ALIVE_SECONDS)
        await until(lambda: has_ended(watchdog))


async def test_a_frozen_process_loses_its_tasks_and_its_death_does_not_take_them_again(
    app, project
):
    spare, last = Spare(), Spare()
    process = await start_worker(project, app, False)
    await app.publish("long", {"name": "long"})
    await until(lambda: project.lines("began"))
    [watchdog] = watchdogs(process.pid)
    process.send_signal(signal.SIGSTOP)
    async with app.serve(spare.workers, router=False, max_concurrent_tasks=1, drain_timeout=0):
        await until(lambda: spare.names)
        assert process.pid not in [each.pid for each in (await app.status()).processes]
        async with app.serve(last.workers, router=False, drain_timeout=0):
            process.kill()
            await until(lambda: has_ended(watchdog))
            await app.publish("long", {"name": "later"})
            await until(lambda: last.names)
    assert (spare.names, last.names) == (["long"], ["later"])


def stall_until_seen(name, url, count=1, **settings):
    """Block this event loop until a client on another sees so many services stalled."""

    async def look():
        async def are_stalled():
            return [each.state for each in (await app.status()).workers] == ["stalled"] * count

        async with mesh.connect(name, url, **settings) as app:
            await until(are_stalled)

    with ThreadPoolExecutor() as threads:
        threads.submit(asyncio.run, look()).result()


async def test_services_share_a_watchdog_which_is_replaced_and_ends_with_the_last(
    app, nats_url, caplog
):
    workers = workers_of(lambda: None)
    async with app.serve():
        assert watchdogs(os.getpid()) == []
        async with app.serve(workers):
            async with app.serve(workers):
                [first] = watchdogs(os.getpid())
                os.kill(first, signal.SIGINT)
                os.kill(first, signal.SIGTERM)
                stall_until_seen(app.name, nats_url, 2)
            assert watchdogs(os.getpid()) == [first]
            os.kill(first, signal.SIGKILL)
            await until(lambda: watchdogs(os.getpid()) not in ([], [first]))
            assert "the watchdog has ended with status -9" in caplog.text
            stall_until_seen(app.name, nats_url)
        assert watchdogs(os.getpid()) == []


async def test_the_watchdog_needs_only_a_workers_permissions_and_shows_no_secret(tmp_path):
    block = re.search(r"```\n(publish: .*?)```", (ROOT / "docs/security.md").read_text(), re.S)[1]
    users = "{user: admin, password: x}, "
    users += f"{{user: hand, password: hunter2, permissions: {{\n{block}}}}}"
    admin = {"user": "admin", "password": "x"}
    hand = {"user": "hand", "password": "hunter2", "inbox_prefix": "_WORKER"}
    with Server(tmp_path, config=f"authorization {{ users: [{users}] }}") as server:
        async with mesh.connect("shop", server.url, **admin) as app:
            await app.deploy(flow(app, chain("go", worker("card.charge"))))
        async with (
            mesh.connect("shop", server.url, **hand) as app,
            app.serve(workers_of(lambda: None, "card.charge"), router=False),
        ):
            stall_until_seen("shop", server.url, **admin)
            [watchdog] = watchdogs(os.getpid())
            for shown in ("cmdline", "environ"):
                assert b"hunter2" not in Path(f"/proc/{watchdog}/{shown}").read_bytes()
    assert "Violation" not in server.log.read_text()


@pytest.mark.skipif(shutil.which("openssl") is None, reason="needs the openssl program")
@pytest.mark.parametrize("with_files", [True, False])
async def test_a_client_certificate_reaches_the_watchdog_only_as_files(
    tmp_path, caplog, with_files
):
    make_certificates(tmp_path)
    own = {"tls_cert": tmp_path / "client.pem", "tls_key": tmp_path / "client.key"}
    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    context.load_cert_chain(*own.values())
    files = f'cert_file: "{tmp_path}/server.pem", key_file: "{tmp_path}/server.key"'
    config = f'tls {{ {files}, ca_file: "{tmp_path}/ca.pem", timeout: 10, verify: true }}'
    with Server(tmp_path / "server", config=config) as server:
        async with (
            mesh.connect("shop", server.url, tls=context, **own if with_files else {}) as app,
            app.serve(workers_of(lambda: None)),
        ):
            if with_files:
                stall_until_seen("shop", server.url, tls=context)
                assert "watchdog" not in caplog.text
            else:
                await until(lambda: "give tls_ca, tls_cert and tls_key too" in caplog.text)


async def test_the_watchdog_knows_the_servers_that_its_parent_has_found(tmp_path):
    with Cluster(tmp_path) as cluster:
        first, second, _ = cluster.servers
        async with mesh.connect("shop", first.url) as app, app.serve(workers_of(lambda: None)):
            await asyncio.sleep(1.5)
            first.kill()

            async def is_back():
                with suppress(mesh.MeshError):
                    return await app.status()

            await until(is_back, 90)
            stall_until_seen("shop", second.url)


def test_the_table_grows_and_uses_its_rows_again():
    table = TaskTable()
    reader = TableReader(os.dup(table.file))
    texts = ["x" * length for length in [*range(600), 100_000, 3_000_000]]
    for _ in range(3):
        size = os.fstat(table.file).st_size
        rows = {table.add(text, HELD): text for text in texts}
        running = list(rows)[::2]
        for row in running:
            table.mark(row, RUNNING, 7)
        found = [(each.due, each.body[1:-1].decode()) for each in reader.rows(RUNNING)]
        assert sorted(found) == [(7, rows[row]) for row in running]
        for row in rows:
            table.remove(row)
        assert not list(reader.rows(HELD, RUNNING))
    assert os.fstat(table.file).st_size == size
    table.close()
    assert reader.is_closed
    reader.close()
