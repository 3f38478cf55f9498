"""Real nats-servers on loopback that a test can stop, kill, pause and start again."""

import functools
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
import weakref
from contextlib import closing, suppress
from pathlib import Path

from mesh.transport.local.binary import server_binary

HOST = "127.0.0.1"
_TIMEOUT_SECONDS = 60
_binary = functools.cache(server_binary)


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def _reserve_port(owner):
    """A port that the system hands to nobody else while `owner` lives, yet a server can listen on.

    Tests run side by side, so a port that is merely free may be taken by the time of a restart.
    """
    if sys.platform != "linux":  # Elsewhere, two sockets cannot bind the same address.
        return free_port()
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind((HOST, 0))
    weakref.finalize(owner, reservation.close)
    return reservation.getsockname()[1]


class Server:
    """A server with JetStream and its store in `directory`. `config` is added to its settings.

    A `jetstream { … }` block in `config` replaces the one that `fsync` adds. Output goes to `log`.
    """

    def __init__(self, directory, *, config="", fsync=False):
        self.directory = Path(directory)
        self.config = config
        self.fsync = fsync
        self.port = _reserve_port(self)
        self.url = f"nats://{HOST}:{self.port}"
        self.log = self.directory / "server.log"
        self._process = None
        self._paused = False

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    def start(self):
        """Return once clients can connect and the store is loaded. Does nothing if it runs."""
        if self.running:
            return self
        self._paused = False
        self.directory.mkdir(parents=True, exist_ok=True)
        sync = "jetstream { sync_interval: always }\n" if self.fsync else ""
        (self.directory / "server.conf").write_text(
            f"listen: {HOST}:{self.port}\n{sync}{self.config}\n"
        )
        with self.log.open("ab") as log:
            offset = log.tell()
            self._process = subprocess.Popen(
                [_binary(), "--config=server.conf", "--jetstream", "--store_dir=store"],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while b"Server is ready" not in self.log.read_bytes()[offset:]:
            if not self.running or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"nats-server did not start:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.002)
        return self

    def stop(self):
        """Shut down cleanly, also when paused. Does nothing if it does not run."""
        if self.running:
            self._process.terminate()
            self.resume()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
            self.kill()

    def kill(self):
        if self.running:
            self._process.kill()
            self._process.wait()

    def pause(self):
        """Freeze the server: its connections stay open, and nothing answers."""
        if not self._paused:
            self._process.send_signal(signal.SIGSTOP)
            # Until every thread has stopped, one of them could still answer.
            os.waitpid(self.pid, os.WUNTRACED)
            self._paused = True

    def resume(self):
        self._process.send_signal(signal.SIGCONT)
        self._paused = False


class Cluster:
    """`size` servers that form one JetStream cluster."""

    def __init__(self, directory, size=3, *, fsync=False):
        ports = [_reserve_port(self) for _ in range(size)]
        self._monitor_ports = [_reserve_port(self) for _ in range(size)]
        routes = ", ".join(f'"nats://{HOST}:{port}"' for port in ports)
        self.servers = [
            Server(
                Path(directory) / f"node-{index}",
                config=f"server_name: node-{index}\n"
                f"http: {HOST}:{self._monitor_ports[index]}\n"
                f"cluster {{ name: test, listen: {HOST}:{port}, routes: [{routes}] }}",
                fsync=fsync,
            )
            for index, port in enumerate(ports)
        ]
        self.url = ",".join(server.url for server in self.servers)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        """Start the servers that do not run, and wait until the cluster can place streams."""
        try:
            for server in self.servers:
                server.start()
            self._wait_for_leader()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        for server in self.servers:
            server.stop()

    def _wait_for_leader(self):
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not self._is_formed():
            if time.monotonic() > deadline:
                raise RuntimeError(f"No meta leader: see {self.servers[0].log}")
            time.sleep(0.02)

    def _is_formed(self):
        views = [self._meta_group(port) for port in self._monitor_ports]
        leaders = {view.get("leader") for view in views}
        # Only the leader lists its peers. Until it has heard from all, it cannot place replicas.
        peers = [peer for view in views for peer in view.get("replicas", []) if peer["current"]]
        return len(leaders) == 1 and all(leaders) and len(peers) >= len(self.servers) - 1

    @staticmethod
    def _meta_group(monitor_port):
        with closing(http.client.HTTPConnection(HOST, monitor_port, timeout=10)) as connection:
            connection.request("GET", "/jsz")
            return json.load(connection.getresponse()).get("meta_cluster", {})
