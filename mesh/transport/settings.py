"""How to reach and log in to a server: from arguments, else from the environment."""

import os
import re
import ssl
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from mesh.arguments import require_known
from mesh.errors import InvalidOption
from mesh.names import is_topic

_LOGIN = ("user", "password", "token", "credentials", "nkey_seed")
_FILES = ("credentials", "tls_ca", "tls_cert", "tls_key")


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """Each field that is not given is read from `MESH_<FIELD>`, such as `MESH_TLS_CA`.

    No error repeats a value: even a path may be a secret that was put in the wrong place.
    """

    url: str | None = field(default=None, repr=False)
    """One URL, or several of a cluster with commas between. None is the local server."""
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    credentials: str | Path | None = field(default=None, repr=False)
    """The path of a `.creds` file."""
    nkey_seed: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None
    tls_ca: str | Path | None = None
    tls_cert: str | Path | None = None
    tls_key: str | Path | None = field(default=None, repr=False)
    domain: str | None = None
    inbox_prefix: str | None = None

    @classmethod
    def of(cls, **given: Any) -> "Settings":
        names = [each.name for each in fields(cls)]
        require_known(given, names)
        values = {name: value for name, value in given.items() if value not in (None, "")}
        url = values.get("url") or os.environ.get("MESH_URL")
        # A login comes whole from one place: the arguments, else the URL, else the environment.
        has_login = "@" in str(url) or not values.keys().isdisjoint(_LOGIN)
        for name in names:
            text = os.environ.get(f"MESH_{name.upper()}")
            if text and name != "tls" and not (has_login and name in _LOGIN):
                values.setdefault(name, text)
        return cls(**values)

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            value = getattr(self, name)
            if value is None:
                continue
            if name == "tls":
                if not isinstance(value, ssl.SSLContext):
                    raise InvalidOption("tls must be an ssl.SSLContext; or use a tls:// URL")
            elif not isinstance(value, str | os.PathLike if name in _FILES else str):
                raise InvalidOption(f"{name} must be text, not a {type(value).__name__}")
            elif name in ("domain", "inbox_prefix") and not is_topic(value):
                raise InvalidOption(f"{name} must be letters, digits, '-' or '_'")
        if (self.user is None) != (self.password is None):
            raise InvalidOption("user and password must be given together")
        if self.tls_key is not None and self.tls_cert is None:
            raise InvalidOption("tls_key needs tls_cert")

    def resolved(self) -> tuple["Settings", list[str]]:
        """The settings with any login moved out of the URLs, and the URLs, now safe to show."""
        texts = [text.strip() for text in (self.url or "").split(",")]
        settings, addresses, is_secure = self, [], False
        for index, text in enumerate(texts):
            try:
                parts = urlsplit(text if "://" in text else "nats://" + text)
                host, port = parts.hostname or "", parts.port
                # A bare comma, slash, ? or # in a password makes a piece of it look like a host.
                is_fragment = index > 0 and "@" in text and "://" not in text
                if is_fragment or parts.path.strip("/") or parts.query or parts.fragment:
                    raise ValueError
                if parts.scheme not in ("nats", "tls") or not re.fullmatch(r"[\w.:%-]+", host):
                    raise ValueError
            except ValueError:
                raise InvalidOption(
                    "the server URL must look like nats://host:4222 or tls://host:4222, "
                    "with any password in it percent-encoded"
                ) from None
            addresses.append(f"{f'[{host}]' if ':' in host else host}:{port or 4222}")
            is_secure |= parts.scheme == "tls"
            if not parts.username or any(getattr(settings, name) for name in _LOGIN):
                continue
            if parts.password is None:
                settings = replace(settings, token=unquote(parts.username))
            else:
                user, password = unquote(parts.username), unquote(parts.password)
                settings = replace(settings, user=user, password=password)
        # One server that needs TLS is enough: the same login goes to all of them.
        return settings, [f"{'tls' if is_secure else 'nats'}://{each}" for each in addresses]
