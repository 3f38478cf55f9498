"""What users write workers with: `Workers`, `Task` and `Reply`."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Generator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_origin, get_type_hints

import orjson
from pydantic import PydanticUserError, TypeAdapter

from mesh.core.job.view import JobState
from mesh.envelope import StreamData
from mesh.errors import InvalidOption
from mesh.jsondata import Object
from mesh.names import TOPIC_RULE, is_topic
from mesh.runtime.supervisor import Backoff, is_count, require

Function = TypeVar("Function", bound=Callable[..., Any])
Middleware = Callable[["Task", Callable[[], Awaitable[Any]]], Awaitable[Any]]
Lifespan = Callable[..., AbstractAsyncContextManager[Any]]


@dataclass(frozen=True, slots=True)
class Reply:
    """A successful result with a code of its own, which transitions can route on."""

    data: Any = None
    code: int = 200


class _Done:
    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class Task:
    """One attempt at a step, or one call."""

    interrupted = False
    """Turns true, within a second or so, once the job no longer wants this work."""
    job: JobState | None = None
    """The job's state, in a call that names a job."""

    def __init__(
        self, envelope: Object, resource: Any, report: Callable[[Any], Awaitable[None]]
    ) -> None:
        self._envelope, self._metadata, self._report = envelope, envelope["metadata"], report
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self.data: Object = envelope["data"]
        self.resource = resource
        """What the workers' lifespan yielded."""

    @cached_property
    def envelope(self) -> StreamData:
        return StreamData.model_validate(orjson.loads(orjson.dumps(self._envelope)))

    @property
    def guid(self) -> str:
        """The same on every attempt and redelivery: use it as an idempotency key."""
        return str(self._metadata["guid"])

    @property
    def job_id(self) -> str | None:
        job_id: str | None = self._metadata.get("jid")
        return job_id

    @property
    def topic(self) -> str:
        return str(self._metadata["topic"])

    @property
    def attempt(self) -> int:
        """From 1. A redelivery after a crash is the same attempt."""
        return int(self._metadata.get("try", 0)) + 1

    def progress(self, data: Any) -> Awaitable[None]:
        """Send a pending (202) reply. Await it in an async handler; just call it in a plain one."""
        if threading.get_ident() == self._thread:
            return self._report(data)

        async def report() -> None:
            await self._report(data)

        asyncio.run_coroutine_threadsafe(report(), self._loop).result()
        return _Done()


class Handler:
    """A user's function, and what its signature asks for."""

    def __init__(self, topic: str, function: Callable[..., Any], limit: int | None) -> None:
        self.topic, self.function, self.limit = topic, function, limit
        target = function if inspect.isroutine(function) else getattr(function, "func", function)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
            type(function).__call__
        )
        try:
            signature = inspect.signature(function)
            wanted = [
                parameter
                for index, parameter in enumerate(signature.parameters.values())
                if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
                and (parameter.default is parameter.empty or parameter.name == "task" or not index)
            ]
            if len(wanted) > 2 or any(
                each.kind is each.KEYWORD_ONLY for each in wanted[:1] if each.name != "task"
            ):
                raise TypeError("it may take the data and a `task`, and nothing else")
            self.task_only = len(wanted) == 1 and (
                wanted[0].name == "task" or wanted[0].annotation in (Task, "Task", "mesh.Task")
            )
            self.takes_data = bool(wanted) and not self.task_only
            self.task_parameter = wanted[-1] if self.task_only or len(wanted) == 2 else None
            self.model = _model_of(wanted[0], target) if self.takes_data else None
        except (TypeError, ValueError, NameError, PydanticUserError) as error:
            raise InvalidOption(f"the handler of {topic} cannot be used: {error}") from None

    def call(self, data: Any, task: Task) -> Any:
        arguments = (data,) if self.takes_data else ()
        parameter = self.task_parameter
        if parameter is None:
            return self.function(*arguments)
        if parameter.kind is parameter.POSITIONAL_ONLY:
            return self.function(*arguments, task)
        return self.function(*arguments, **{parameter.name: task})


def _model_of(parameter: inspect.Parameter, function: Any) -> TypeAdapter[Any] | None:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        holder = type("Holder", (), {"__annotations__": {"data": annotation}})
        names = getattr(inspect.unwrap(function), "__globals__", None)
        annotation = get_type_hints(holder, names, include_extras=True)["data"]
    if annotation in (parameter.empty, Any, dict, object) or get_origin(annotation) is dict:
        return None
    return TypeAdapter(annotation)


class Workers:
    """A set of handlers, by topic.

    `lifespan` is an async context manager function, entered while these workers are served; what
    it yields is `task.resource`. `restart` says how it is restarted when it ends.
    """

    def __init__(self, *, lifespan: Lifespan | None = None, restart: Backoff | None = None) -> None:
        require(lifespan is None or callable(lifespan), "lifespan", "a function", lifespan)
        require(restart is None or isinstance(restart, Backoff), "restart", "a Backoff", restart)
        self.handlers: dict[str, Handler] = {}
        self.middlewares: list[Middleware] = []
        self.lifespan, self.restart = lifespan, restart or Backoff()

    def on(
        self, topic: str, *, max_concurrent_tasks: int | None = None
    ) -> Callable[[Function], Function]:
        """Make the decorated function the handler of a topic. A plain `def` runs in a thread."""
        if not is_topic(topic):
            raise InvalidOption(f"{topic!r} cannot be served: {TOPIC_RULE}")
        limit = max_concurrent_tasks
        require(limit is None or is_count(limit, 1), "max_concurrent_tasks", "1 or more", limit)

        def register(function: Function) -> Function:
            if topic in self.handlers:
                raise InvalidOption(f"{topic} already has a handler")
            self.handlers[topic] = Handler(topic, function, limit)
            return function

        return register

    def middleware(self, function: Middleware) -> Middleware:
        """Wrap every handler in `async def function(task, call_next)`; the first is outermost."""
        self.middlewares.append(function)
        return function
