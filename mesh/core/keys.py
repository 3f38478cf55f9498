"""Keys name state machines. Each is one safe subject token, whatever text it stands for."""

import re
from hashlib import blake2b

import orjson

_PLAIN = re.compile(r"[A-Za-z0-9_-]{1,64}")
KEY = re.compile(r"[A-Za-z0-9_=-]{1,64}")


def digest(*parts: object) -> str:
    return blake2b(orjson.dumps(parts), digest_size=16).hexdigest()


def token(text: str) -> str:
    """The text itself where that is safe. No plain token holds `=`, so none collides."""
    return text if _PLAIN.fullmatch(text) else "=" + digest(text)


job_key = token


def machine_key(kind: str, *parts: object) -> str:
    return f"{kind}={digest(*parts)}"


def kind_of_key(key: str) -> str:
    kind, marked, _ = key.partition("=")
    return kind if marked and kind else "job"


def generation_id(life: str, generation: int) -> str:
    """Of a job that was retried or rewound. Before that, it is the life itself."""
    return f"{life}-g{generation}"


def life_of(gid: str) -> str:
    return gid.partition("-g")[0]
