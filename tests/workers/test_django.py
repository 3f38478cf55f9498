"""The Django example, with its workers in a process of their own."""

import json
import shutil
import sys

import pytest

from tests.cli.support import ROOT
from tests.support.postgres import PASSWORD, PROGRAMS, Postgres

CLIENT = """
import json, os, sys
if "gevent" in sys.argv:
    from gevent import monkey; monkey.patch_all()
from concurrent.futures import ThreadPoolExecutor
import django
os.environ["DJANGO_SETTINGS_MODULE"] = "shop.settings"
django.setup()
from django.db import connection
from django.test import Client
from shop.views import app

def order(cents):
    client = Client(headers={"host": "localhost"})
    id = client.post("/orders", {"cents": cents}).json()["id"]
    list(app.job(f"order-{id}").follow())
    shown = client.get(f"/orders/{id}").json()
    connection.close()
    return [shown["status"], bool(shown["receipt"]), shown["error"]]

with ThreadPoolExecutor(3) as pool:
    print(json.dumps(list(pool.map(order, [990, 990, 90_000]))))
"""


def serve(project):
    shutil.copytree(ROOT / "examples" / "django", project.folder, dirs_exist_ok=True)
    for name in ("flow.yaml", "shop/views.py"):
        path = project.folder / name
        path.write_text(path.read_text().replace("store", project.app))
    project.mesh("manage.py", "migrate", "--run-syncdb", program=[sys.executable])
    command = project.start("serve", "--flow", "flow.yaml", "--workers", "shop/workers.py")
    return command.says("is ready")


def place_orders(project, *options):
    done = project.mesh("-c", CLIENT, *options, program=[sys.executable])
    paid = ["completed", True, None]
    assert json.loads(done.out) == [paid, paid, ["failed", False, "declined"]]


def test_views_start_jobs_and_use_the_orm_under_gevent(project):
    project.environment["PGDATABASE"] = None
    serving = serve(project)
    place_orders(project, "gevent")
    assert "Traceback" not in serving.stop().err


@pytest.mark.skipif(PROGRAMS is None, reason="PostgreSQL is not installed")
def test_no_attempt_fails_after_the_database_has_restarted(project):
    with Postgres() as database:
        project.environment |= {"PGHOST": "127.0.0.1", "PGPORT": str(database.port)}
        project.environment |= {"PGUSER": "mesh", "PGPASSWORD": PASSWORD, "PGDATABASE": "postgres"}
        serving = serve(project)
        place_orders(project)
        database.stop()
        database.start()
        place_orders(project)
        assert "failed in job" not in serving.stop().err
