"""NKeys, signed claims and certificates, made afresh for each test."""

import base64
import binascii
import json
import os
import subprocess

import nkeys

from tests.support.servers import HOST

_KINDS = {"operator": 14 << 3, "account": 0, "user": 20 << 3}
_SEED = 18 << 3


class Key:
    def __init__(self, kind):
        self.kind = kind
        raw = bytes([_SEED | _KINDS[kind] >> 5, (_KINDS[kind] & 31) << 3]) + os.urandom(32)
        raw += binascii.crc_hqx(raw, 0).to_bytes(2, "little")
        self.seed = base64.b32encode(raw).decode().rstrip("=")
        self._pair = nkeys.from_seed(bytearray(self.seed.encode()))
        self.public = self._pair.public_key.decode()

    def vouch_for(self, subject, **claims):
        """A JWT about the other key, signed with this one."""
        nats = {"type": subject.kind, "version": 2, **claims}
        body = {"iss": self.public, "sub": subject.public, "iat": 1, "name": "test", "nats": nats}
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        signed = ".".join(_encoded(json.dumps(each).encode()) for each in (header, body))
        return f"{signed}.{_encoded(self._pair.sign(signed.encode()))}"


def _encoded(raw):
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def trusting(account, **limits):
    """The settings of a server that admits this account's users."""
    operator, system = Key("operator"), Key("account")
    store = () if "tiered_limits" in limits else ("disk_storage", "streams", "consumer")
    unlimited = dict.fromkeys(("subs", "data", "payload", "conn", *store), -1)
    claims = operator.vouch_for(account, limits=unlimited | limits)
    return (
        f"operator: {operator.vouch_for(operator)}\nsystem_account: {system.public}\n"
        f"resolver: MEMORY\nresolver_preload {{ {account.public}: {claims}\n"
        f"{system.public}: {operator.vouch_for(system)} }}"
    )


def write_credentials(path, account, newline="\n"):
    """Gives the seed of the new user."""
    user = Key("user")
    claims = account.vouch_for(user, subs=-1, data=-1, payload=-1)
    path.write_text(
        f"-----BEGIN NATS USER JWT-----\n{claims}\n------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n------END USER NKEY SEED------\n",
        newline=newline,
    )
    return user.seed


def make_certificates(folder):
    """ca, server and client, each as .pem and .key."""
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    for name, extra in {
        "ca": "-addext keyUsage=keyCertSign",
        "server": f"{signed} -addext subjectAltName=IP:{HOST}",
        "client": signed,
    }.items():
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-subj /CN={name} -keyout {name}.key -out {name}.pem {extra}"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
