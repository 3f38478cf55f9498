"""A process to kill or freeze: a router, workers or both, with default settings."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import mesh
from tests.faults.workload import APP, workers

_ROOT = Path(__file__).parents[2]


class Node:
    """It has the controls of a `Server`. They strike its watchdog too, as a machine's fault would.

    Its output goes to `log`.
    """

    def __init__(self, role, url, log):
        self.role, self._url, self.log = role, url, log
        self._process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        return self._process.poll() is None

    def start(self):
        with self.log.open("ab") as log:
            command = [sys.executable, "-m", "tests.faults.node", self.role, self._url]
            self._process = subprocess.Popen(
                command, cwd=_ROOT, stdin=subprocess.PIPE, stderr=log, process_group=0
            )
        return self

    def kill(self):
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
        self._process.communicate()

    def kill_alone(self):
        """Its watchdog lives on, hands back its tasks and ends."""
        self._process.kill()
        self._process.communicate()

    def pause(self):
        os.killpg(self.pid, signal.SIGSTOP)

    def resume(self):
        os.killpg(self.pid, signal.SIGCONT)


async def serve(role, url):
    while True:
        try:
            async with (
                mesh.connect(APP, url) as app,
                app.serve(None if role == "router" else workers, router=role != "worker"),
            ):
                # Its input closes when whoever started it ends, however that happens.
                await asyncio.to_thread(sys.stdin.read)
                return
        except (mesh.Timeout, mesh.Unavailable) as error:
            logging.warning("could not start: %s", error)
            await asyncio.sleep(0.5)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(serve(*sys.argv[1:]))
