"""Which servers are new enough."""

import re

from mesh.errors import ServerError

# Message schedules came with 2.12; until 2.12.9 a restart could corrupt them.
MINIMUM_VERSION = "2.12.9"


def require_version(text: str, where: str) -> None:
    """Raise ServerError unless `text` holds a new enough version. `where` is a path or a URL."""
    found = re.search(r"\d+\.\d+\.\d+", text)
    needed = f"mesh needs nats-server {MINIMUM_VERSION} or newer"
    if found is None:
        raise ServerError(f"{where} reports no version ({text.strip()[:80]!r}); {needed}.")
    if _numbers(found[0]) < _numbers(MINIMUM_VERSION):
        raise ServerError(f"{where} is nats-server {found[0]}, but {needed}. Upgrade it.")


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
