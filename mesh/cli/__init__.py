"""The `mesh` command."""


def main() -> None:
    from mesh.cli.dispatch import dispatch
    from mesh.cli.process.exiting import run_process
    from mesh.telemetry.environment import drop_bad_variables

    for warning in drop_bad_variables():
        from mesh.cli.render.output import say

        say(warning, "yellow")
    run_process(dispatch)
