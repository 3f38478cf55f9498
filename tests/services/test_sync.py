import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing

import pytest

import mesh
from mesh.client.search import Jobs, Search
from mesh.store.dead_letters import DeadLetters
from mesh.sync.link import Link
from tests.support.flows import chain, flow, worker
from tests.support.servers import free_port
from tests.workers.support import workers_of

WAIT = {"type": "hook", "signal": {"topic": "wake", "match": {"n": "{{ input.n }}"}}}


def graphs(name):
    return flow(name, chain("go", worker("work"), publishes="done"), chain("wait", WAIT))


@pytest.fixture(params=["memory", "nats"])
def client(request, name):
    workers = workers_of(lambda data, task: data | ({"job": task.job.id} if task.job else {}))
    if request.param == "memory":
        with mesh.testing.serve_sync(graphs(name), workers) as app:
            yield app
        return
    url = request.getfixturevalue("nats_url")

    @asynccontextmanager
    async def serving():
        async with mesh.connect(name, url) as app, app.serve(workers):
            yield app

    with closing(Link(serving)), mesh.sync.connect(name, url) as app:
        app.deploy(graphs(name))
        yield app


@pytest.mark.parametrize(
    ("original", "mirror"),
    [
        (mesh.App, mesh.sync.App),
        (mesh.Job, mesh.sync.Job),
        (DeadLetters, mesh.sync.DeadLetters),
        (Jobs, mesh.sync.Jobs),
        (Search, mesh.sync.Search),
    ],
)
def test_every_public_call_has_a_blocking_twin(original, mirror):
    for name, method in inspect.getmembers(original, inspect.isfunction):
        if not name.startswith("_") and name not in ("serve", "following", "close"):
            twin = getattr(mirror, name)
            assert not inspect.iscoroutinefunction(twin) and not inspect.isasyncgenfunction(twin)
            parameters = [
                [(each.name, each.default) for each in inspect.signature(one).parameters.values()]
                for one in (method, twin)
            ]
            assert parameters[0] == parameters[1], name


def test_jobs_and_their_errors(client):
    job = client.publish("wait", {"n": 1}, id="one")
    assert job.state().status == "running"
    assert client.call("work", job=job) == {"job": "one"}
    with pytest.raises(mesh.Timeout, match="one gave no result"):
        job.result(0)
    with pytest.raises(mesh.DuplicateJob) as duplicate:
        client.request("wait", {"n": 1}, id="one")
    client.signal("wake", {"n": 1})
    assert duplicate.value.job.result(30) == {}
    assert list(job.follow()) == job.history() != []
    other = client.publish("wait", {"n": 2})
    other.interrupt(reason="enough")
    with pytest.raises(mesh.JobFailed, match="enough"):
        client.job(other.id).result(30)
    with pytest.raises(mesh.UnknownTopic):
        client.publish("nothing")
    assert client.dead_letters.list() == []


def test_many_threads_share_an_app(client):
    with ThreadPoolExecutor(16) as threads:
        data = list(threads.map(lambda n: client.request("go", {"n": n}, timeout=30), range(64)))
    assert data == [{"work": {"n": n}} for n in range(64)]


def test_searching(client):
    for id in "abc":
        client.request("go", id=id, timeout=30)
    search = client.jobs(status="completed", limit=2)
    assert sorted(job.id for job in search) == ["a", "b", "c"]
    assert (len(search.page()), search.count()) == (2, 3)
    with pytest.raises(mesh.InvalidOption, match="status"):
        client.jobs(status="lost")


def test_subscriptions(client):
    with pytest.raises(KeyError), client.subscribe("done", group="mail") as events:
        with pytest.raises(mesh.Timeout, match="no event"):
            events.next(timeout=0.01)
        job = client.publish("go")
        for event in events:
            raise KeyError(event.job_id)
    with client.subscribe("done", group="mail") as events:
        assert events.next(30).job_id == job.id


def test_closing_ends_the_calls_of_other_threads(client):
    job = client.publish("wait", {"n": 1})
    history = job.follow()
    next(history)
    with ThreadPoolExecutor() as threads:
        waits = [threads.submit(job.result), threads.submit(list, history)]
        job.state()
        client.close()
    for wait in waits:
        with pytest.raises(mesh.Unavailable, match="closed"):
            wait.result()
    with pytest.raises(mesh.Unavailable, match="closed"):
        client.versions()


def test_connecting_fails_at_once():
    with pytest.raises(mesh.Unavailable, match="refused"):
        mesh.sync.connect("shop", f"nats://127.0.0.1:{free_port()}")
    with pytest.raises(mesh.InvalidOption, match="app's name"):
        mesh.sync.connect("a shop")


SCRIPT = """
import atexit, os, signal, sys, threading
import mesh

signal.signal(signal.SIGINT, signal.default_int_handler)
app = mesh.sync.connect(*sys.argv[1:])
job = app.publish("wait", {"n": 1}, id="parent")
if not os.fork():
    app.publish("wait", {"n": 1}, id="child")
    print(job.state().status, flush=True)
    sys.exit()
assert os.wait()[1] == 0
try:
    threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    job.result()
except KeyboardInterrupt:
    print(app.job("child").state().status)
atexit.register(lambda: print(app.publish("wait", {"n": 1}, id="last").id))
"""


def test_an_app_kept_open_survives_a_fork_and_ctrl_c_and_lets_the_process_end(nats_url, name):
    with mesh.sync.connect(name, nats_url) as app:
        app.deploy(graphs(name))
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", SCRIPT, name, nats_url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout.split(), done.stderr) == (["running", "running", "last"], "")


GREEN_SCRIPT = """
import sys
if "late" in sys.argv:
    import asyncio, mesh.sync
from gevent import monkey; monkey.patch_all()
import asyncio, os, gevent, mesh

def sees_a_loop():
    return asyncio._get_running_loop() is not None

def watch():
    while True:
        seen.add(sees_a_loop())
        gevent.sleep(0)

def use(app, n):
    for _ in range(10):
        job = app.publish("wait", {"n": n})
        seen.add(sees_a_loop())
    return job.state().status

seen = set()
watcher = gevent.spawn(watch)
apps = [mesh.sync.connect(*sys.argv[1:3]) for _ in range(2)]
print(*{each.get() for each in [gevent.spawn(use, apps[n % 2], n) for n in range(6)]}, flush=True)
watcher.kill()
parent, child = os.getpid(), os.fork()
print(use(apps[0], 0), flush=True)
if not child:
    # Idle, so that whatever it has of the parent's connection would read the parent's answers.
    while os.getppid() == parent and not os.path.exists(sys.argv[3]):
        gevent.sleep(0.01)
else:
    for _ in range(10):
        use(apps[0], 0)
    open(sys.argv[3], "w").close()
    assert os.waitpid(child, 0)[1] == 0
    apps[0].close()
    print(asyncio.run(asyncio.sleep(0.01, "asyncio")), use(apps[1], 1), seen)
"""


@pytest.mark.parametrize("patched", ["early", "late"])
def test_under_gevent_no_other_greenlet_sees_the_event_loop(nats_url, name, tmp_path, patched):
    with mesh.sync.connect(name, nats_url) as app:
        app.deploy(graphs(name))
    arguments = [name, nats_url, tmp_path / "done", patched]
    command = [sys.executable, "-W", "ignore", "-c", GREEN_SCRIPT, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    expected = ["running"] * 3 + ["asyncio", "running", "{False}"]
    assert (done.stdout.split(), done.stderr) == (expected, "")
