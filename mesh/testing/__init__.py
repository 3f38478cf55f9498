"""Test flows without a server: the same `App`, in memory, on a virtual clock."""

from mesh.testing.app import TestApp, VirtualClock, connect

__all__ = ["TestApp", "VirtualClock", "connect"]
