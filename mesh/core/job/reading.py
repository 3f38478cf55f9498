"""Reading a flow's values as topics, times and numbers, and checking the data that they give."""

from itertools import chain

import orjson

from mesh.core.job.job import BYTES_PER_WORK, Job
from mesh.flow.durations import duration_ms, instant_ms
from mesh.flow.model import Schema
from mesh.flow.values.base import MISSING, Constant, ExpressionError, Maps, Scope, Value
from mesh.jsondata import Json, Object, kind_of
from mesh.limits import MAX_DATA_DEPTH, MAX_VALUE_BYTES
from mesh.names import TOPIC_RULE, is_topic


def unusable(value: Value, cause: str) -> ExpressionError:
    return ExpressionError(f"{value.position}: {cause}")


def read(value: Value | None, scope: Scope, default: Json = None) -> Json:
    result = MISSING if value is None else value.evaluate(scope)
    return default if result is MISSING or result is None else result


def read_object(maps: Maps | None, scope: Scope) -> Object:
    data: Object = {} if maps is None else maps.evaluate(scope)
    return data


def read_topic(value: Value | None, scope: Scope) -> str:
    if type(value) is Constant:
        # It was checked with the flow.
        return str(value.value)
    assert value is not None
    topic = read(value, scope)
    if not is_topic(topic):
        shown = repr(topic[:80]) if isinstance(topic, str) else kind_of(topic)
        raise unusable(value, f"the topic is {shown}, but {TOPIC_RULE}")
    return str(topic)


def read_time(value: Value | None, scope: Scope, *, instant: bool = False) -> int | None:
    """A duration or an instant in ms; None if it is missing or null."""
    result = read(value, scope)
    if value is None or result is None:
        return None
    # A time that is computed from a date may be over already. It is not 0, which can mean never.
    if not instant and isinstance(result, int | float) and result < 0:
        return 1
    try:
        return instant_ms(result) if instant else duration_ms(result)
    except ValueError as error:
        raise unusable(value, str(error)) from None


def read_timeout(value: Value | None, scope: Scope) -> int | None:
    """Only a missing value means no limit: a timeout of zero has run out."""
    timeout = read_time(value, scope)
    return None if timeout is None else max(timeout, 1)


def read_integer(value: Value | None, scope: Scope, default: int) -> int:
    number = read(value, scope, default)
    if isinstance(number, str) and number.isdecimal() and len(number) < 10:
        return int(number)
    if type(number) not in (int, float) or number != int(number) or not 0 <= number < 2**31:
        assert value is not None
        raise unusable(value, f"expected a whole number, not {as_text(number)[:80]}")
    return int(number)


def as_text(value: Json) -> str:
    """Keys and ids compare as text, so that 7, 7.0 and "7" are one."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def require_limits(job: Job, data: Object, what: str) -> int:
    """Values that are each within the limits may pass them together, as a cycle that keeps
    wrapping its own data will. Gives the size in bytes."""
    raw = orjson.dumps(data)
    size = len(raw)
    job.work += size // BYTES_PER_WORK
    if size > MAX_VALUE_BYTES:
        limit = MAX_VALUE_BYTES >> 20
        raise ExpressionError(f"{what} would be {size:,} bytes of JSON; the limit is {limit} MiB")
    if size > 2 * MAX_DATA_DEPTH and raw.count(b"[") + raw.count(b"{") > MAX_DATA_DEPTH:
        level: list[Json] = [data]
        for _ in range(MAX_DATA_DEPTH):
            job.work += len(level)
            children = chain.from_iterable(v.values() if type(v) is dict else v for v in level)
            level = [child for child in children if type(child) in (dict, list)]
        if level:
            raise ExpressionError(f"{what} nests deeper than the limit of {MAX_DATA_DEPTH} levels")
    return size


def require_fit(schema: Schema | None, data: Object, what: str) -> None:
    if schema is not None and (problem := schema.problem(data)):
        raise ExpressionError(f"{what} does not fit its schema: {problem}")
