"""The client: `App` and `Job` for users' programs, and what the commands and console use."""
