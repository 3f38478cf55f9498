"""Keeping an exit inside the handler that it came from.

asyncio stops the whole event loop when any task raises `SystemExit` or `KeyboardInterrupt`. In a
task that a handler has started, as `TaskGroup` and `gather` do, these become ordinary errors.
"""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from mesh.telemetry.logs import current_task
from mesh.worker.failures import describe_exception
from mesh.worker.process_signals import came_from_signal


@contextmanager
def containing_exits(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """The program's own task factory, if it has one, still makes every task."""
    present = loop.get_task_factory()
    factory = present if isinstance(present, _Factory) else _Factory(loop)
    loop.set_task_factory(factory)
    factory.users += 1
    try:
        yield
    finally:
        factory.users -= 1
        if not factory.users and loop.get_task_factory() is factory:
            loop.set_task_factory(factory.previous)


class _Factory:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.previous = loop.get_task_factory()
        self._create = self.previous or _plain_task
        self.users = 0

    def __call__(
        self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any
    ) -> asyncio.Future[Any]:
        context = options.get("context")
        metadata = current_task.get(None) if context is None else context.get(current_task)
        if metadata is None or not asyncio.iscoroutine(coroutine):
            return self._create(loop, coroutine, **options)
        contained: Any = _contained(coroutine)
        # So that the task's repr still names the user's function.
        contained.__qualname__ = getattr(coroutine, "__qualname__", contained.__qualname__)
        task = self._create(loop, contained, **options)
        # A task that is cancelled before its start would leave the coroutine never awaited.
        task.add_done_callback(lambda task: coroutine.close())
        return task


def _plain_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    return asyncio.Task(coroutine, loop=loop, **options)


async def _contained(coroutine: Coroutine[Any, Any, object]) -> object:
    try:
        return await coroutine
    except (SystemExit, KeyboardInterrupt, GeneratorExit) as error:
        # A coroutine that is being closed gets a GeneratorExit that starts here.
        is_closing = error.__traceback__ is None or error.__traceback__.tb_next is None
        if is_closing or came_from_signal(error):
            raise
        raise RuntimeError(describe_exception(error)) from error
