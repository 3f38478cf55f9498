"""What a flow's values can see, and how their results are read as topics, times and flags."""

from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import blake2b
from itertools import chain

import orjson

from mesh.core.job.job import BYTES_PER_WORK, Job
from mesh.core.job.rows import FINISHED, Step
from mesh.flow.durations import duration_ms, instant_ms
from mesh.flow.model import Activity, Graph, Schema, Undo
from mesh.flow.values.base import (
    MISSING,
    Builtin,
    Constant,
    ExpressionError,
    Maps,
    Part,
    Scope,
    Value,
)
from mesh.jsondata import Json, Object, kind_of
from mesh.limits import MAX_DATA_DEPTH, MAX_VALUE_BYTES
from mesh.names import TOPIC_RULE, is_topic


class StepScope:
    """The job as one branch sees it. `own` is the current activity's cell so far."""

    __slots__ = ("_activity", "_graph", "_item", "_job", "_sees", "now_ms", "own")

    def __init__(
        self,
        job: Job,
        activity: Activity,
        sees: dict[str, int],
        own: Object | None = None,
        item: tuple[int, Json] | None = None,
    ) -> None:
        self._job, self._activity, self._sees, self._item = job, activity, sees, item
        self._graph, self.own = job.graph, own
        self.now_ms = job.turn.now

    @property
    def work(self) -> int:
        """Whatever is evaluated counts towards the job's share of the router."""
        return self._job.work

    @work.setter
    def work(self, work: int) -> None:
        self._job.work = work

    def builtin(self, name: Builtin) -> Json:
        state = self._job.state
        if name == "input":
            return state.get("start", "input")
        if name == "job.data":
            return dict(state.rows("data"))
        if name == "job.metadata":
            metadata = job_metadata(self._job.head, self._job.flow.app, self._job.graph.trigger)
            followed = state.get("start", "after")
            return metadata if followed is None else metadata | {"after": followed}
        if name == "round":
            place = self._activity.place
            loop = self._activity.id if place.is_loop else place.loop
            return MISSING if loop is None else (self._cell(loop) or {}).get("round", 0)
        return MISSING if self._item is None else self._item[name == "item"]

    def activity(self, activity_id: str | None, part: Part) -> Json:
        name = activity_id or self._activity.id
        is_trigger = name == self._graph.trigger
        if part == "input.data":
            return self.builtin("input") if is_trigger else MISSING
        cell = self._cell(name)
        if part == "output.data":
            if cell is not None and "data" in cell:
                return cell["data"]
            return self.builtin("input") if is_trigger else MISSING
        if cell is None:
            return MISSING
        if part == "hook.data":
            return cell.get("hook", MISSING)
        error = cell.get("error")
        if part == "error":
            return pick(error, "code", "message", "data") if error else MISSING
        metadata = {"aid": name, "atp": self._graph.activities[name].type, "dad": cell["address"]}
        metadata["ac"] = compact_time(cell.get("began") or cell["at"])
        metadata["au"] = compact_time(cell["at"])
        if "topic" in cell:
            metadata["stp"] = cell["topic"]
        if error:
            metadata.update({"$error": error, "err": orjson.dumps(error).decode()})
        return metadata

    def random_bytes(self, count: int) -> bytes:
        job = self._job
        job.draws += 1
        return chance(f"{job.head['gid']}/{job.head['events']}/{job.draws}", count)

    def _cell(self, name: str) -> Object | None:
        if name == self._activity.id:
            return self.own
        number = self._sees.get(name)
        return None if number is None else self._job.state.get("cells", str(number))


class RepeatableScope(StepScope):
    """For maps that may be worked out again: their time and their random bytes stay."""

    __slots__ = ("_data", "_seed", "copies")

    def __init__(
        self,
        job: Job,
        graph: Graph,
        activity: str,
        sees: dict[str, int],
        own: Object,
        seed: int,
        data: Object,
        item: tuple[int, Json] | None = None,
    ) -> None:
        super().__init__(job, graph.activities[activity], sees, own, item)
        self._graph, self._data, self.now_ms = graph, data, own["at"]
        self._seed = f"{job.head['life']}/{seed}"
        self.copies: dict[str, Object] = {}
        """Cells, by activity, that the write log holds itself."""

    def _cell(self, name: str) -> Object | None:
        return self.copies.get(name) or super()._cell(name)

    def builtin(self, name: Builtin) -> Json:
        return dict(self._data) if name == "job.data" else super().builtin(name)

    def random_bytes(self, count: int) -> bytes:
        self._seed = chance(self._seed, 16).hex()
        return chance(self._seed, count)


class DataScope:
    """Before a job exists: the start data alone, or a signal's payload alone."""

    def __init__(self, data: Object, now_ms: int, seed: str = "") -> None:
        self._data, self._seed, self.now_ms, self.work = data, seed, now_ms, 0

    def builtin(self, name: Builtin) -> Json:
        return self._data if name == "input" else MISSING

    def activity(self, activity_id: str | None, part: Part) -> Json:
        return self._data if part.endswith(".data") else MISSING

    def random_bytes(self, count: int) -> bytes:
        self._seed += "+"
        return chance(self._seed, count)


def scope_of(job: Job, step: Step) -> StepScope:
    """For an activity that has no result yet."""
    own = {"address": step["address"], "at": job.turn.now}
    if "parent" not in step:
        return StepScope(job, job.activity(step), step["sees"], own)
    parent, index = step["parent"], step["index"]
    item = (index, job.state.get("items", parent)[index])
    return StepScope(job, job.activity(step), job.state.get("steps", parent)["sees"], own, item)


def pick(row: Mapping[str, Json], *names: str) -> Object:
    """Those of these fields that the row has."""
    return {name: row[name] for name in names if name in row}


def chance(seed: str, count: int) -> bytes:
    """Bytes that look random. Seeds hold the job's random id, so they differ between jobs."""
    return blake2b(seed.encode()).digest()[:count]


def compact_time(at_ms: int) -> str:
    return f"{datetime.fromtimestamp(at_ms // 1000, UTC):%Y%m%d%H%M%S}.{at_ms % 1000:03}"


def job_metadata(head: Object, app: str, trigger: str) -> Object:
    metadata = {
        "jid": head["id"],
        "gid": head["gid"],
        "app": app,
        "vrs": head["version"],
        "tpc": head["topic"],
        "aid": trigger,
        "jc": compact_time(head["created"]),
        "ju": compact_time(head["updated"]),
        "js": 0 if head["status"] in FINISHED else max(sum(head["active"].values()), 1),
        "status": head["status"],
    }
    metadata.update((name, head[name]) for name in ("key", "ts", "tick") if name in head)
    if "error" in head:
        metadata["err"] = orjson.dumps(head["error"]).decode()
    if parent := head.get("parent"):
        metadata.update(pj=parent["jid"], pg=parent["gid"], pd=parent["dad"], pa=parent["aid"])
        metadata["await"] = parent["await"]
        if not parent["await"]:
            metadata["px"] = True
    if "trace" in head:
        metadata["trc"] = head["trace"]["traceparent"][3:35]
    return metadata


def refusal(value: Value, cause: str) -> ExpressionError:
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
        raise refusal(value, f"the topic is {shown}, but {TOPIC_RULE}")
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
        raise refusal(value, str(error)) from None


def read_timeout(value: Value | None, scope: Scope) -> int | None:
    """Only a missing value means no limit: a timeout of zero has run out."""
    timeout = read_time(value, scope)
    return None if timeout is None else max(timeout, 1)


def read_timeouts(request: Activity | Undo, scope: Scope) -> Object:
    """The fields of a step that hold its limits."""
    limits = {"timeout_ms": request.timeout, "queue_timeout_ms": request.queue_timeout}
    return {name: ms for name, value in limits.items() if (ms := read_timeout(value, scope))}


def read_integer(value: Value | None, scope: Scope, default: int) -> int:
    number = read(value, scope, default)
    if isinstance(number, str) and number.isdecimal() and len(number) < 10:
        return int(number)
    if type(number) not in (int, float) or number != int(number) or not 0 <= number < 2**31:
        assert value is not None
        raise refusal(value, f"expected a whole number, not {as_text(number)[:80]}")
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
