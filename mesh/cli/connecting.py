"""From the common options to an `App`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mesh.cli.failure import WRONG_CALL, Failure
from mesh.cli.options import Common
from mesh.cli.output import say
from mesh.client.app import App
from mesh.client.connect import app_names, only_app, open_transport, require_app_id
from mesh.errors import UnknownApp
from mesh.flow.model import Flow
from mesh.transport.port import Transport

_POLL_SECONDS = 0.2


@asynccontextmanager
async def connected(
    common: Common, flow: Flow | None = None, *, wait_for_app: bool = False
) -> AsyncIterator[App]:
    """The flow's app, else the one that is named, else the only one."""
    name = common.app or None
    if flow is not None:
        if name not in (None, flow.app):
            message = f"the flow is for the app {flow.app}, but --app or MESH_APP says {name}"
            raise Failure(message, WRONG_CALL)
        name = flow.app
    if name is not None:
        require_app_id(name)
    async with (
        open_transport(common.url) as transport,
        App(transport, name or await _only_app(transport, wait_for_app)) as app,
    ):
        yield app


async def _only_app(transport: Transport, wait: bool) -> str:
    if wait and not await app_names(transport):
        say("The server has no app yet; waiting for the first to be deployed.")
        while not await app_names(transport):
            await asyncio.sleep(_POLL_SECONDS)
    try:
        return await only_app(transport)
    except UnknownApp as error:
        if await app_names(transport):
            raise Failure(str(error), WRONG_CALL) from None
        raise
