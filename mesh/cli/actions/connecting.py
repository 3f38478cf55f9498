"""From the common options to an `App`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mesh.cli.failure import WRONG_CALL, Failure
from mesh.cli.options import Common
from mesh.cli.render.output import say
from mesh.client.admin import Admin
from mesh.client.app import App
from mesh.client.connect import require_app_id
from mesh.client.server import Server, open_server
from mesh.errors import PermissionDenied, UnknownApp
from mesh.flow.model import Flow

_POLL_SECONDS = 0.2


@asynccontextmanager
async def connected(
    common: Common,
    flow: Flow | None = None,
    *,
    before_deploy: bool = False,
    wait_for_app: bool = False,
) -> AsyncIterator[App]:
    """Connect to the flow's app, else the one that `--app` names, else the server's only one.

    An app without a flow is refused, so that a misspelt name is not taken for an empty app. That
    check is skipped for a command that brings a `flow`, or that may run `before_deploy`.
    """
    name = common.app or None
    if flow is not None:
        if name not in (None, flow.app):
            message = f"the flow is for the app {flow.app}, but --app or MESH_APP says {name}"
            raise Failure(message, WRONG_CALL)
        name = flow.app
    if name is not None:
        require_app_id(name)
    async with (
        open_server(common.url) as server,
        server.app(name or await _only_app(server, wait_for_app)) as app,
    ):
        if flow is None and not before_deploy:
            await Admin(app).require_deployed()
        yield app


async def say_if_idle(app: App) -> None:
    """Warn if the app has no active version. For commands that may start before the deploy."""
    try:
        # A worker's login may lack the permission to list the versions.
        with suppress(PermissionDenied):
            await Admin(app).require_deployed()
    except UnknownApp as error:
        say(f"warning: {error}", "yellow")
        return
    if Admin(app).active_version is None:
        say(f"warning: {app.name} has no active version, so no job can start", "yellow")


async def _only_app(server: Server, wait: bool) -> str:
    if not (names := await server.app_names()):
        if not wait:
            raise UnknownApp("the server has no app yet: deploy a flow first")
        say("The server has no app yet; waiting for the first to be deployed.")
        while not (names := await server.app_names()):
            await asyncio.sleep(_POLL_SECONDS)
    if len(names) > 1:
        message = f"the server has several apps; choose one with --app: {', '.join(names)}"
        raise Failure(message, WRONG_CALL)
    return names[0]
