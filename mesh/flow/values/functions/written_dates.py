"""Dates with a month's name, as in email and HTTP headers and JavaScript's `toString`.

`email.utils` reads these too, but passes over what it does not know, such as `PM` or `+01:00`,
and so gives another instant. Here every word is either understood or the date is NaN.
"""

import math
import re
from datetime import UTC, datetime

from mesh.flow.durations import EPOCH, MILLISECOND

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

# The names that `email.utils` knows: those of RFC 5322, and Atlantic time. DT is summer time.
_ZONE_HOURS = {"AST": -4, "EST": -5, "CST": -6, "MST": -7, "PST": -8}
_ZONE_HOURS |= {f"{name[0]}DT": hours + 1 for name, hours in _ZONE_HOURS.items()}
_CLOCK = re.compile(
    r"\b([0-9]{1,2})([:.])([0-9]{1,2})(?:\2([0-9]{1,2})(?:\.([0-9]+))?)?(?![0-9]) *([AP]M\b)?"
)
_ZONE = re.compile(
    r"(?:\b(?:GMT|UTC?) *)?(?P<sign>[+-])(?P<hours>[01]?[0-9])(?::?(?P<minutes>[0-5][0-9]))?\b"
    r"(?: +(?![AP]M\b)[A-Z]{2,5}\b)?"  # After an offset, the zone's name adds nothing.
    rf"|\b(?P<name>GMT|UTC?|Z|{'|'.join(_ZONE_HOURS)})\b"
)
_DAY = re.compile(
    rf"(?:(?:{'|'.join(WEEKDAYS).upper()})[A-Z]* )?"
    r"(?:([0-9]{1,2}) ([A-Z]+)|([A-Z]+) ([0-9]{1,2})) ([0-9]{4}|[0-9]{2})"
)


def written_date_ms(text: str) -> float:
    """Epoch milliseconds, or NaN. No zone means UTC."""
    words = re.sub(r"\([^()]*\)", " ", text.upper())
    try:
        if not (clock := _CLOCK.search(words)):
            return _midnight_ms(words)
        after, offset_ms = words[clock.end() :], 0
        if zone := _ZONE.search(after):
            after, offset_ms = f"{after[: zone.start()]} {after[zone.end() :]}", _offset_ms(zone)
        return _midnight_ms(f"{words[: clock.start()]} {after}") + _clock_ms(clock) - offset_ms
    except ValueError:
        return math.nan


def _midnight_ms(words: str) -> int:
    found = _DAY.fullmatch(" ".join(words.replace(",", " ").replace("-", " ").split()))
    if not found:
        raise ValueError(words)
    day, month, year = int(found[1] or found[4]), found[2] or found[3], int(found[5])
    if len(found[5]) == 2:
        year += 2000 if year < 50 else 1900
    midnight = datetime(year, MONTHS.index(month[:3].title()) + 1, day, tzinfo=UTC)
    return (midnight - EPOCH) // MILLISECOND


def _clock_ms(clock: re.Match[str]) -> int:
    hours, minutes, seconds = (int(part or 0) for part in clock.group(1, 3, 4))
    fraction, half = clock[5] or "", clock[6]
    if hours > (12 if half else 23) or minutes > 59 or seconds > 59:
        raise ValueError(clock[0])
    if half:
        hours = hours % 12 + 12 * (half == "PM")
    return ((hours * 60 + minutes) * 60 + seconds) * 1000 + int(fraction[:3].ljust(3, "0"))


def _offset_ms(zone: re.Match[str]) -> int:
    if zone["name"]:
        return _ZONE_HOURS.get(zone["name"], 0) * 3_600_000
    minutes = int(zone["hours"]) * 60 + int(zone["minutes"] or 0)
    return minutes * (-60_000 if zone["sign"] == "-" else 60_000)
