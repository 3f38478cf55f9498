import copy
import pickle
import pkgutil
from importlib import import_module

import pytest
from pydantic import BaseModel

import mesh
from mesh.cli.failure import Failure
from mesh.errors import Position, Problem
from mesh.transport.answers import Refused
from tests.workers.support import deploy_step, virtually, workers_of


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
