"""The index stays right whatever happens to it, to the app or to the journals."""

import asyncio
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing

import pytest

import mesh
from mesh.store.queue import sweep
from tests.index.shop import ids, shop, workers
from tests.support.flows import until, until_waiting
from tests.support.postgres import PASSWORD
from tests.support.servers import Server


async def test_jobs_that_were_purged_unseen_leave(app, monkeypatch):
    transport, layout = app.backend.transport, app.backend.layout
    await app.deploy(shop(app))
    async with app.serve(workers):
        for id in ("open", "stays"):
            await until_waiting(await app.publish("review", id=id), "signal")
        await app.request("order", id="done")
    await app.publish("order", id="waiting")
    assert await app.jobs().count() == 4
    async with app.serve(workers):
        await app.job("waiting").result()
        for id in ("open", "done", "waiting"):
            await app.job(id).delete()
    # What a router does some minutes later.
    await sweep(app.backend)
    for id in ("open", "done", "waiting"):
        stream, prefix = layout.journal(id)
        await transport.purge(stream, f"{prefix}.>")
    await app.publish("order", id="done")
    monkeypatch.setattr(transport, "now_ms", lambda now=transport.now_ms: now() + 150_000)
    assert await ids(app) == {"stays", "done"}
    assert await app.jobs(status="running").count() == 2


async def test_an_app_that_is_created_again_starts_empty(connect):
    async with connect() as old:
        await old.deploy(shop(old))
        await old.publish("order", id="old")
        assert await ids(old) == {"old"}
        for stream in old.backend.layout.streams():
            await old.backend.transport.delete_stream(stream.name)
        assert await ids(old) == set()
        async with connect() as new:
            await new.deploy(shop(new))
            await new.publish("order", id="new")
            assert await ids(new) == await ids(old) == {"new"}


async def test_readers_share_one_database_while_jobs_run(connect, monkeypatch):
    monkeypatch.setattr("mesh.index.projection.BATCH", 7)
    async with connect() as one, connect() as two, connect() as three:
        await one.deploy(shop(one))

        async def work(app, name):
            for number in range(8):
                await app.request("order", {"value": number}, id=f"{name}{number}")
                assert await app.jobs(id_prefix=name, status="completed").count() == number + 1
                if name == "c" and number == 4:
                    await app.jobs.rebuild()

        async with one.serve(workers, index=True):
            await asyncio.gather(work(one, "a"), work(two, "b"), work(three, "c"))
        assert (await two.jobs.overview()).flows == {"1": {"order": {"completed": 24}}}


async def test_servers_are_kept_apart_and_a_restored_one_is_noticed(nats_url, name, tmp_path):
    with Server(tmp_path / "other") as other:
        async with mesh.connect(name, nats_url) as here, mesh.connect(name, other.url) as there:
            for app, id in ((here, "here"), (there, "there")):
                await app.deploy(shop(app))
                await app.publish("order", id=id)
            assert (await ids(here), await ids(there)) == ({"here"}, {"there"})

            transport, queue = there.backend.transport, there.backend.layout.streams()[0]
            await transport.delete_stream(queue.name)
            await transport.create_stream(queue)
            assert await ids(there) == set()


async def test_the_file_is_private_and_rebuilds_itself(nats_url, name, index_folder):
    file = index_folder / f"{name}.sqlite"
    async with mesh.connect(name, nats_url) as app:
        await app.deploy(shop(app))
        async with app.serve(workers):
            await app.request("order", id="a")
        assert not index_folder.exists()
        async with app.serve(workers, index=True):
            await until(file.exists)
        assert await ids(app) == {"a"}
        assert (index_folder.stat().st_mode & 0o77, file.stat().st_mode & 0o77) == (0, 0)
        file.unlink()
        assert await ids(app) == {"a"} and file.exists()

    file.write_bytes(b"not a database" * 1000)
    async with mesh.connect(name, nats_url) as app:
        assert await ids(app) == {"a"}

    with closing(sqlite3.connect(file)) as database:
        listing = "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name"
        tables = database.execute(listing).fetchall()
        for index, (table,) in enumerate(tables):
            database.execute(f"DROP TABLE {table}")
            database.execute(f"CREATE TABLE mesh_index0_{'abcd'[index]} (old)")
        async with mesh.connect(name, nats_url) as app:
            assert await ids(app) == {"a"}
        assert database.execute(listing).fetchall() == tables


async def test_jobs_go_on_while_postgres_is_down(
    postgres, postgres_url, nats_url, name, monkeypatch
):
    monkeypatch.setenv("MESH_INDEX_URL", postgres_url)
    async with mesh.connect(name, nats_url) as app, app.serve(workers, index=True):
        await app.deploy(shop(app))
        assert await ids(app) == set()
        await asyncio.to_thread(postgres.stop)
        try:
            await app.request("order", id="a")
            with pytest.raises(mesh.DatabaseUnavailable, match="MESH_INDEX_URL"):
                await app.jobs()
        finally:
            await asyncio.to_thread(postgres.start)
        assert await ids(app, status="completed") == {"a"}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://mesh:wrong-{password}@127.0.0.1:{port}/postgres",
        "postgresql://mesh@127.0.0.1:{port}/missing?password={password}",
        "postgresql://mesh:a@{password}@127.0.0.1:{port}/postgres",
        "postgresql://mesh:{password}/postgres",
        "oracle://mesh:{password}@127.0.0.1:{port}/postgres",
        "{password}",
    ],
)
async def test_no_error_shows_a_password(url, postgres, nats_url, name, monkeypatch):
    monkeypatch.setenv("MESH_INDEX_URL", url.format(password=PASSWORD, port=postgres.port))
    async with mesh.connect(name, nats_url) as app:
        with pytest.raises(mesh.MeshError, match="MESH_INDEX_URL") as caught:
            await app.jobs()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


async def test_a_missing_driver_gives_the_install_command(nats_url, name, monkeypatch):
    monkeypatch.setenv("MESH_INDEX_URL", "postgresql://127.0.0.1/mesh")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    async with mesh.connect(name, nats_url) as app:
        with pytest.raises(mesh.InvalidOption, match=r"pip install '\.\[postgres\]'"):
            await app.jobs()


def test_serving_loads_no_sql():
    program = """
import asyncio, sys, mesh.testing
async def main():
    async with mesh.testing.connect("shop") as app, app.serve():
        print("sqlalchemy" in sys.modules)
asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


async def test_the_local_server_keeps_the_index_in_its_folder(tmp_path, index_folder):
    async with mesh.connect("shop") as app:
        assert await ids(app) == set()
    assert (tmp_path / ".mesh/index/shop.sqlite").exists() and not index_folder.exists()
