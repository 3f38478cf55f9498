"""nats-server for one case, with a sync on every write and its data in a new folder."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.disk import Storage, running_on
from benchmarks.work import free_port, wait_for_port
from mesh.local_server.binary import server_binary
from tests.support.servers import Cluster


@contextmanager
def server_on(disk, nodes=1):
    """Gives the URL and the `Storage`. A cluster is always on this disk, and gives one node's."""
    with tempfile.TemporaryDirectory() as folder:
        if nodes > 1:
            with Cluster(folder, nodes, fsync=True) as cluster:
                yield cluster.url, Storage(cluster.servers[0].pid)
            return
        port, config = free_port(), Path(folder, "server.conf")
        jetstream = f'jetstream {{ store_dir: "{folder}", sync_interval: always }}'
        config.write_text(f"listen: 127.0.0.1:{port}\n{jetstream}\n")
        command = (server_binary(), "--config", config)
        with running_on(disk, *command, stderr=subprocess.DEVNULL) as storage:
            wait_for_port(port)
            yield f"nats://127.0.0.1:{port}", storage
