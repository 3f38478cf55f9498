"""Taking tasks and calls, and running users' handlers."""
