"""The two disks: this machine's, and the same with a delay added to each sync by strace."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.work import running

DISKS = {"local": "This disk", "slow": "With 1 ms added to each sync"}
STRACE = (
    *("strace", "-D", "-f", "-qq", "--seccomp-bpf", "-e", "signal=none"),
    # Until a new thread makes a traced call, strace stops it at every call, which slows threads
    # that never sync. The last two are calls that a thread makes as it starts.
    *("-e", "trace=fsync,fdatasync,set_robust_list,sigaltstack"),
    *("-e", "inject=fsync,fdatasync:delay_exit=1000"),
)


@dataclass
class Storage:
    """The process that writes an engine's data."""

    pid: int
    trace: Path | None = None

    def costs(self):
        """The syncs that it and its children have begun. Only the slow disk counts them."""
        return {"syncs": self.trace.read_bytes().count(b"sync(")} if self.trace else {}


@contextmanager
def running_on(disk, *command, user=None, **options):
    if disk == "local":
        with running(*command, user=user, **options) as process:
            yield Storage(process.pid)
        return
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        trace = Path(folder, "trace")
        # With -D the command is the child, and strace ends after it and its children. All of
        # them inherit the pipe, so it closes when the last has ended.
        ended, inherited = os.pipe()
        try:
            traced = (*STRACE, "-o", trace, *command)
            with running(*traced, user=user, pass_fds=[inherited], **options) as process:
                yield Storage(process.pid, trace)
        finally:
            os.close(inherited)
            os.read(ended, 1)
            os.close(ended)
