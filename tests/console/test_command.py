import asyncio
import re
import socket
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

import mesh
from mesh.console.server import CannotListen, listen
from mesh.console.settings import Settings
from mesh.transport.memory.server import MemoryServer
from mesh.transport.memory.transport import MemoryTransport
from tests.console.command import command
from tests.console.support import TOKEN, console_of
from tests.console.tokens import export_the_manuals_tokens, secret_of
from tests.support.docs import run_page
from tests.support.servers import HOST

APPROVAL = Path(__file__).parents[2] / "yaml-flows" / "approval" / "flow.yaml"


async def status_of(url, token):
    async with httpx.AsyncClient(verify=False, trust_env=False, timeout=60) as client:
        headers = {"Authorization": f"Bearer {token}"}
        return (await client.get(f"{url}/api/apps", headers=headers)).status_code


async def test_the_users_token_is_used_and_never_printed(nats_url):
    options = ("console", "--port", "0", "--url", nats_url, "--app", "none")
    async with command(*options, MESH_CONSOLE_TOKEN=TOKEN) as line:
        assert TOKEN not in line
        assert await status_of(re.search(r"http://127\.0\.0\.1:\d+", line)[0], TOKEN) == 200


async def test_dev_prints_a_link_with_a_random_token(nats_url, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("flow.yaml").write_text(APPROVAL.read_text().replace("id: approval", f"id: {name}"))
    async with command("dev", "flow.yaml", "--url", nats_url) as line:
        url, token = re.search(r"(http://127\.0\.0\.1:\d+)/#token=(\S{32})$", line).groups()
        assert (await status_of(url, token), await status_of(url, TOKEN)) == (200, 401)


def test_bad_settings_are_named(monkeypatch):
    with listen("127.0.0.1", 0) as taken, pytest.raises(CannotListen, match="in use"):
        listen(*taken.getsockname())
    with pytest.raises(mesh.InvalidOption, match="0 to 65535"):
        listen("127.0.0.1", 70000)
    monkeypatch.setenv("MESH_TRACE_URL", "javascript:{trace_id}")
    with pytest.raises(mesh.InvalidOption, match="MESH_TRACE_URL"):
        Settings.from_environment()
    monkeypatch.setenv("MESH_CONSOLE_TOKEN", "two words")
    with pytest.raises(mesh.InvalidOption, match=r"without spaces$"):
        Settings.from_environment()


async def test_the_manual(monkeypatch):
    export_the_manuals_tokens(monkeypatch)
    settings = Settings.from_environment()
    workers = mesh.Workers()

    @workers.on("mail.send")
    async def send(mail):
        pass

    async with mesh.App(MemoryTransport(MemoryServer()), "approval") as app:
        await app.deploy(APPROVAL)
        async with app.serve(workers), console_of(app, settings=settings) as api:
            secrets = {"token": secret_of("ada"), "hr_secret": secret_of("hr")}
            names = await run_page("console.md", url=api.root, **secrets)
            assert await app.job("L-2").result() == {"outcome": "refused"}
    assert (names["started"].status_code, names["again"].status_code) == (201, 409)
    assert names["result"]["data"] == {"outcome": "approved"}
    assert [job["id"] for job in names["found"]] == ["L-1"]
    statuses = [names[each].status_code for each in ("accepted", "decided", "refused")]
    assert statuses == [202, 204, 403]


async def test_connections_that_come_just_as_the_console_stops_are_closed(connect_in_memory):
    async def connect_until_refused(port):
        with suppress(ConnectionError):
            while True:
                last.append(socket.create_connection((HOST, port), timeout=30))
                if len(last) > 10:
                    last.pop(0).close()
                await asyncio.sleep(0)

    last = []
    async with connect_in_memory("shop") as app, console_of(app) as api:
        assert await status_of(api.root, TOKEN) == 200
        connecting = asyncio.create_task(connect_until_refused(api.base_url.port))
    await connecting
    for each in last:
        with each, suppress(ConnectionResetError):
            assert each.recv(1) == b""
