"""Every kind of login and TLS, from code and from the environment."""

import asyncio
import logging
import shutil
import ssl
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest

import mesh
from mesh.local_server.server import local_server
from mesh.transport.settings import Settings
from tests.server.keys import Key, make_certificates, trusting, write_credentials
from tests.server.support import (
    echo,
    echo_flow,
    greeting,
    listening,
    open_and_close,
    pipe,
    run_a_job,
    stand_in,
)
from tests.support.flows import until
from tests.support.servers import HOST, Server

SECRET = "hunter2,/#@:é"
WITH_PASSWORD = f'authorization {{ user: ana, password: "{SECRET}" }}'


@pytest.fixture(params=["code", "environment"])
def given(request, monkeypatch):
    """Turns settings into the arguments of `connect`, or into variables and no arguments."""

    def give(**settings):
        if request.param == "code":
            return settings
        for name, value in settings.items():
            monkeypatch.setenv(f"MESH_{name.upper()}", str(value))
        return {}

    return give


def logins(kind, folder):
    """A server's settings, a login that it admits, one that it refuses, and their secrets."""
    if kind == "password":
        right = {"user": "ana", "password": SECRET}
        return WITH_PASSWORD, right, right | {"password": "hunter2"}, ["hunter2"]
    if kind == "token":
        config = f'authorization {{ token: "{SECRET}" }}'
        return config, {"token": SECRET}, {"token": "hunter2"}, ["hunter2"]
    if kind == "nkey":
        user, stranger = Key("user"), Key("user")
        config = f"authorization {{ users: [{{nkey: {user.public}}}] }}"
        seeds = [user.seed, stranger.seed]
        return config, *({"nkey_seed": seed} for seed in seeds), seeds
    account, paths = Key("account"), [folder / "right.creds", folder / "wrong.creds"]
    seeds = [
        write_credentials(paths[0], account, "\r\n"),
        write_credentials(paths[1], Key("account")),
    ]
    return trusting(account), *({"credentials": path} for path in paths), seeds


@pytest.mark.parametrize("kind", ["password", "token", "nkey", "credentials"])
async def test_logins_work_and_stay_secret(tmp_path, given, kind, caplog):
    caplog.set_level(logging.DEBUG)
    config, right, wrong, secrets = logins(kind, tmp_path)
    with Server(tmp_path / "server", config=config) as server:
        with pytest.raises(mesh.PermissionDenied, match="refused the credentials"):
            await open_and_close(server.url)
        with pytest.raises(mesh.PermissionDenied, match="refused the credentials") as raised:
            await open_and_close(**given(url=server.url, **wrong))
        await run_a_job(**given(url=server.url, **right))
    shown = [caplog.text, repr(Settings.of(**right)), *traceback.format_exception(raised.value)]
    assert not any(secret in text for secret in secrets for text in shown)


async def test_a_login_in_the_url_stays_out_of_logs_and_errors(tmp_path, caplog, impatient):
    with Server(tmp_path, config=WITH_PASSWORD) as server:
        url = server.url.replace("//", f"//ana:{quote(SECRET, safe='')}@")
        async with mesh.connect("shop", url) as app:
            await app.deploy(echo_flow(app))
            server.kill()
            with pytest.raises(mesh.Timeout, match=server.url) as raised:
                await app.publish("run")
    assert server.url in caplog.text
    assert "hunter2" not in caplog.text + str(raised.value) + repr(Settings.of(url=url))


async def test_a_login_comes_whole_from_one_place(tmp_path, monkeypatch):
    monkeypatch.setenv("MESH_USER", "other")
    monkeypatch.setenv("MESH_PASSWORD", "other")
    with Server(tmp_path, config="authorization { token: right }") as server:
        await open_and_close(server.url.replace("//", "//right@"))
        await open_and_close(server.url.replace("//", "//wrong@"), token="right")
        with pytest.raises(mesh.PermissionDenied):
            await open_and_close(server.url)


async def test_work_goes_on_once_a_refused_credentials_file_is_renewed(tmp_path):
    old, new, path = Key("account"), Key("account"), tmp_path / "user.creds"
    write_credentials(path, old)
    trusted = trusting(old)
    with Server(tmp_path / "server", config=trusted) as server:
        async with mesh.connect("shop", server.url, credentials=path) as app:
            await app.deploy(echo_flow(app))
            async with app.serve(echo):
                write_credentials(path, new)
                server.stop()
                server.start()
                with pytest.raises(mesh.PermissionDenied, match="refused the credentials"):
                    await app.publish("run")
                path.write_text("half written")

                async def tried():
                    try:
                        await app.backend.transport.stream_names()
                    except mesh.ServerError as error:
                        return ".creds file" in str(error)

                await until(tried)
                write_credentials(path, old)
                assert await app.request("run", timeout=60) == {"echo": {}}


async def test_a_password_that_is_withdrawn_and_restored(tmp_path):
    with Server(tmp_path, config=WITH_PASSWORD) as server:
        async with mesh.connect("shop", server.url, user="ana", password=SECRET) as app:
            await app.deploy(echo_flow(app))
            async with app.serve(echo):
                server.reload(WITH_PASSWORD.replace("hunter2", "changed"))
                with pytest.raises(mesh.PermissionDenied):
                    await app.publish("run")
                server.reload(WITH_PASSWORD)

                async def admitted():
                    try:
                        return await app.publish("run")
                    except mesh.PermissionDenied:
                        return None

                assert await (await until(admitted)).result(timeout=60) == {"echo": {}}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    if shutil.which("openssl") is None:
        pytest.skip("needs the openssl program")
    folder = tmp_path_factory.mktemp("certificates")
    make_certificates(folder)
    return folder


def with_tls(folder, more=""):
    files = f'cert_file: "{folder}/server.pem", key_file: "{folder}/server.key"'
    return f'tls {{ {files}, ca_file: "{folder}/ca.pem", timeout: 10\n{more} }}\n'


async def test_tls_with_a_client_certificate(tmp_path, certificates, given):
    with Server(tmp_path, config=with_tls(certificates, "verify: true")) as server:
        url, trust = server.url.replace("nats:", "tls:"), {"tls_ca": certificates / "ca.pem"}
        with pytest.raises(mesh.ServerError, match=r"certificate of .* is not trusted"):
            await open_and_close(url)
        with pytest.raises(mesh.ServerError, match="wants a client certificate"):
            await open_and_close(**given(url=url, **trust))
        own = {"tls_cert": certificates / "client.pem", "tls_key": certificates / "client.key"}
        await run_a_job(**given(url=url, **trust, **own))


async def test_tls_is_used_and_checked_where_the_server_only_offers_it(tmp_path, certificates):
    with Server(tmp_path, config=with_tls(certificates) + "allow_non_tls: true") as server:
        with pytest.raises(mesh.ServerError, match="is not trusted"):
            await open_and_close(server.url.replace("nats:", "tls:"))
        context = ssl.create_default_context(cafile=certificates / "ca.pem")
        await run_a_job(server.url, tls=context)


@pytest.mark.parametrize("wait", ["true", "auto", '"1s"'])
async def test_a_server_that_wants_the_handshake_first(tmp_path, certificates, wait):
    trust = {"tls_ca": certificates / "ca.pem"}
    with Server(tmp_path, config=with_tls(certificates, f"handshake_first: {wait}")) as server:
        with pytest.raises(mesh.ServerError, match="is not trusted"):
            await open_and_close(server.url.replace("nats:", "tls:"))
        async with mesh.connect("shop", server.url, **trust) as app:
            await app.deploy(echo_flow(app))
            server.kill()
            server.start()
            async with app.serve(echo):
                assert await app.request("run", timeout=60) == {"echo": {}}


async def test_what_a_handshake_first_server_lacks_is_named(tmp_path, certificates):
    config = with_tls(certificates, "handshake_first: true, verify: true")
    with Server(tmp_path, config=config) as server:
        with pytest.raises(mesh.ServerError, match="handshake_first needs a tls:// URL"):
            await open_and_close(server.url)
        trust = {"tls_ca": certificates / "ca.pem"}
        with pytest.raises(mesh.ServerError, match="wants a client certificate"):
            await open_and_close(server.url, **trust)
        own = {"tls_cert": certificates / "client.pem", "tls_key": certificates / "client.key"}
        await run_a_job(server.url, **trust, **own)


async def test_a_slow_greeting_is_not_taken_for_handshake_first(tmp_path, certificates):
    with Server(tmp_path, config=with_tls(certificates)) as server:

        async def forward_late(reader, writer):
            await asyncio.sleep(0.5)
            far_reader, far_writer = await asyncio.open_connection(HOST, server.port)
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

        async with listening(forward_late) as address:
            await open_and_close(address, tls_ca=certificates / "ca.pem")


@pytest.mark.parametrize("more", ["", "handshake_first: true"])
async def test_max_connections_is_named_under_tls(tmp_path, certificates, more):
    trust = {"tls_ca": certificates / "ca.pem"}
    with Server(tmp_path, config=with_tls(certificates, more) + "max_connections: 1") as server:
        async with mesh.connect("shop", server.url, **trust):
            for _ in range(10):
                with pytest.raises(mesh.Unavailable, match="max_connections"):
                    await open_and_close(server.url, **trust)


@pytest.mark.parametrize("way", ["url", "another url", "tls", "tls_ca"])
async def test_nothing_is_sent_to_a_server_without_tls(tmp_path, certificates, way):
    down = Server(tmp_path)
    async with stand_in(greeting(auth_required=True)) as (address, heard):
        settings = {
            "url": {"url": f"tls://{address}"},
            "another url": {"url": f"nats://{address},{down.url.replace('nats:', 'tls:')}"},
            "tls": {"url": address, "tls": ssl.create_default_context()},
            "tls_ca": {"url": address, "tls_ca": certificates / "ca.pem"},
        }
        with pytest.raises(mesh.ServerError, match="offers no TLS"):
            await open_and_close(token="hunter2", **settings[way])
    assert await heard == b""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_the_local_servers_token_is_in_no_command_line(tmp_path):
    commands = []
    async with local_server() as server:
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "cwd").readlink().is_relative_to(tmp_path):
                    commands.append((process / "cmdline").read_text())
    assert any("nats-server" in command for command in commands)
    assert not any(server.token in command for command in commands)
