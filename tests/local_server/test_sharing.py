import asyncio
import shutil
import signal
import socket
import stat
from contextlib import asynccontextmanager
from pathlib import Path

import nats
import pytest

from mesh.errors import ServerError
from mesh.local_server.binary import server_binary
from mesh.local_server.daemon import Daemon
from mesh.local_server.server import local_server
from tests.support.flows import until


def listens(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(server.url.rpartition(":")[2]))) == 0


@asynccontextmanager
async def jetstream(server, **options):
    connection = await nats.connect(server.url, token=server.token, **options)
    try:
        yield connection.jetstream(timeout=30)
    finally:
        await connection.close()


async def append(server):
    """Store a message, and return how many the server now has."""
    async with jetstream(server) as streams:
        await streams.add_stream(name="notes")
        return (await streams.publish("notes", b"")).seq


@pytest.mark.parametrize("name", ["plain", "a \"b\" 'c' $HOME \\ [é日本]*"])
async def test_data_outlives_the_server(tmp_path, name):
    for expected in (1, 2):
        async with local_server(tmp_path / name) as server:
            assert await append(server) == expected
        assert not listens(server)


async def test_default_folder_is_private_and_ignored(tmp_path, monkeypatch):
    monkeypatch.delenv("MESH_DIR", raising=False)
    monkeypatch.chdir(tmp_path)
    async with local_server():
        assert stat.S_IMODE(Path(".mesh").stat().st_mode) == 0o700
        assert Path(".mesh/.gitignore").read_text() == "*\n"


async def test_existing_folder_only_gains_a_private_one(directory, folder):
    directory.mkdir()
    directory.chmod(0o755)
    async with local_server(directory):
        assert list(directory.iterdir()) == [folder.path]
        assert stat.S_IMODE(directory.stat().st_mode) == 0o755
        assert stat.S_IMODE(folder.path.stat().st_mode) == 0o700
        assert (folder.path / ".gitignore").read_text() == "*\n"


async def test_token_is_required_and_never_shown(directory, folder):
    async with local_server(directory) as server:
        reader, writer = await asyncio.open_connection(*server.url[len("nats://") :].split(":"))
        writer.write(b"CONNECT {}\r\nPING\r\n")
        assert b"Authorization Violation" in await reader.read()
        writer.close()
        assert server.token not in repr(server) + folder.server.output() + folder.keeper.output()


OLDER_SERVER = """#!/bin/sh
[ "$1" = --version ] && echo "nats-server: v{version}" && exit
grep -q default_max_consumers server.conf && echo 'unknown field "default_max_consumers"' && exit 1
exec "{real}" "$@"
"""


@pytest.mark.parametrize("version", ["2.12.9", "2.14.10"])
async def test_an_older_server_is_given_only_settings_that_it_knows(tmp_path, monkeypatch, version):
    program = tmp_path / "nats-server"
    program.write_text(OLDER_SERVER.format(version=version, real=server_binary()))
    program.chmod(0o755)
    monkeypatch.setenv("MESH_NATS_SERVER", str(program))
    async with local_server() as server:
        assert await append(server) == 1


async def test_consumers_are_not_capped(directory):
    async with local_server(directory) as server, jetstream(server) as streams:
        await streams.add_stream(name="notes", storage="memory")
        for index in range(1001):
            await streams.add_consumer("notes", durable_name=f"reader-{index}")
        assert (await streams.stream_info("notes")).state.consumer_count == 1001


async def test_contexts_in_one_process_share(directory, folder):
    async with local_server(directory) as outer:
        async with local_server(directory) as inner:
            assert inner == outer
        assert await append(outer) == 1
    assert not folder.server.is_running()
    assert not folder.keeper.is_running()


async def test_joining_while_others_leave(directory, folder):
    async def visit(times):
        counts = []
        for _ in range(times):
            async with local_server(directory) as server:
                counts.append(await append(server))
        return counts

    first, second = await asyncio.gather(visit(10), visit(10))
    assert sorted(first + second) == list(range(1, 21))
    assert not folder.server.is_running()


def test_processes_that_start_together_share(new_member):
    members = [new_member() for _ in range(4)]
    for member in members:
        member.wait_until_loaded()
    for member in members:
        member.begin_joining()
    (server,) = {member.server() for member in members}
    for member in members:
        assert listens(server)
        member.leave()
    assert not listens(server)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
async def test_server_outlives_the_process_that_started_it(new_member, directory, folder, number):
    starter = new_member()
    starter.join()
    async with local_server(directory) as server:
        before = folder.server.pid(), folder.keeper.pid()
        starter.signal(number)
        assert await append(server) == 1
        assert (folder.server.pid(), folder.keeper.pid()) == before
    assert not listens(server)


async def test_server_stops_when_the_last_member_is_killed(new_member, folder):
    member = new_member()
    server = member.join()
    member.signal(signal.SIGKILL)
    await until(lambda: not folder.keeper.is_running())
    assert not listens(server)


async def test_dead_server_comes_back_for_its_clients(directory, folder):
    reconnected = asyncio.Event()

    async def on_reconnect():
        reconnected.set()

    options = {"reconnect_time_wait": 0.02, "max_reconnect_attempts": -1}
    async with (
        local_server(directory) as server,
        jetstream(server, reconnected_cb=on_reconnect, **options) as streams,
    ):
        assert await append(server) == 1
        folder.server.kill()
        await until(reconnected.is_set)
        assert (await streams.publish("notes", b"")).seq == 2


async def test_killed_keeper_is_replaced_and_the_server_kept(directory, folder):
    async with local_server(directory) as first:
        pid = folder.server.pid()
        folder.keeper.kill()
        async with local_server(directory) as second:
            assert (second, folder.server.pid()) == (first, pid)
            assert folder.keeper.is_running()
        folder.keeper.kill()
    assert not listens(first)


async def test_stranded_server_is_stopped_before_another_starts(new_member, directory, folder):
    member = new_member()
    assert await append(member.join()) == 1
    folder.keeper.kill()
    member.signal(signal.SIGKILL)
    async with local_server(directory) as server:
        assert "Server Exiting" in (folder.path / "server.previous.log").read_text()
        assert await append(server) == 2


async def test_deleting_the_folder_stops_the_server(directory, folder):
    async with local_server(directory) as server:
        await until(lambda: "Watching" in folder.keeper.output())
        directory.rename(directory.with_name("trash"))
        shutil.rmtree(directory.with_name("trash"))
    await until(lambda: not listens(server))


async def test_cancelled_join_leaves_nothing_running(directory, folder):
    async def use():
        async with local_server(directory):
            await asyncio.Event().wait()

    task = asyncio.create_task(use())
    await until(folder.keeper.log.exists)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not folder.server.is_running()
    assert not folder.keeper.is_running()


async def test_failed_start_gives_the_cause(directory, folder):
    folder.path.mkdir(parents=True)
    (folder.path / "store").touch()
    with pytest.raises(ServerError, match=r"did not start: .*(storage|not a) directory"):
        async with local_server(directory):
            pass
    assert not folder.keeper.is_running()


async def test_folder_that_is_a_file_is_refused(directory):
    directory.touch()
    with pytest.raises(ServerError, match="Set MESH_DIR"):
        async with local_server(directory):
            pass


async def test_the_keeper_tries_again_while_the_program_is_missing(tmp_path, monkeypatch, folder):
    program = tmp_path / "nats-server"
    program.symlink_to(server_binary())
    monkeypatch.setenv("MESH_NATS_SERVER", str(program))
    async with local_server(folder.path.parent) as server:
        moved = program.rename(tmp_path / "moved")
        folder.server.kill()
        await until(lambda: "Cannot start the server" in folder.keeper.output())
        moved.rename(program)
        await until(lambda: listens(server))


async def test_a_process_that_ignores_the_request_to_stop_is_killed(tmp_path):
    daemon = Daemon(tmp_path / "stubborn.log")
    daemon.start(["sh", "-c", "trap '' TERM; echo ready; exec sleep 60"])
    await until(lambda: "ready" in daemon.output())
    daemon.stop(0.05)
    assert (daemon.is_running(), daemon.pid()) == (False, None)
