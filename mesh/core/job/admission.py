"""Start data becomes a start message here, whoever starts the job."""

from mesh.core.job.scope import DataScope, as_text, read
from mesh.core.keys import job_key, machine_key
from mesh.core.turn import Message, Turn
from mesh.errors import InvalidData
from mesh.flow.model import Flow
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Json, Object, kind_of
from mesh.limits import MAX_ID_CHARACTERS


def require_id(job_id: object) -> str:
    if not isinstance(job_id, str):
        raise InvalidData(f"a job id must be text, not {kind_of(job_id)}")
    if not 0 < len(job_id) <= MAX_ID_CHARACTERS:
        raise InvalidData(f"a job id has 1 to {MAX_ID_CHARACTERS} characters, not {len(job_id)}")
    try:
        job_id.encode()
    except UnicodeEncodeError:
        raise InvalidData(f"the job id {job_id!r} is not valid Unicode") from None
    return job_id


def admit(
    flow: Flow,
    topic: str,
    data: Object,
    life: str,
    now: int,
    job_id: str | None = None,
    **fields: Json,
) -> Message:
    """Check a start. `life` is unique to it, and tells a repeat from a rival for the same id."""
    graph = flow.graph_for(topic)
    if graph.input_schema is not None:
        data = graph.input_schema.with_defaults(data)
        if problem := graph.input_schema.problem(data):
            raise InvalidData(f"the start data of {topic} does not fit its schema: {problem}")
    start = {name: value for name, value in fields.items() if value}
    scope = DataScope(data, now, life)
    try:
        if job_id is None and (named := read(graph.stats.id, scope)) is not None:
            job_id = as_text(named)
        if graph.concurrency is not None:
            lane = as_text(read(graph.concurrency.key, scope))
            start["lane"] = {"to": machine_key("semaphore", topic, lane), "key": lane[:200]}
    except ExpressionError as error:
        raise InvalidData(f"the start data of {topic} cannot be used: {error}") from None
    job_id = life if job_id is None else require_id(job_id)
    start.update(
        type="start",
        to=job_key(job_id),
        id=job_id,
        life=life,
        topic=topic,
        version=flow.version,
        data=data,
        at=now,
    )
    return start


def start_or_bury(
    turn: Turn,
    flow: Flow,
    topic: str,
    data: Object,
    life: str,
    job_id: str | None = None,
    refused: Message | None = None,
    **fields: Json,
) -> bool:
    """Start a job that nobody could be told about if it is refused."""
    try:
        start = admit(flow, topic, data, life, turn.now, job_id, **fields)
    except InvalidData as error:
        turn.effect("dead", id=life, reason=str(error), source=f"start.{topic}", data=data)
        return False
    turn.effect("start", start=start, refused=refused)
    return True


def is_expired(head: Object, now: int) -> bool:
    return bool(head.get("expires", now + 1) <= now)


def gives_way(head: Object, start: Message, now: int) -> bool:
    """Whether a stored job lets a start take its id: it has expired, or its await tries again."""
    if is_expired(head, now):
        return True
    old, new = head.get("parent"), start.get("parent")
    if old is None or new is None or head["status"] not in ("failed", "interrupted"):
        return False
    return all(old[name] == new[name] for name in ("jid", "aid", "dad"))
