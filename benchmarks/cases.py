"""What `make bench` runs: each engine, the work that it does, and on which disks."""

from dataclasses import dataclass, field

from benchmarks.disk import DISKS

JOBS = ("three", "alone")
COMPARED = (*JOBS, "parallel", "loop", "signal", "services")
HEAVY = ("backlog", "sustained")
"""For mesh in both layouts, and the fastest peer."""
WORK = (*COMPARED, *HEAVY, "async_loop", "queued")


@dataclass(frozen=True)
class Case:
    module: str
    """In `benchmarks`. Its `start` takes the options."""
    work: tuple[str, ...]
    options: dict = field(default_factory=dict)
    disks: tuple[str, ...] = tuple(DISKS)

    @property
    def is_peer(self):
        return self.module.startswith("peers.")


CASES = {
    "mesh": Case("mesh_driver", (*COMPARED, *HEAVY, "async_loop")),
    "restate": Case("peers.restate_peer", (*COMPARED, *HEAVY)),
    "mesh-apart": Case("mesh_driver", (*COMPARED, *HEAVY, "queued"), {"layout": "apart"}),
    "dbos": Case("peers.dbos_peer", COMPARED),
    "bare": Case("bare", JOBS),
    "bare-apart": Case("bare", JOBS, {"layout": "apart"}),
    "mesh-routers": Case("mesh_driver", ("three",), {"layout": "three routers"}),
    "mesh-traced": Case("traced", ("three",), disks=("local",)),
    "mesh-cluster": Case("mesh_driver", JOBS, {"nodes": 3}, disks=("local",)),
    "bare-cluster": Case("bare", JOBS, {"nodes": 3}, disks=("local",)),
}
