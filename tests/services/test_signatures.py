"""Public calls show their options to an editor and a type checker."""

import inspect
from dataclasses import fields
from typing import Unpack, get_args, get_origin, get_type_hints, is_typeddict

import pytest

import mesh
from mesh.client.search import Jobs
from mesh.client.serving import ServeArguments
from mesh.flow.config import SETTINGS
from mesh.pytest_plugin import MeshApp
from mesh.transport.settings import Settings
from mesh.worker.options import ServeOptions
from tests.support.flows import chain, flow
from tests.support.typecheck import assert_marked_errors


def public_calls():
    modules = (mesh, mesh.sync, mesh.testing)
    for value in (Jobs, *(getattr(each, name) for each in modules for name in each.__all__)):
        if inspect.isclass(value):
            for name, method in inspect.getmembers(value, inspect.isfunction):
                if name in ("__init__", "__call__") or not name.startswith("_"):
                    yield method
        elif inspect.isfunction(value):
            yield value


def keywords_of(call):
    """The names that a call's `**` parameter declares; None if it has no such parameter."""
    for parameter in inspect.signature(call, eval_str=True).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            assert get_origin(parameter.annotation) is Unpack, call
            (declaration,) = get_args(parameter.annotation)
            assert is_typeddict(declaration), call
            return set(get_type_hints(declaration))
    return None


def takes_keywords(call):
    kinds = [each.kind for each in inspect.signature(call).parameters.values()]
    return inspect.Parameter.VAR_KEYWORD in kinds


def test_every_public_call_declares_its_keywords():
    own = [call for call in public_calls() if call.__module__.startswith("mesh.")]
    calls = [call for call in own if takes_keywords(call)]
    assert {mesh.App.serve, mesh.sync.Job.configure, mesh.testing.serve_sync} <= set(calls)
    assert all(map(keywords_of, calls))


def test_the_declared_keywords_are_those_that_are_accepted():
    serving = {each.name for each in fields(ServeOptions)}
    assert keywords_of(mesh.App.serve) == serving
    assert set(ServeArguments.__annotations__) == serving | {"index", "attribute_stores"}
    assert keywords_of(mesh.Job.configure) == SETTINGS.keys() - {"offload_history"}
    connecting = {each.name for each in fields(Settings)} - {"url"}
    assert keywords_of(mesh.connect) == keywords_of(mesh.sync.connect) == connecting
    for one, other in (
        (mesh.connect, mesh.sync.connect),
        (mesh.testing.serve, mesh.testing.serve_sync),
    ):
        assert inspect.signature(one).parameters == inspect.signature(other).parameters
    fixture = [*inspect.signature(MeshApp.__call__).parameters][1:]
    assert fixture == [*inspect.signature(mesh.testing.serve_sync).parameters]


def test_unknown_keywords_are_refused_and_none_is_the_default():
    nothing = dict.fromkeys(keywords_of(mesh.App.serve))
    with mesh.testing.serve_sync(flow("shop", chain("t", {"type": "hook"})), **nothing) as app:
        job = app.publish("t")
        assert job.result(30) == {}
        assert app.jobs(**dict.fromkeys(keywords_of(mesh.sync.Jobs.__call__))).count() == 1
        with pytest.raises(mesh.InvalidOption, match="Did you mean 'status'"):
            app.jobs(stauts="failed")
        with pytest.raises(mesh.InvalidOption, match="Did you mean 'durability'"):
            job.configure(durabilty="async")
    with pytest.raises(mesh.InvalidOption, match="did you mean prefetch"):
        mesh.testing.serve_sync(flow("shop", chain("t")), prefech=1)
    with pytest.raises(mesh.InvalidOption, match="did you mean password"):
        mesh.sync.connect("shop", pasword="x")


PROGRAM = """\
from datetime import timedelta
from pathlib import Path

import mesh


async def main(workers: mesh.Workers) -> None:
    async with mesh.connect("shop", tls_ca=Path("ca.pem"), token=None, replicas=3) as app:
        app.serve(workers, index=True, drain_timeout=5, prefetch=None, priority_weights={"low": 2})
        await app.job("A").configure(durability="async", attributes=["order.id"])
        await app.jobs(status="failed", since=timedelta(hours=1), attributes={"cents": 7})
        app.serve(workers, prefech=1)  # call-arg
        app.serve(workers, prefetch="1")  # arg-type
        await app.job("A").configure(durabilty="async")  # call-arg
        await app.job("A").configure(durability="later")  # arg-type
        app.jobs(stauts="failed")  # call-arg
        app.jobs(limit="10")  # arg-type
    mesh.connect("shop", pasword="x")  # call-arg
    mesh.testing.serve("flow.yaml", workers, skip_time=False, index=True, router=True)
    mesh.testing.serve("flow.yaml", routers=True)  # call-arg


def blocking() -> None:
    app = mesh.sync.connect("shop", user="me", password="x", shards=2)
    app.job("A").configure(history_window=100)
    app.jobs(flow="order.place").page()
    mesh.testing.serve_sync("flow.yaml", max_concurrent_tasks=2)
    mesh.sync.connect("shop", user=1)  # arg-type
    app.job("A").configure(history=100)  # call-arg
    app.jobs(flows="order.place")  # call-arg
    mesh.testing.serve_sync("flow.yaml", skip_time="no")  # arg-type
"""


def test_mypy_reports_exactly_the_wrong_calls_of_a_users_program(tmp_path):
    assert_marked_errors(PROGRAM, tmp_path)
