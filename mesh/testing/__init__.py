"""Test flows without a server: the same `App`, in memory, on a virtual clock."""

from mesh.testing.app import TestApp, connect, serve
from mesh.testing.blocking import SyncTestApp, serve_sync
from mesh.testing.clock import VirtualClock
from mesh.testing.fakes import Fake, FakeWorkers

__all__ = [
    "Fake",
    "FakeWorkers",
    "SyncTestApp",
    "TestApp",
    "VirtualClock",
    "connect",
    "serve",
    "serve_sync",
]
