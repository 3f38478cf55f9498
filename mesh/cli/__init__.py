"""The `mesh` command."""


def main() -> None:
    from mesh.cli.dispatch import dispatch
    from mesh.cli.process import run_process

    run_process(dispatch)
