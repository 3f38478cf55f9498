"""Metrics. They cost nothing until the host sets a meter provider."""

from collections.abc import Iterable

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Observation

from mesh.core.format import events
from mesh.core.format.job import JobHead
from mesh.telemetry.providers import ProviderCheck

_SECONDS = [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600, 3600, 86_400]
_meter = metrics.get_meter("mesh")

provider = ProviderCheck(metrics.__name__, metrics.get_meter_provider, metrics.NoOpMeterProvider)
is_measuring = provider.is_set_cached
queue_depths: dict[tuple[str, str], int] = {}
"""(app, queue) -> messages waiting, as a router last saw them."""


def _observe_depths(options: CallbackOptions) -> Iterable[Observation]:
    return [
        Observation(depth, {"mesh.app": app, "mesh.queue": queue})
        for (app, queue), depth in list(queue_depths.items())
    ]


def _seconds(name: str, description: str) -> metrics.Histogram:
    return _meter.create_histogram(
        name, "s", description, explicit_bucket_boundaries_advisory=_SECONDS
    )


_started = _meter.create_counter("mesh.jobs.started", "{job}", "Jobs started")
_ended = _meter.create_counter("mesh.jobs.ended", "{job}", "Jobs ended, by status")
_retries = _meter.create_counter("mesh.step.retries", "{retry}", "Attempts that will be retried")
_dead = _meter.create_counter("mesh.dead_letters", "{message}", "Messages that could not be used")
_skipped = _meter.create_counter("mesh.schedule.skipped", "{tick}", "Ticks that started no job")
_job_seconds = _seconds("mesh.job.duration", "From a job's start to its end")
_step_seconds = _seconds("mesh.step.duration", "From an attempt's start to its result")
_wait_seconds = _seconds("mesh.queue.wait", "How long a task waited for a worker")
_meter.create_observable_gauge("mesh.queue.depth", [_observe_depths], "{message}", "Waiting")


def dead_letter(app: str) -> None:
    _dead.add(1, {"mesh.app": app})


def skipped_ticks(app: str, topic: str, count: int) -> None:
    _skipped.add(count, {"mesh.app": app, "mesh.graph": topic})


def queue_wait(app: str, topic: str, seconds: float) -> None:
    _wait_seconds.record(max(seconds, 0), {"mesh.app": app, "messaging.destination.name": topic})


def record_history(app: str, head: JobHead, recorded: list[events.Event]) -> None:
    job = {"mesh.app": app, "mesh.graph": head.topic}
    for event in recorded:
        if isinstance(event, events.JobStarted):
            _started.add(1, job)
        elif isinstance(event, events.JobEnded):
            ended = {**job, "mesh.status": event.status}
            _ended.add(1, ended)
            _job_seconds.record(max(event.at - head.created, 0) / 1000, ended)
        elif isinstance(event, (events.Succeeded, events.Failed)) and event.began is not None:
            step: dict[str, str | int] = {
                **job,
                "mesh.activity.id": event.activity,
                "mesh.code": event.code,
            }
            _step_seconds.record(max(event.at - event.began, 0) / 1000, step)
            if event.retry_at is not None:
                _retries.add(1, step)
