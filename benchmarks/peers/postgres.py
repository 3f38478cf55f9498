"""PostgreSQL from Debian's packages, with its data in a new folder."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.disk import running_on
from benchmarks.work import free_port, wait_for_port

SETTINGS = (
    "--listen_addresses=127.0.0.1",
    "--shared_buffers=1GB",
    "--max_wal_size=4GB",
    "--jit=off",
)
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@contextmanager
def postgres(disk):
    """Gives the URL and the `Storage`."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    port, user = free_port(), "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, **QUIET}
        create = (programs / "initdb", "-D", folder, "-U", "bench", "-A", "trust")
        subprocess.run(create, check=True, **options)
        serve = (programs / "postgres", "-D", folder, "-p", port, "-k", folder, *SETTINGS)
        with running_on(disk, *serve, **options) as storage:
            wait_for_port(port)
            is_ready = (programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port))
            while subprocess.run(is_ready).returncode:
                time.sleep(0.1)
            yield f"postgresql://bench:none@127.0.0.1:{port}/bench", storage
