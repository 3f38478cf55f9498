"""Start data becomes a start message here, whoever starts the job."""

from mesh.core.format.effects import StoreDeadLetter
from mesh.core.format.job import JobHead
from mesh.core.format.messages import Start
from mesh.core.format.state import State
from mesh.core.format.values import ConcurrencyKey
from mesh.core.job.reading import as_text, read
from mesh.core.job.scope import DataScope
from mesh.core.keys import job_key, machine_key
from mesh.core.turn import Turn
from mesh.errors import InvalidData
from mesh.flow.model import Flow
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Object, kind_of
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


def make_start(
    flow: Flow, topic: str, data: Object, run_id: str, now: int, job_id: str | None = None
) -> Start:
    """Raises `UnknownTopic` or `InvalidData`. The caller adds who starts the job, and how."""
    graph = flow.graph_for(topic)
    if graph.input_schema is not None:
        data = graph.input_schema.with_defaults(data)
        if problem := graph.input_schema.problem(data):
            raise InvalidData(f"the start data of {topic} does not fit its schema: {problem}")
    scope, concurrency_key = DataScope(data, now, run_id), None
    try:
        if job_id is None and (named := read(graph.stats.id, scope)) is not None:
            job_id = as_text(named)
        if graph.concurrency is not None:
            text = as_text(read(graph.concurrency.key, scope))
            concurrency_key = ConcurrencyKey(machine_key("semaphore", topic, text), text[:200])
    except ExpressionError as error:
        raise InvalidData(f"the start data of {topic} cannot be used: {error}") from None
    job_id = run_id if job_id is None else require_id(job_id)
    return Start(
        job_key(job_id),
        job_id=job_id,
        run_id=run_id,
        topic=topic,
        version=flow.version,
        data=data,
        at=now,
        concurrency_key=concurrency_key,
    )


def start_or_dead_letter(
    turn: Turn[State], flow: Flow, topic: str, data: Object, run_id: str, job_id: str | None = None
) -> Start | None:
    """For a start that has no caller to be told if it is refused."""
    try:
        return make_start(flow, topic, data, run_id, turn.now, job_id)
    except InvalidData as error:
        turn.effect(StoreDeadLetter(run_id, str(error), f"start.{topic}", data))
        return None


def may_take_id(start: Start, head: JobHead, now: int) -> bool:
    """Whether the job that has the id is gone, or is a stopped child whose await tries again."""
    if head.is_gone(now):
        return True
    old, new = head.parent, start.parent
    if old is None or new is None or head.phase not in ("failed", "interrupted"):
        return False
    return (old.job_id, old.attempt.step) == (new.job_id, new.attempt.step)
