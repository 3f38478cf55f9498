"""The narrow port to JetStream, its in-memory twin, and the local server."""
