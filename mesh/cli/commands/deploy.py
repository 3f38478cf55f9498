"""`mesh deploy` and `mesh activate`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from mesh.cli.connecting import connected
from mesh.cli.flows import read_flow
from mesh.cli.options import COMMON, Common
from mesh.cli.output import print_done


async def deploy(
    flow: Path,
    /,
    *,
    activate: Annotated[bool, Parameter(negative="--no-activate")] = True,
    common: Common = COMMON,
) -> None:
    """Store a flow as a version, and make new jobs use it.

    Parameters
    ----------
    flow
        The flow file.
    activate
        Whether new jobs are to use this version.
    """
    loaded = read_flow(flow)
    async with connected(common, loaded) as app:
        await app.deploy(loaded, activate)
        active = app.backend.catalog.active_version == loaded.version
    print_done(
        {"app": app.name, "version": loaded.version, "active": active, "topics": [*loaded.graphs]},
        common.json,
        f"Deployed {app.name} version {loaded.version}; it is {'' if active else 'not '}active.",
    )


async def activate(version: str, /, *, common: Common = COMMON) -> None:
    """Make new jobs use a deployed version.

    Parameters
    ----------
    version
        A deployed version. Running jobs keep theirs.
    """
    async with connected(common) as app:
        await app.activate(version)
    print_done(
        {"app": app.name, "version": version, "active": True},
        common.json,
        f"New jobs of {app.name} use version {version}.",
    )
