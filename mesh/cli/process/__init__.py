"""The process that a command runs in: its exit, event loop, logs and imported user code."""
