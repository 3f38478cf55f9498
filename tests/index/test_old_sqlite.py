"""Search works on the SQLite of old distributions: 3.31 in Ubuntu 20.04, 3.26 in RHEL 8."""

import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import Engine, event

import mesh.testing
from tests.index.shop import shop, workers

NEWER_SQL = re.compile(
    r"\b(RETURNING|MATERIALIZED|STRICT|DROP COLUMN|GENERATED|ON CONFLICT|OVER|FILTER|DISTINCT FROM"
    r"|NULLS (FIRST|LAST)|(RIGHT|FULL) (OUTER )?JOIN|iif|unixepoch|concat|sqlite_schema)\b|->",
    re.IGNORECASE,
)
OLD_MAX_VARIABLES = 999


@pytest.fixture
def statements():
    seen = set()

    def restrict(connection, cursor, statement, *details):
        cursor.connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, OLD_MAX_VARIABLES)
        seen.add(statement)

    event.listen(Engine, "before_cursor_execute", restrict)
    yield seen
    event.remove(Engine, "before_cursor_execute", restrict)


async def test_no_statement_needs_newer_syntax_or_more_variables(statements, tmp_path):
    stores = {"reports": f"sqlite:///{tmp_path}/reports.db"}
    async with mesh.testing.serve(shop("shop"), workers, attribute_stores=stores) as app:
        await app.request("order", {"value": 0}, config={"attribute_stores": ["reports"]})
        for value in range(OLD_MAX_VARIABLES + 1):
            await app.publish("sale", {"shop": value, "cents": 1, "colour": "red"}, id=f"s{value}")
        await app.clock.settle()
        page = await app.jobs(id_prefix="s", since="1h", limit=999)
        assert len(await app.jobs(id_prefix="s", after=page.next)) == 1
        assert await app.jobs(attributes={f"n{n}": n for n in range(100)}).count() == 0
        assert (await app.jobs().stats()).count == 1000
        await app.job("s0").delete()
        await app.jobs.rebuild()
        assert (await app.jobs.overview()).statuses["completed"] == 1000
    assert any("INSERT INTO mesh_attributes" in each for each in statements)
    assert [each for each in statements if NEWER_SQL.search(each)] == []


def test_the_search_tests_pass_on_a_real_old_library():
    """Debian 12's libsqlcipher0 is SQLite 3.15 with encryption added."""
    environment = os.environ | {"LD_PRELOAD": "libsqlcipher.so.0"}
    check = "import sqlite3, sys; sys.exit(sqlite3.sqlite_version_info >= (3, 31))"
    if subprocess.run([sys.executable, "-c", check], env=environment).returncode:
        pytest.skip("no old SQLite is installed")
    files = [Path(__file__).with_name(f"test_{name}.py") for name in ("search", "stores")]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "memory", *files],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
