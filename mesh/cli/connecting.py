"""From the common options to an `App`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mesh.cli.failure import WRONG_CALL, Failure
from mesh.cli.options import Common
from mesh.cli.output import say
from mesh.client.app import App
from mesh.client.connect import only_app, open_transport, require_app_id
from mesh.errors import PermissionDenied, UnknownApp
from mesh.flow.model import Flow
from mesh.store.apps import app_names, require_deployed
from mesh.transport.nats.jetstream import JetStreamTransport
from mesh.transport.port import Transport
from mesh.transport.settings import Settings

_POLL_SECONDS = 0.2


@asynccontextmanager
async def connected(
    common: Common,
    flow: Flow | None = None,
    *,
    before_deploy: bool = False,
    wait_for_app: bool = False,
) -> AsyncIterator[App]:
    """The flow's app, else the one that is named, else the only one.

    An app to which nothing is deployed is refused, so no command reads a misspelt name as an empty
    app, or creates it. The exceptions are a command that brings a `flow`, and one that may run
    `before_deploy`.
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
        open_transport(common.url) as transport,
        App(transport, name or await _only_app(transport, wait_for_app)) as app,
    ):
        if flow is None and not before_deploy:
            await require_deployed(app.backend)
        yield app


def is_local(common: Common) -> bool:
    return Settings.of(url=common.url).url is None


def server_name(common: Common, app: App) -> str:
    """The server's URLs without their login, or the local server's folder."""
    transport = app.backend.transport
    if isinstance(transport, JetStreamTransport) and transport.folder is not None:
        return f"the local server in {transport.folder}"
    settings, urls = Settings.of(url=common.url).resolved()
    return ",".join(urls) + (f" (domain {settings.domain})" if settings.domain else "")


async def say_if_idle(app: App) -> None:
    """Warn if the app has no active version. For commands that may start before the deploy."""
    try:
        # A worker's narrow login may not list the versions.
        with suppress(PermissionDenied):
            await require_deployed(app.backend)
    except UnknownApp as error:
        say(f"warning: {error}", "yellow")
        return
    if app.backend.catalog.active_version is None:
        say(f"warning: {app.name} has no active version, so no job can start", "yellow")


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
