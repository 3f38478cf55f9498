"""Checking cron expressions.

A schedule's expression must have the five fields of standard cron, and come due. Some valid ones
may not mean what they seem to: `*/45` is not every 45 minutes. Those get a warning, with what they
do and how to write either meaning.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from mesh.errors import Position, Problem
from mesh.flow.wording import shown

if TYPE_CHECKING:
    from cronsim import CronSim

MAX_CHARACTERS = 1000


class _Field(NamedTuple):
    name: str
    first: int
    last: int
    words: tuple[str, ...] = ()

    def number(self, text: str) -> int:
        return self.first + self.words.index(text) if text in self.words else int(text)


_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_MONTH_DAYS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day", 1, 31),
    _Field("month", 1, 12, _MONTHS),
    _Field("weekday", 0, 6, ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")),
)
_MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY = range(5)
_LAYOUT = "The fields are minute, hour, day, month and weekday"
_EVEN_PERIOD = "For a period that cron cannot express, use a cycle with a `sleep`."
_NICKNAMES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}


def refusal(expression: str) -> str | None:
    """Why a schedule may not have this expression, and the likely fix; None if it may."""
    fields = expression.upper().split()
    if len(expression) > MAX_CHARACTERS:
        return f"It is longer than {MAX_CHARACTERS:,} characters."
    if len(fields) == 1 and fields[0] in _NICKNAMES:
        return f"Write '{_NICKNAMES[fields[0]]}'."
    if len(fields) != 5:
        return _wrong_count(fields)
    if "?" in fields:
        return "Write * in place of ?."
    try:
        schedule = _parse(fields)
    except ValueError as error:
        return f"{error}. {_LAYOUT}, as in '30 2 * * 1-5'."
    if next(schedule, None) is None:
        return "No date has this day, month and weekday."
    return None


def warnings(expression: str, position: Position) -> Iterator[Problem]:
    """At most one warning, for an expression that is valid but may surprise."""
    if refusal(expression) is not None:
        return
    fields = expression.upper().split()
    if fix := next(_surprises(fields, _parse(fields)), None):
        message = f"the cron expression {shown(expression)} may not mean what it seems to"
        yield Problem(position, message, fix, "warning")


def _parse(fields: list[str]) -> "CronSim":
    from cronsim import CronSim, CronSimError

    try:
        return CronSim(" ".join(fields), datetime(2000, 1, 1, tzinfo=UTC))
    except CronSimError as error:
        raise ValueError(error) from None


def _wrong_count(fields: list[str]) -> str:
    """The fix for a wrong count of fields. Other schedulers put seconds first or a year last."""
    fields = ["*" if field == "?" else field for field in fields]
    readings = []
    if len(fields) == 6 and fields[5] == "*":
        readings.append(fields[:5])
    if len(fields) in (6, 7) and fields[0].isdigit():
        readings.append(fields[1:6])
    if 2 <= len(fields) < 5:
        readings.append([*fields, "*", "*", "*"][:5])
    offers = [
        f"'{' '.join(reading)}' ({_parse(reading).explain()})"
        for reading in readings
        if refusal(" ".join(reading)) is None
    ]
    count = f"It has {len(fields)} field{'s' * (len(fields) != 1)}, not 5. {_LAYOUT}"
    count += ", with no seconds or year." if len(fields) > 5 else "."
    if not offers:
        return f"{count} Write one such as '30 2 * * 1-5'."
    return f"{count} Did you mean {' or '.join(offers)}?"


def _surprises(fields: list[str], schedule: "CronSim") -> Iterator[str]:
    for index, text in enumerate(fields):
        terms = text.split(",")
        if "*" in terms and len(terms) > 1:
            rest = ",".join(term for term in terms if term != "*") or "*"
            name = _FIELDS[index].name
            yield f"A list with * in it means every {name}. Write {_with(fields, index, rest)}."
        for term in terms:
            if "/" in term:
                yield from _odd_step(fields, index, term)
    yield from _every_minute(fields)
    yield from _day_or_weekday(fields, schedule)
    yield from _short_months(fields, schedule)


def _odd_step(fields: list[str], index: int, term: str) -> Iterator[str]:
    """A step counts within its field, and starts again in each hour, day, month, year or week."""
    field = _FIELDS[index]
    span, _, step_text = term.partition("/")
    if span in ("L", "LW") or not step_text.isdigit():
        yield f"The step in {term} has no effect. Write {span} alone."
        return
    step = int(step_text)
    low, dash, high = span.partition("-")
    start = field.first if span == "*" else field.number(low)
    end = field.number(high) if dash else field.last
    size = field.last - field.first + 1
    if step > (end - start + 1 if dash else size):
        fix = _longer_step(fields, index, step)
        yield f"{term} means only {field.name} {start}: a step counts within its field. {fix}"
    elif not dash and not _is_plain_step(index, span, step):
        # An open step over weekdays runs on to 7, which is Sunday again.
        end += index == _WEEKDAY and start > 0
        values = [str(value) for value in range(start, end + 1, step)]
        listed = ", ".join(values if len(values) <= 5 else [*values[:2], "…", values[-1]])
        explicit = ",".join(values) if len(values) <= 3 else f"{start}-{end}/{step}"
        text = ",".join(explicit if each == term else each for each in fields[index].split(","))
        yield (
            f"{term} does not repeat evenly: it means {field.name} {listed}, and then starts "
            f"again. If that is meant, write {_with(fields, index, text)}. {_EVEN_PERIOD}"
        )


def _is_plain_step(index: int, span: str, step: int) -> bool:
    """Whether it repeats evenly, or is the usual way to write every other day."""
    if index == _DAY:
        return step <= 2
    if index == _WEEKDAY:
        # `MON/2` reads as every other Monday.
        return span == "*" or step == 1
    field = _FIELDS[index]
    return (field.last - field.first + 1) % step == 0


def _longer_step(fields: list[str], index: int, step: int) -> str:
    hours, minutes = divmod(step, 60)
    if index == _MINUTE and not minutes and 24 % hours == 0 and fields[_HOUR] == "*":
        return f"Write {_with(['0', *fields[1:]], _HOUR, f'*/{hours}')}."
    return _EVEN_PERIOD


def _every_minute(fields: list[str]) -> Iterator[str]:
    """`* 9 * * *` likely means `0 9 * * *`. With a range, as in `* 9-17 * * *`, it is meant."""
    index = next((index for index, text in enumerate(fields) if text not in ("*", "*/1")), None)
    if fields[_MINUTE] != "*" or index is None:
        return
    if "-" not in fields[index] or "/" in fields[index]:
        zeros = min(index, _DAY)
        once = " ".join(["0"] * zeros + fields[zeros:])
        yield (
            f"With * as its minute it is due every minute of that {_FIELDS[index].name}. "
            f"Write '{once}' for once, or {_with(fields, _MINUTE, '*/1')} for every minute."
        )


def _day_or_weekday(fields: list[str], schedule: "CronSim") -> Iterator[str]:
    day, weekday = fields[_DAY], fields[_WEEKDAY]
    if day.startswith("*") or weekday.startswith("*"):
        return
    every_day = len(schedule.days) >= 31
    every_weekday = len({each % 7 for each in schedule.weekdays if isinstance(each, int)}) == 7
    if every_day and every_weekday:
        return
    by_day, by_weekday = _with(fields, _WEEKDAY, "*"), _with(fields, _DAY, "*")
    weeks = {f"{7 * week - 6}-{7 * week}": week for week in range(1, 5)}
    if every_day or every_weekday:
        fix = f"Write {by_weekday if every_day else by_day}."
    elif day in weeks and weekday.isalnum() and not weekday.endswith("L"):
        nth = _with([*fields[:_WEEKDAY], f"{weekday}#{weeks[day]}"], _DAY, "*")
        fix = f"For that weekday within those days, write {nth}."
    else:
        fix = (
            f"For either, give one graph {by_day} and another {by_weekday}. For both at once, "
            "keep one and test job.metadata.tick in a transition's `when`."
        )
    yield f"It is due when either the day or the weekday matches, not only when both do. {fix}"


def _short_months(fields: list[str], schedule: "CronSim") -> Iterator[str]:
    """The 31st likely means a month's last day. `28,29,30,31` leaves no month out."""
    terms = fields[_DAY].split(",")
    day = max((int(term) for term in terms if term.isdigit()), default=0)
    short = sorted(month for month in schedule.months if _MONTH_DAYS[month - 1] < day)
    is_leap_day = day == 29 and schedule.months == {2}
    is_last_days = set(range(28, day)) <= schedule.days and day > 28
    if not short or "L" in terms or is_leap_day or is_last_days:
        return
    last = ",".join("L" if term.isdigit() and int(term) == day else term for term in terms)
    long = ",".join(map(str, sorted(schedule.months - set(short))))
    fix = f"Write {_with(fields, _DAY, last)} for the last day of the month"
    if long and len(terms) == 1:
        fix += f", or {_with(fields, _MONTH, long)} to skip them"
    names = ", ".join(_MONTHS[month - 1].title() for month in short)
    yield f"Day {day} is skipped in months that are too short ({names}). {fix}."


def _with(fields: list[str], index: int, text: str) -> str:
    """The expression, in quotes, with one field changed."""
    return f"'{' '.join([*fields[:index], text, *fields[index + 1 :]])}'"
