import shutil
import sys
import time
from pathlib import Path

import pytest

from benchmarks.disk import running_on

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")

PROGRAM = """
import os, pathlib, signal, sys
with open("data", "w") as file:
    os.fsync(file)
    if os.fork() == 0:
        os.fdatasync(file)
        os._exit(0)
    os.wait()
    os.fsync(file)
pathlib.Path("done").touch()
signal.pause()
"""


def open_files(pid):
    try:
        return list(Path(f"/proc/{pid}/fd").iterdir())
    except FileNotFoundError:
        return []


def test_the_slow_disk_delays_and_counts_syncs_and_ends_with_its_server(tmp_path):
    with running_on("slow", sys.executable, "-c", PROGRAM, cwd=tmp_path) as storage:
        deadline = time.monotonic() + 60
        while not (tmp_path / "done").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert storage.costs() == {"syncs": 3}
        assert storage.trace.read_text().count("DELAYED") == 3
        status = Path(f"/proc/{storage.pid}/status").read_text()
        tracer = status.partition("TracerPid:")[2].split()[0]
        assert open_files(tracer)
    # strace may still be a zombie, which has no files.
    assert open_files(storage.pid) == open_files(tracer) == []
