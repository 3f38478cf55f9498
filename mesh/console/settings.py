"""What the console is told by its environment."""

import os
import re
import secrets
from dataclasses import dataclass, field

from mesh.errors import InvalidOption

TOKEN = "MESH_CONSOLE_TOKEN"
TRACE_URL = "MESH_TRACE_URL"


@dataclass(frozen=True, slots=True)
class Settings:
    token: str = field(repr=False)
    is_token_random: bool
    trace_url: str | None

    @classmethod
    def from_environment(cls) -> "Settings":
        token, trace_url = os.environ.get(TOKEN, "").strip(), os.environ.get(TRACE_URL)
        if not re.fullmatch(r"[!-~]*", token):
            raise InvalidOption(f"{TOKEN} must be printable ASCII without spaces")
        if trace_url and not (re.match(r"https?://", trace_url) and "{trace_id}" in trace_url):
            raise InvalidOption(
                f"{TRACE_URL} must be an http or https URL that holds {{trace_id}}, "
                "such as http://localhost:16686/trace/{trace_id}"
            )
        return cls(token or secrets.token_urlsafe(24), not token, trace_url or None)
