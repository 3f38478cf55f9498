"""Workers with scripted replies, which record their calls."""

import inspect
from copy import deepcopy
from typing import Any

from mesh.jsondata import Object
from mesh.worker.task import Task
from mesh.worker.workers import Workers


class Fake:
    """Gives its replies in turn, and then the last one again and again."""

    def __init__(self, *replies: Any) -> None:
        self._replies = replies or ({},)
        self.calls: list[Object] = []
        """The data of each call so far."""
        self.tasks: list[Task] = []

    async def __call__(self, data: Object, task: Task) -> Any:
        reply = self._replies[min(len(self.calls), len(self._replies) - 1)]
        self.calls.append(deepcopy(data))
        self.tasks.append(task)
        if isinstance(reply, type) and issubclass(reply, BaseException):
            raise reply
        if isinstance(reply, BaseException):
            raise reply.with_traceback(None)
        result = reply(data) if callable(reply) else reply
        return await result if inspect.isawaitable(result) else result


class FakeWorkers(Workers):
    """A copy of the real workers, if any, in which handlers can be replaced."""

    def __init__(self, real: Workers | None = None) -> None:
        real = real or Workers()
        super().__init__(lifespan=real.lifespan, restart=real.restart)
        self.handlers |= real.handlers
        self.middlewares += real.middlewares

    def fake(self, topic: str, *replies: Any) -> Fake:
        """A reply is what a handler could return, an exception, or a function of the data."""
        replaced = self.handlers.pop(topic, None)
        limit = replaced.limit if replaced else None
        return self.on(topic, max_concurrent_tasks=limit)(Fake(*replies))
