import sqlite3
from contextlib import closing, suppress

import psycopg
import pytest

import mesh
from tests.index.shop import shop, workers
from tests.support.flows import until, until_waiting

REPORTS = {"attribute_stores": ["sales-reports"]}


def stored(url, app):
    is_sqlite = url.startswith("sqlite")
    query = f"SELECT job_id, name, value FROM mesh_attributes WHERE app = '{app.name}'"
    with suppress(sqlite3.OperationalError, psycopg.errors.UndefinedTable):
        opened = sqlite3.connect(url[len("sqlite:///") :]) if is_sqlite else psycopg.connect(url)
        with closing(opened) as database:
            return sorted(database.execute(query))
    return []


@pytest.mark.parametrize(
    ("connect", "kind"), [("memory", "sqlite"), ("sqlite", "postgres")], indirect=["connect"]
)
async def test_a_store_gets_the_values_until_it_is_stopped(kind, app, request, tmp_path, caplog):
    url = f"sqlite:///{tmp_path}/reports.db"
    url = request.getfixturevalue("postgres_url") if kind == "postgres" else url
    await app.deploy(shop(app))
    async with app.serve(workers, attribute_stores={"sales-reports": url}):
        await app.request("order", {"value": "a\0'"}, id="a", config=REPORTS)
        await until(lambda: stored(url, app))
        for id in ("b", "c"):
            await app.request("order", {"value": 1}, id=id, config={"attribute_stores": ["typo"]})
        for id in ("goes on", "stops"):
            job = await app.publish("review", {"value": 2**63 - 1}, id=id, config=REPORTS)
            await until_waiting(job, "signal")
        await app.job("stops").configure(attribute_stores=[])
        for id in ("goes on", "stops"):
            await app.signal("approve", {"id": id})
            await app.job(id).result()
    assert stored(url, app) == [
        ("a", "value", "a\ufffd'"),
        ("goes on", "state", "approved"),
        ("goes on", "value", str(2**63 - 1)),
        ("stops", "value", str(2**63 - 1)),
    ]
    assert caplog.text.count("'typo'") == 1


async def test_a_store_that_is_down_catches_up(nats_url, name, tmp_path, monkeypatch, caplog):
    url = f"sqlite:///{tmp_path}/later/reports.db"
    monkeypatch.setenv("MESH_ATTRIBUTE_STORE_SALES_REPORTS", url)
    async with mesh.connect(name, nats_url) as app, app.serve(workers):
        await app.deploy(shop(app))
        await app.request("order", {"value": 1}, id="a", config=REPORTS)
        await until(lambda: "cannot use the attribute store SALES_REPORTS" in caplog.text)
        (tmp_path / "later").mkdir()
        assert await until(lambda: stored(url, app)) == [("a", "value", "1")]
