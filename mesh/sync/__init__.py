"""The client without `await`, for Django, Flask and scripts."""

from mesh.sync.client import App, DeadLetters, Job, Subscription, connect
from mesh.sync.search import Jobs, Search

__all__ = ["App", "DeadLetters", "Job", "Jobs", "Search", "Subscription", "connect"]
