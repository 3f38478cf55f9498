"""Durable workflows for Python: YAML graphs over NATS JetStream."""
