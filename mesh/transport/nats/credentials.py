"""Loading the credentials and certificates that the settings name, as options for nats-py."""

import re
import ssl
from pathlib import Path
from typing import Any

import nkeys  # type: ignore[import-untyped]
from nats.aio.client import RawCredentials

from mesh.errors import InvalidOption
from mesh.transport.settings import Settings

_CREDENTIALS = re.compile(r"BEGIN NATS USER JWT-+\s+(\S+).*BEGIN USER NKEY SEED-+\s+(\S+)", re.S)


def client_options(settings: Settings) -> dict[str, Any]:
    return {
        "user": settings.user,
        "password": settings.password,
        "token": settings.token,
        "user_credentials": _read_credentials(settings),
        "nkeys_seed_str": settings.nkey_seed and _checked_seed(settings.nkey_seed, "nkey_seed"),
        "tls": settings.tls or _tls_from_files(settings),
    }


def _read_credentials(settings: Settings) -> RawCredentials | None:
    if settings.credentials is None:
        return None
    try:
        found = _CREDENTIALS.search(Path(settings.credentials).read_text(errors="replace"))
    except OSError as error:
        raise InvalidOption(
            f"cannot read the file that credentials names: {error.strerror}"
        ) from None
    if found is None:
        raise InvalidOption("the file that credentials names is not a NATS .creds file")
    # nats-py loops for ever on a file with an unexpected layout, so it gets a clean copy.
    seed = _checked_seed(found[2], "the seed in credentials")
    return RawCredentials(f"BEGIN NATS USER JWT\n{found[1]}\nBEGIN USER NKEY SEED\n{seed}\n")


def _tls_from_files(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_ca is None and settings.tls_cert is None:
        return None
    names = "tls_ca"
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca)
        if settings.tls_cert is not None:
            names = "tls_cert and tls_key"
            # Without a password, OpenSSL would ask the terminal for that of a locked key.
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise InvalidOption(f"cannot load {names}: {error.strerror}") from None
    return context


def _checked_seed(seed: str, name: str) -> str:
    try:
        nkeys.from_seed(bytearray(seed.strip().encode()))
    except (nkeys.NkeysError, ValueError):
        raise InvalidOption(f"{name} is not an NKey seed, which starts with SU") from None
    return seed.strip()
