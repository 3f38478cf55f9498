"""`make faults`, at the smallest size that still strikes processes and the server."""

from mesh.store import retries
from tests.faults.chaos import chaos
from tests.faults.scenarios import full_store


async def test_orders_survive_kills_and_freezes(tmp_path):
    struck = await chaos(tmp_path, clustered=False, jobs=80, faults=8, seed=1, longest=0.5)
    assert len(struck) == 8


async def test_a_full_store_stops_work_until_there_is_room(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "CALLER_RETRY_SECONDS", 1.5)
    assert await full_store(tmp_path, kilobytes=200) > 0
