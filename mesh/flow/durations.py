"""Durations and instants as flows write them."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from mesh.jsondata import Json, kind_of
from mesh.limits import MAX_DURATION_MS

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)

_MAX_CHARACTERS = 100
_UNIT_MS = {
    name: size
    for names, size in (
        ("ms msec msecs millisecond milliseconds", 1),
        ("s sec secs second seconds", 1000),
        ("m min mins minute minutes", 60_000),
        ("h hr hrs hour hours", 3_600_000),
        ("d day days", 86_400_000),
        ("w week weeks", 604_800_000),
    )
    for name in names.split()
}
_AMOUNT = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_SECONDS = re.compile(rf"{_AMOUNT}(?:e[+-]?[0-9]+)?")
_TERM = re.compile(rf"({_AMOUNT}) *([a-z]+) *")


def duration_ms(value: Json) -> int:
    """Read seconds, or text such as `500ms`, `2 minutes` or `1h30m`. Raises `ValueError`."""
    amount = _amount_ms(value)
    if amount is None or amount != amount:
        raise ValueError(
            f"{_shown(value)} is not a duration: "
            "write seconds, or text such as 500ms, 30s, 2 minutes, 1h30m, 3d or 1w"
        )
    if amount < 0:
        raise ValueError(f"{_shown(value)} is not a duration: it is negative")
    if amount > MAX_DURATION_MS:
        limit = MAX_DURATION_MS // _UNIT_MS["d"]
        raise ValueError(f"{_shown(value)} is too long a duration: the limit is {limit:,} days")
    return round(amount)


def instant_ms(value: Json) -> int:
    """Read ISO 8601 text as epoch milliseconds; no zone means UTC. Raises `ValueError`."""
    if isinstance(value, str) and len(value) <= _MAX_CHARACTERS:
        try:
            moment = datetime.fromisoformat(value.strip().upper())
            moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            pass
        else:
            return (moment - EPOCH) // MILLISECOND
    raise ValueError(f"{_shown(value)} is not an ISO 8601 instant such as 2024-02-29T13:45:30Z")


def iso_text(ms: int) -> str:
    """Epoch milliseconds as `2024-02-29T13:45:30.250Z`."""
    moment = EPOCH + ms * MILLISECOND
    return moment.isoformat(timespec="milliseconds").removesuffix("+00:00") + "Z"


def _amount_ms(value: Json) -> float | None:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value * 1000
    if not isinstance(value, str) or len(value) > _MAX_CHARACTERS:
        return None
    return _text_ms(value.strip().lower())


@lru_cache(256)
def _text_ms(text: str) -> float | None:
    sign = -1 if text.startswith("-") else 1
    text = text.removeprefix("-")
    if _SECONDS.fullmatch(text):
        return sign * float(text) * 1000
    total, start = 0.0, 0
    while (term := _TERM.match(text, start)) and term[2] in _UNIT_MS:
        total += float(term[1]) * _UNIT_MS[term[2]]
        start = term.end()
    return sign * total if text and start == len(text) else None


def _shown(value: Json) -> str:
    if isinstance(value, str):
        return repr(value if len(value) <= 40 else value[:40] + "…")
    return repr(value) if type(value) in (int, float) else kind_of(value)
