"""Which apps a server has. A misspelt name must be refused, not read as an empty app."""

from contextlib import suppress

from mesh.errors import PermissionDenied, UnknownApp
from mesh.names import closest
from mesh.runtime.backend import Backend
from mesh.runtime.retries import patiently
from mesh.transport.layout import app_of_stream
from mesh.transport.port import Transport


async def app_names(transport: Transport) -> list[str]:
    streams = await patiently("list the apps", transport.stream_names)
    return sorted(name for name in map(app_of_stream, streams) if name is not None)


async def require_app(backend: Backend) -> None:
    """Raise `UnknownApp` unless the app has been deployed or served."""
    if not backend.catalog.record:
        await patiently("read the app", backend.catalog.refresh)
    if not backend.catalog.record:
        advice = await other_app_hint(backend) or ": deploy its flow first"
        raise UnknownApp(f"the server has no app {backend.layout.app}{advice}")


async def require_deployed(backend: Backend) -> None:
    """Raise `UnknownApp` unless the app has a flow: serving a misspelt name creates an app too."""
    catalog = backend.catalog
    await patiently("read the app", catalog.current)
    await require_app(backend)
    if catalog.active_version is None and not await patiently("read the app", catalog.versions):
        advice = await other_app_hint(backend) or ": deploy its flow first"
        raise UnknownApp(f"nothing is deployed to the app {backend.layout.app}{advice}")


async def other_app_hint(backend: Backend) -> str:
    """The end of a message about an app without a flow; empty if no other app's name is close."""
    name, others = backend.layout.app, {}
    # A narrow login may not list the server's streams.
    with suppress(PermissionDenied):
        others = {each.lower(): each for each in await app_names(backend.transport) if each != name}
    guess = closest(name.lower(), others)
    return f"; did you mean {others[guess]}?" if guess else ""
