"""The test app for plain `def` tests."""

from datetime import datetime
from functools import partial
from typing import Any

from mesh import sync
from mesh.client.app import App
from mesh.flow.load import Source
from mesh.flow.model import Flow
from mesh.sync.link import Link
from mesh.sync.mirror import Mirror, blocking
from mesh.testing.app import TestApp, serve
from mesh.testing.clock import VirtualClock
from mesh.worker.workers import Workers


class SyncClock(Mirror):
    def _original(self, app: App) -> VirtualClock:
        assert isinstance(app, TestApp)
        return app.clock

    def now(self) -> datetime:
        return self._original(self._link.portal.target).now()

    advance = blocking(VirtualClock.advance)
    settle = blocking(VirtualClock.settle)


class SyncTestApp(sync.App):
    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.clock = SyncClock(link)


def serve_sync(flow: Source | Flow, workers: Workers | None = None, **options: Any) -> SyncTestApp:
    """`serve` without `await`. Use the app in a `with` block, or close it."""
    return SyncTestApp(Link(partial(serve, flow, workers, **options)))
