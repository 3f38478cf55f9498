"""The port on a real NATS server."""
