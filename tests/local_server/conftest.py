import os
import signal
import subprocess
import sys

import pytest

from mesh.local_server.folder import Folder
from mesh.local_server.server import LocalServer

MEMBER = """
import asyncio, sys
from mesh.local_server.server import local_server

async def main():
    print("loaded", flush=True)
    sys.stdin.readline()
    async with local_server() as server:
        print(server.url, server.token, flush=True)
        closed = asyncio.Event()
        asyncio.get_running_loop().add_reader(sys.stdin, closed.set)
        await closed.wait()

asyncio.run(main())
"""


class Member:
    """Another process, with a process group of its own, that joins and leaves when told."""

    def __init__(self, directory):
        self.directory = directory
        self.process = subprocess.Popen(
            [sys.executable, "-c", MEMBER],
            env={**os.environ, "MESH_DIR": str(directory)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A test run in the background would pass on that SIGINT is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def wait_until_loaded(self):
        assert self.process.stdout.readline() == "loaded\n"

    def begin_joining(self):
        print(file=self.process.stdin, flush=True)

    def server(self):
        return LocalServer(*self.process.stdout.readline().split(), self.directory)

    def join(self):
        self.wait_until_loaded()
        self.begin_joining()
        return self.server()

    def leave(self):
        self.process.stdin.close()
        assert self.process.wait() == 0

    def signal(self, number):
        """Signal the whole group, as a terminal does."""
        os.killpg(self.process.pid, number)
        self.process.wait()


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def folder(directory):
    return Folder(directory / "local-server")


@pytest.fixture
def new_member(directory):
    members = []

    def create():
        members.append(Member(directory))
        return members[-1]

    yield create
    for member in members:
        with member.process:
            member.process.kill()
