import pytest

from mesh.store import retries


@pytest.fixture
def impatient(monkeypatch):
    """Callers give up after a moment instead of outlasting an election."""
    monkeypatch.setattr(retries, "CALLER_RETRY_SECONDS", 0.3)
