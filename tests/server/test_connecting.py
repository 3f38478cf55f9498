"""Whatever is wrong with a server or its address gives one clear error."""

import socket
import struct
import traceback

import pytest

import mesh
from mesh.transport.settings import Settings
from tests.server.support import greeting, listening, open_and_close, stand_in
from tests.support.servers import HOST, Server


async def test_a_server_that_is_down(tmp_path):
    down = Server(tmp_path)
    with pytest.raises(mesh.Unavailable, match=f"{down.url}: the connection was refused"):
        await open_and_close(down.url)


async def test_one_live_server_among_those_named_is_enough(tmp_path, nats_url):
    down = Server(tmp_path)
    async with mesh.connect("none", f"{down.url}, {nats_url.removeprefix('nats://')}") as app:
        assert await app.versions() == []


@pytest.mark.parametrize(
    ("first_words", "message"),
    [
        (greeting(version="2.10.27"), "is nats-server 2.10.27, but mesh needs nats-server 2.12.9"),
        (greeting(version=None), "reports no version"),
        (greeting(max_payload=1024), "max_payload under 512 KB"),
        (b"SSH-2.0-OpenSSH_9.2\r\n", "did not greet as NATS does"),
        (b"INFO [\r\n", "did not greet as NATS does"),
        (b"INFORMATION\r\n", "did not greet as NATS does"),
        (b"", "did not answer in time; is it NATS"),
    ],
    ids=range(7),
)
async def test_an_unfit_server_is_refused_before_the_login(first_words, message):
    async with stand_in(first_words) as (address, heard):
        with pytest.raises(mesh.ServerError, match=message) as raised:
            await open_and_close(address, token="hunter2")
    assert address in str(raised.value)
    assert await heard == b""


@pytest.mark.parametrize(
    "lack",
    [{"jetstream": False}, {"config": "accounts { A { users: [{user: a, password: b}] } }"}],
    ids=["server", "account"],
)
async def test_no_jetstream(tmp_path, lack):
    with (
        Server(tmp_path, **lack) as server,
        pytest.raises(mesh.ServerError, match=r"has no JetStream.*--jetstream"),
    ):
        await open_and_close(server.url, user="a", password="b")


async def test_replicas_that_one_server_cannot_give(nats_url, name):
    async with mesh.connect(name, nats_url, replicas=3) as app:
        with pytest.raises(mesh.ServerError, match="replicas > 1 not supported"):
            async with app.serve():
                pass


async def test_an_app_used_after_its_block(nats_url, name):
    async with mesh.connect(name, nats_url) as app:
        pass
    with pytest.raises(mesh.ServerError, match="the connection is closed"):
        await app.versions()


@pytest.mark.parametrize(
    "url",
    [
        f"http://hunter2@{HOST}",
        f"nats://ana:hunter2@{HOST}:port",
        f"nats://ana:hunter2@{HOST}:99999",
        f"nats://hunter2/x@{HOST}",
        f"nats://hunter2#x@{HOST}",
        f"nats://hunter2?x@{HOST}",
        f"nats://hunter2,x@{HOST}",
        "nats://hunter2@",
        "nats://[hunter2",
        "hunter2 x",
        ",",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(mesh.InvalidOption, match="must look like nats://host:4222") as raised:
        Settings.of(url=url).resolved()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pasword": "hunter2"}, "did you mean password"),
        ({"password": "hunter2"}, "user and password must be given together"),
        ({"token": b"hunter2"}, "token must be text"),
        ({"tls": True}, "tls must be an ssl.SSLContext"),
        ({"nkey_seed": "hunter2"}, "not an NKey seed"),
        ({"nkey_seed": "SU" + "A" * 30}, "not an NKey seed"),
        ({"credentials": "-----BEGIN\nhunter2"}, "cannot read the file that credentials names"),
        ({"credentials": __file__}, r"not a NATS \.creds file"),
        ({"tls_ca": "hunter2"}, "cannot load tls_ca"),
        ({"tls_cert": __file__, "tls_key": "hunter2"}, "cannot load tls_cert and tls_key"),
        ({"tls_key": "hunter2"}, "tls_key needs tls_cert"),
        ({"domain": "a b"}, "domain must be letters"),
        ({"inbox_prefix": ">"}, "inbox_prefix must be letters"),
    ],
)
async def test_a_bad_setting_is_named_without_its_value(nats_url, settings, message):
    with pytest.raises(mesh.InvalidOption, match=message) as raised:
        await open_and_close(nats_url, **settings)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


async def test_a_reset_at_the_login_is_tried_again_and_then_taken_for_a_refusal():
    logins = []

    async def talk(reader, writer):
        writer.write(greeting(auth_required=True))
        logins.append(await reader.readline())
        reset_on_close = struct.pack("ii", 1, 0)
        connection = writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset_on_close)
        writer.transport.abort()

    async with listening(talk) as address:
        with pytest.raises(mesh.PermissionDenied, match="hung up at the login"):
            await open_and_close(address, token="hunter2")
    assert len(logins) >= 2
