"""The client without `await`, for Django, Flask and scripts."""

from mesh.sync.client import App, DeadLetters, Job, Subscription, connect

__all__ = ["App", "DeadLetters", "Job", "Subscription", "connect"]
