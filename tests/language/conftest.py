from contextlib import AsyncExitStack

import pytest

from tests.language.stage import Stage


@pytest.fixture
async def live(app):
    """A `Stage` in real time, on each transport in turn."""
    async with AsyncExitStack() as stack:
        yield Stage(app, stack)
