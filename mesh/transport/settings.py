"""How to reach and log in to a server: from arguments, else from the environment."""

import os
import ssl
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from mesh.errors import InvalidOption
from mesh.names import closest


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """Each field that is not given is read from `MESH_<FIELD>`, such as `MESH_TLS_CA`."""

    url: str | None = field(default=None, repr=False)
    """One URL, or several of a cluster with commas between. None is the local server."""
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    credentials: str | Path | None = None
    """The path of a `.creds` file."""
    nkey_seed: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None
    tls_ca: str | Path | None = None
    tls_cert: str | Path | None = None
    tls_key: str | Path | None = None
    domain: str | None = None
    inbox_prefix: str | None = None

    @classmethod
    def of(cls, **given: Any) -> "Settings":
        names = [each.name for each in fields(cls)]
        for name in given.keys() - names:
            guess = closest(name, names)
            raise InvalidOption(
                f"unknown option {name}" + (f"; did you mean {guess}?" if guess else "")
            )
        values: dict[str, Any] = {
            name: given.get(name) or os.environ.get(f"MESH_{name.upper()}") or None
            for name in names
        }
        return cls(**values | {"tls": given.get("tls")})

    def resolved(self) -> tuple["Settings", list[str]]:
        """The settings with any login moved out of the URLs, and the URLs, now safe to show."""
        settings, urls = self, []
        for text in (self.url or "").split(","):
            try:
                parts = urlsplit(text.strip() if "://" in text else "nats://" + text.strip())
                if parts.scheme not in ("nats", "tls") or not parts.hostname or parts.query:
                    raise ValueError
                host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
                urls.append(f"{parts.scheme}://{host}:{parts.port or 4222}")
            except ValueError:
                # The text may hold a password, so it is not repeated.
                raise InvalidOption(
                    "the server URL must look like nats://host:4222 or tls://host:4222, "
                    "with any password in it percent-encoded"
                ) from None
            if parts.username and parts.password is not None:
                user, password = unquote(parts.username), unquote(parts.password)
                settings = replace(settings, user=user, password=password)
            elif parts.username:
                settings = replace(settings, token=unquote(parts.username))
        return settings, urls

    def client_options(self) -> dict[str, Any]:
        options = {
            "user": self.user,
            "password": self.password,
            "token": self.token,
            "user_credentials": self._credentials_file(),
            "nkeys_seed_str": self.nkey_seed,
            "tls": self.tls or self._tls_from_files(),
        }
        return {name: value for name, value in options.items() if value is not None}

    def _credentials_file(self) -> str | None:
        if self.credentials is None:
            return None
        try:
            text = Path(self.credentials).read_bytes()
        except OSError as error:
            raise InvalidOption(f"cannot read credentials: {error}") from None
        # nats-py would search a file without this line for ever.
        if b"BEGIN NATS USER JWT" not in text:
            raise InvalidOption(f"credentials: {self.credentials} is not a NATS .creds file")
        return str(self.credentials)

    def _tls_from_files(self) -> ssl.SSLContext | None:
        if self.tls_ca is None and self.tls_cert is None:
            return None
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
            if self.tls_cert is not None:
                context.load_cert_chain(self.tls_cert, self.tls_key)
        except OSError as error:
            raise InvalidOption(f"cannot read tls_ca, tls_cert or tls_key: {error}") from None
        return context
