"""The `mesh_app` fixture. Every pytest run loads this file, so it imports little."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from mesh.testing import SyncTestApp


@pytest.fixture
def mesh_app() -> Iterator[Callable[..., "SyncTestApp"]]:
    """`mesh_app(flow, workers)` serves a flow in memory, on a virtual clock, for this test."""
    from mesh.testing import serve_sync

    with ExitStack() as apps:

        def start(*arguments: Any, **options: Any) -> "SyncTestApp":
            return apps.enter_context(serve_sync(*arguments, **options))

        yield start
