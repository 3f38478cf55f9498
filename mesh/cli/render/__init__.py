"""Text and drawings for the terminal. Nothing here talks to a server."""
