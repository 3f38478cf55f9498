import asyncio
import copy
import pickle
import pkgutil
from contextlib import asynccontextmanager
from importlib import import_module

import pytest
from pydantic import BaseModel

import mesh
from mesh.cli.failure import Failure
from mesh.errors import Position, Problem
from mesh.transport.nats.answers import Refused
from tests.support.flows import chain, flow, worker
from tests.workers.support import deploy_step, serving, virtually, workers_of


class Decline(BaseModel):
    reason: str


class Declined(mesh.TaskError):
    def __init__(self, *, reason):
        super().__init__(402, "declined", Decline(reason=reason))


def raising(error):
    async def handler():
        raise error

    return handler


@pytest.mark.parametrize(
    ("error", "code", "message", "data"),
    [
        (mesh.TaskError(402), 402, "error 402", {}),
        (mesh.TaskError(402, "declined", {"left": [1]}), 402, "declined", {"left": [1]}),
        (Declined(reason="funds"), 402, "declined", {"reason": "funds"}),
        (mesh.TaskError(402, data={"message": "theirs", "n": 1}), 402, "theirs", {"n": 1}),
        (mesh.TaskError(402, "ours", {"message": "theirs"}), 402, "ours", {}),
        (
            mesh.TaskError(402, "declined", {"at": {1}}),
            422,
            "the data of work's TaskError holds a Python set, which is not JSON, at at; "
            "the error was 402: declined",
            {},
        ),
    ],
)
@virtually
async def test_a_task_error_carries_data_to_the_caller(app, error, code, message, data):
    async with app.serve(workers_of(raising(error))):
        with pytest.raises(mesh.TaskError) as caught:
            await app.call("work")
    assert (caught.value.code, caught.value.message, caught.value.data) == (code, message, data)


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit

    __repr__ = __str__


class Hostile(Exception):
    def __getattr__(self, name):
        raise KeyError(name)

    def __bool__(self):
        return False


class Bare(mesh.TaskError):
    def __init__(self):
        pass


def group(*errors, depth=1):
    for _ in range(depth):
        errors = [BaseExceptionGroup("several", errors)]
    return errors[0]


RAISED = [
    (KeyboardInterrupt, 500, "KeyboardInterrupt"),
    (GeneratorExit, 500, "GeneratorExit"),
    (lambda: SystemExit(3), 500, "SystemExit: 3"),
    (asyncio.CancelledError, 500, "CancelledError"),
    (lambda: TimeoutError("slow"), 500, "slow"),
    (lambda: BaseException("odd"), 500, "odd"),
    (Unprintable, 500, "Unprintable"),
    (lambda: Hostile("odd"), 500, "odd"),
    (lambda: ValueError("\ud800"), 500, "?"),
    (lambda: mesh.TaskError(402, Unprintable()), 402, "error 402"),
    (Bare, 500, "the code of work's TaskError is None, not a whole number"),
    (lambda: group(mesh.TaskError(402, "declined"), depth=2000), 402, "declined"),
    (lambda: group(KeyError(1), group(mesh.TaskError(402, "declined"))), 402, "declined"),
    (lambda: group(*(mesh.TaskError(code, "no") for code in (503, 429, 409, 402))), 409, "no"),
    (lambda: group(mesh.TaskError(503, "later"), mesh.TaskError(502)), 503, "later"),
    (lambda: group(KeyError("a"), group(OSError("b"), OSError("b"))), 500, "KeyError: 'a'; b"),
    (lambda: group(*map(OSError, range(100))), 500, "0; 1; 2; 3; 4; and 95 more"),
    (lambda: group(asyncio.CancelledError(), SystemExit()), 500, "CancelledError; SystemExit"),
]


async def failure_of(app, data=None):
    with pytest.raises(mesh.JobFailed) as caught:
        await app.request("go", data, timeout=30)
    return caught.value.code, caught.value.message


@pytest.mark.parametrize("kind", ["async", "plain", "plain middleware"])
async def test_whatever_a_handler_raises_ends_its_attempt_once(app, shortcut, kind):
    runs = []

    def plain(data):
        runs.append(data["n"])
        raise RAISED[data["n"]][0]()

    async def in_loop(data):
        plain(data)

    workers = workers_of(plain if kind == "plain" else in_loop)
    if kind == "plain middleware":
        workers.middleware(lambda task, call_next: call_next())
    await deploy_step(app, timeout="1h")
    async with serving(app, workers, shortcut):
        for n, (_, code, message) in enumerate(RAISED):
            assert await failure_of(app, {"n": n}) == (code, message)
    assert runs == list(range(len(RAISED)))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (mesh.TaskError(402, "declined"), (402, "declined")),
        (SystemExit(3), (500, "SystemExit: 3")),
        (KeyboardInterrupt(), (500, "KeyboardInterrupt")),
        (GeneratorExit(), (500, "GeneratorExit")),
    ],
)
@virtually
async def test_an_error_in_a_task_of_the_handler_is_its_own(app, shortcut, error, expected):
    async def handler(data):
        if data["by"] == "gather":
            await asyncio.gather(raising(error)())
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(asyncio.sleep(60)).cancel()
            tasks.create_task(asyncio.sleep(60))
            tasks.create_task(raising(error)())

    await deploy_step(app)
    async with serving(app, workers_of(handler), shortcut):
        assert await failure_of(app, {"by": "group"}) == expected
        assert await failure_of(app, {"by": "gather"}) == expected
    assert asyncio.get_running_loop().get_task_factory() is None


@virtually
async def test_the_task_factory_of_the_program_stays_in_use(app):
    def factory(loop, coroutine, **options):
        made.append(asyncio.Task(coroutine, loop=loop, **options))
        return made[-1]

    async def handler():
        task = asyncio.create_task(asyncio.sleep(0, "result"))
        return {"own": task in made, "named": "sleep" in repr(task), "gave": await task}

    made, loop = [], asyncio.get_running_loop()
    loop.set_task_factory(factory)
    async with app.serve(workers_of(handler)):
        assert await app.call("work") == {"own": True, "named": True, "gave": "result"}
    assert loop.get_task_factory() is factory


@virtually
async def test_a_handler_that_cancels_its_own_task_is_not_run_again(app, shortcut):
    runs = []

    async def handler(data):
        runs.append(data)
        asyncio.current_task().cancel()
        if data:
            await asyncio.sleep(1)

    await deploy_step(app)
    async with serving(app, workers_of(handler), shortcut):
        assert await failure_of(app, {"waits": True}) == (500, "CancelledError")
        assert await app.request("go") == {"work": {}}
    assert len(runs) == 2


@virtually
async def test_a_restart_within_a_group_restarts_and_spends_no_attempt(app, shortcut):
    @asynccontextmanager
    async def lifespan(incarnation):
        yield incarnation.number

    async def handler(task):
        if task.resource == 1:
            raise group(mesh.TaskError(503), group(mesh.Restart("lost")))
        return {"run": task.resource, "attempt": task.attempt}

    await deploy_step(app)
    async with serving(app, workers_of(handler, lifespan=lifespan), shortcut):
        assert await app.request("go") == {"work": {"run": 2, "attempt": 1}}


@pytest.mark.parametrize("way", ["bare", "cause", "quoted", "group"])
@virtually
async def test_a_handlers_own_validation_and_variables_stay_private(app, caplog, way):
    async def handler(data):
        try:
            Decline(reason=[data["password"]])
        except ValueError as error:
            ways = {"cause": KeyError("it"), "quoted": OSError(f"bad: {error}")}
            raise (ways | {"group": group(error, depth=2)}).get(way, error) from error

    await deploy_step(app)
    async with app.serve(workers_of(handler)):
        job = await app.publish("go", {"password": "made-up-word"})
        with pytest.raises(mesh.JobFailed):
            await job.result()
        error = (await job.state()).error
    for text in (error.stack, caplog.text):
        assert "invalid Decline: reason: Input should be a valid string" in text
        assert "in handler" in text
    assert "made-up" not in error.message + error.stack + caplog.text


def errors_of_mesh():
    for module in pkgutil.walk_packages(mesh.__path__, "mesh."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    kinds = [mesh.MeshError]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return {kind for kind in kinds if kind.__module__.startswith("mesh.")}


COPIERS = [copy.copy, copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))]


@pytest.mark.parametrize("copier", COPIERS)
def test_every_error_can_be_pickled_and_copied(copier):
    problems = [Problem(Position("flow.yaml", 1, 2), "wrong", "Mend it.")]
    errors = [
        mesh.FlowError(problems),
        mesh.JobFailed("one", "failed", 402, "declined", {"reason": "funds"}),
        mesh.TaskError(code=402, data={"reason": "funds"}),
        Declined(reason="funds"),
        Failure("stopped", 2, problems),
        Refused(10014, "no consumer"),
    ]
    inherited = (kind for kind in errors_of_mesh() if kind.__init__ is mesh.MeshError.__init__)
    errors += [kind("cause") for kind in (*inherited, mesh.InvalidOption, mesh.Timeout)]
    assert {mesh.DatabaseUnavailable, mesh.Unavailable} < set(map(type, errors))
    for error in errors:
        error.add_note("seen")
        again = copier(error)
        assert (type(again), str(again), again.args) == (type(error), str(error), error.args)
        assert vars(again) == vars(error)


async def test_a_duplicate_job_keeps_its_handle_in_a_copy_and_its_id_in_a_pickle(app):
    await deploy_step(app)
    await app.publish("go", id="one")
    with pytest.raises(mesh.DuplicateJob) as caught:
        await app.publish("go", id="one")
    shallow, deep, pickled = (copier(caught.value) for copier in COPIERS)
    for each in (shallow, deep, pickled, COPIERS[2](pickled)):
        assert (type(each), str(each)) == (mesh.DuplicateJob, "Duplicate job: one")
        assert each.job.id == "one"
    assert (await shallow.job.state()).status == (await deep.job.state()).status == "running"
    with pytest.raises(AttributeError, match=r"use app\.job\(error\.job\.id\)"):
        await pickled.job.state()


def test_an_exit_is_an_error_on_an_event_loop_outside_the_main_thread():
    graph = chain("go", worker("work"))
    with (
        mesh.testing.serve_sync(flow("shop", graph), workers_of(raising(SystemExit(3)))) as app,
        pytest.raises(mesh.JobFailed, match="SystemExit: 3"),
    ):
        app.request("go")


@virtually
async def test_a_handler_that_cancels_its_own_task_twice_still_replies(app, shortcut):
    async def handler():
        asyncio.current_task().cancel()
        asyncio.current_task().cancel()

    await deploy_step(app)
    async with serving(app, workers_of(handler), shortcut):
        assert await app.request("go") == {"work": {}}
