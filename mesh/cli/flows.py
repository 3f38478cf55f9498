"""Flow files, as the commands load and deploy them."""

from pathlib import Path
from typing import TYPE_CHECKING

from mesh.cli.failure import FAILED, WRONG_CALL, Failure
from mesh.cli.output import messages, say
from mesh.cli.problems import print_problems
from mesh.errors import FlowError, VersionConflict
from mesh.flow.load import load_flow, restore_flow
from mesh.flow.model import Flow
from mesh.flow.scalars import MAX_VERSION_CHARACTERS

if TYPE_CHECKING:
    from mesh.client.app import App

_DIGEST_CHARACTERS = 8


def read_flow(path: Path) -> Flow:
    """Load a flow and show its warnings."""
    try:
        flow = load_flow(path)
    except FlowError as error:
        status = FAILED if path.exists() else WRONG_CALL
        raise Failure(status=status, problems=error.problems) from None
    print_problems(flow.warnings, messages())
    return flow


async def deploy_edited(app: "App", flow: Flow) -> Flow:
    """Deploy a flow that may have been edited without a new `version`. Versions never change, so
    such a flow gets one of its own, the same whenever its content is."""
    try:
        return await app.deploy(flow)
    except VersionConflict:
        suffix = f"+{flow.digest[:_DIGEST_CHARACTERS]}"
        version = flow.version[: MAX_VERSION_CHARACTERS - len(suffix)] + suffix
    say(f"Version {flow.version} is deployed with other content, so this is {version}.", "yellow")
    stored = flow.stored | {"app": flow.stored["app"] | {"version": version}}
    return await app.deploy(restore_flow(stored))
