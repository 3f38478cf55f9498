"""Flow files, as the commands load them."""

from pathlib import Path

from mesh.cli.failure import FAILED, WRONG_CALL, Failure
from mesh.cli.render.output import messages
from mesh.cli.render.problems import print_problems
from mesh.errors import FlowError
from mesh.flow.load import load_flow
from mesh.flow.model import Flow


def read_flow(path: Path) -> Flow:
    """Load a flow and show its warnings."""
    try:
        flow = load_flow(path)
    except FlowError as error:
        status = FAILED if path.exists() else WRONG_CALL
        raise Failure(status=status, problems=error.problems) from None
    print_problems(flow.warnings, messages())
    return flow
