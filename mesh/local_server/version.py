"""Which servers are new enough."""

import re

from mesh.errors import ServerError

# Message schedules came with 2.12; until 2.12.9 a restart could corrupt them.
MINIMUM_VERSION = "2.12.9"

Version = tuple[int, ...]


def version_in(text: str) -> Version:
    """Empty if the text holds none."""
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else ()


def require_version(text: str, where: str) -> None:
    """Raise ServerError unless `text` holds a new enough version. `where` is a path or a URL."""
    needed = f"mesh needs nats-server {MINIMUM_VERSION} or newer"
    if not (version := version_in(text)):
        raise ServerError(f"{where} reports no version ({text.strip()[:80]!r}); {needed}.")
    if version < version_in(MINIMUM_VERSION):
        found = ".".join(map(str, version))
        raise ServerError(f"{where} is nats-server {found}, but {needed}. Upgrade it.")
