import asyncio
import json
from contextlib import asynccontextmanager, suppress

import mesh
from tests.support.flows import chain, flow, worker
from tests.support.servers import HOST

echo = mesh.Workers()


@echo.on("echo")
async def _echo(data):
    return data


def echo_flow(app):
    return flow(app, chain("run", worker("echo")))


async def run_a_job(url=None, **settings):
    async with mesh.connect("shop", url, **settings) as app:
        await app.deploy(echo_flow(app))
        async with app.serve(echo):
            assert await app.request("run", {"n": 1}, timeout=60) == {"echo": {"n": 1}}


async def open_and_close(url=None, **settings):
    async with mesh.connect("shop", url, **settings):
        pass


def greeting(**info):
    return b"INFO %b\r\n" % json.dumps({"version": "2.15.1", "max_payload": 2**20} | info).encode()


@asynccontextmanager
async def stand_in(first_words):
    """Gives a loopback address that says this, and a future of all that its first client sent."""
    heard = asyncio.get_running_loop().create_future()

    async def talk(reader, writer):
        writer.write(first_words)
        received = b""
        with suppress(ConnectionError):
            while chunk := await reader.read(4096):
                received += chunk
        writer.close()
        heard.set_result(received)

    async with await asyncio.start_server(talk, HOST, 0) as server:
        yield f"{HOST}:{server.sockets[0].getsockname()[1]}", heard
        await heard


@asynccontextmanager
async def listening(talk):
    """Gives a loopback address whose clients `talk` serves, and waits for it to finish."""
    talks = []

    def accept(reader, writer):
        talks.append(asyncio.create_task(talk(reader, writer)))

    async with await asyncio.start_server(accept, HOST, 0) as server:
        yield f"{HOST}:{server.sockets[0].getsockname()[1]}"
        await asyncio.gather(*talks)


async def pipe(reader, writer):
    with suppress(ConnectionError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
    writer.close()


LOGIN = {"user": "a", "password": "b"}


def account(jetstream="", limits=""):
    """The settings of a server on which `LOGIN` has an account with these limits."""
    users = "users: [{user: a, password: b}]"
    return f"accounts {{ A {{ jetstream {{ {jetstream} }}, limits {{ {limits} }}, {users} }} }}\n"
