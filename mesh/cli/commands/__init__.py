"""The commands. `mesh.cli.dispatch` lists them, and imports only the one that is called."""
