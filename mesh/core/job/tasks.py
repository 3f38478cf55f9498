"""What routers and workers read from a job's state about its tasks."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from mesh.core.format.base import replace
from mesh.core.format.job import JobHead, StoredJob
from mesh.core.format.messages import Reply
from mesh.core.format.steps import UNDO_SUFFIX, TaskStep
from mesh.core.format.tasks import Policies, TaskEnvelope, TaskMetadata
from mesh.core.format.values import AttemptId, TraceHeaders, span_id, trace_id
from mesh.core.job.attempts import retry_policy
from mesh.flow.model import FINALLY, Flow, Graph

FAST_SECONDS = 0.01
"""A handler that takes less than this is *fast*: it ends sooner than a record is written."""
SHORT_SECONDS = 0.2
"""One that takes no longer is *short*: its tasks may wait about that long for a worker's slot."""
SLOW_SECONDS = 1.0
"""One that takes longer is *slow*: its tasks go through the task stream."""
HAS_TASK, LACKS_TASK = b"yes", b"no"
"""A worker's answers, when it is asked with an attempt's key about a task that it was handed."""


class ReadyTask(NamedTuple):
    """All that a worker is sent."""

    priority: str
    envelope: TaskEnvelope
    trace: TraceHeaders


class TaskAnswers(Protocol):
    """Where a worker's answers go, for a task that was handed straight to it."""

    def reply(self, reply: Reply, on_recorded: Callable[[], None] | None = None) -> None:
        """If the reply has to take another way, `on_recorded` may never be called."""

    def hand_back(self, may_have_started: bool = True) -> None:
        """The task was not run to its end, and must be queued.

        If it may have started, it runs again even for a job that has ended, which may undo it.
        """


def task_step(state: StoredJob, attempt: AttemptId) -> TaskStep | None:
    """None if nobody needs this attempt's answer any more."""
    step = state.step_known_as(attempt.step)
    is_current = attempt.generation_id == state.head.generation_id
    if not (isinstance(step, TaskStep) and is_current and step.retries == attempt.retries):
        abandoned = state.abandoned.get(attempt.key)
        step = abandoned.step if abandoned else None
    return step if isinstance(step, TaskStep) else None


def task_for(state: StoredJob, flow: Flow, attempt: AttemptId) -> ReadyTask | None:
    if (step := task_step(state, attempt)) is None:
        return None
    head, graph = state.head, flow.graphs[state.head.topic]
    metadata = task_metadata(head, step, attempt)
    if head.trace:
        metadata = replace(metadata, trace_id=trace_id(head.trace), span_id=span_id(head.trace))
    if step.traced is not None:
        metadata = replace(metadata, telemetry=step.traced.telemetry, links=step.traced.links)
    retry = retry_policy(graph.activities[step.role.activity.partition(":")[0]], step)
    policies = None if retry is None else Policies(retry.policy)
    envelope = TaskEnvelope(
        type="worker",
        metadata=metadata,
        data=step.request.input,
        policies=policies,
        last_progress=state.progress.get(step.guid) if head.has_progress else None,
    )
    return ReadyTask(priority_of(graph, step), envelope, head.trace)


def task_metadata(head: JobHead, step: TaskStep, attempt: AttemptId) -> TaskMetadata:
    request = step.request
    return TaskMetadata(
        step.guid,
        attempt.activity,
        head.id,
        attempt.generation_id,
        attempt.address,
        request.topic,
        head.topic,
        attempt.retries,
        head.parent is None or head.parent.awaited,
        request.timeout_ms,
        request.queue_timeout_ms,
        request.rate is not None,
    )


def priority_of(graph: Graph, step: TaskStep) -> str:
    activity = graph.activities[step.role.activity.partition(":")[0]]
    return step.request.priority or activity.priority or graph.priority


def wants_task(head: JobHead, metadata: TaskMetadata) -> bool:
    """Whether the job still has a use for this task's work."""
    if not head.exists or head.finished or head.generation_id != metadata.generation_id:
        return False
    if head.ending is not None and head.ending.final == "running":
        return metadata.activity == FINALLY
    return head.phase != "ending" or metadata.activity.endswith(UNDO_SUFFIX)
