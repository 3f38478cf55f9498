"""Running a handler once, and turning whatever it does into a reply."""

import asyncio
import contextvars
import inspect
import logging
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import orjson
from pydantic import ValidationError

from mesh.errors import InvalidData, Restart, TaskError
from mesh.jsondata import Object
from mesh.limits import MAX_ERROR_CHARACTERS
from mesh.runtime.handler import Handler
from mesh.runtime.models import describe, plain_data
from mesh.runtime.task import Reply, Task
from mesh.runtime.threads import Threads
from mesh.runtime.workers import Middleware
from mesh.telemetry import spans
from mesh.telemetry.logs import current_task

logger = logging.getLogger("mesh")


def error_reply(code: int, message: str, stack: str | None = None) -> Object:
    def clean(text: str) -> str:
        return text.encode(errors="replace").decode()

    reply = {
        "status": "error",
        "code": code,
        "data": {"message": clean(message[:MAX_ERROR_CHARACTERS])},
    }
    return reply | ({"stack": clean(stack[-MAX_ERROR_CHARACTERS:])} if stack else {})


class Execution:
    def __init__(self, middlewares: list[Middleware]) -> None:
        self._middlewares, self._threads = middlewares, Threads()

    def close(self) -> None:
        self._threads.close()

    async def run(
        self,
        handler: Handler,
        task: Task,
        metadata: Object,
        trace: spans.TraceHeaders | None,
        seconds: float | None,
    ) -> Object:
        """The reply, without metadata. Raises only `Restart`, or a cancellation from outside."""
        current_task.set(metadata)
        if not spans.is_tracing():
            return await self._answer(handler, task, seconds)
        span = spans.begin_attempt(metadata, trace)
        try:
            reply = await self._answer(handler, task, seconds)
            spans.set_result(span, reply["code"], reply["status"] == "error")
        finally:
            span.end()
        return reply | {"span": f"{span.get_span_context().span_id:016x}"}

    async def _answer(self, handler: Handler, task: Task, seconds: float | None) -> Object:
        topic = handler.topic
        limit = None
        try:
            if seconds is None:
                result = await self._call(handler, task, 0, None)
            else:
                # A thread cannot be stopped, so it keeps its slot and may yet report a success.
                due = asyncio.get_running_loop().time() + seconds
                async with asyncio.timeout_at(due if handler.is_async else None) as limit:
                    result = await self._call(handler, task, 0, partial(limit.reschedule, due))
        except (Restart, KeyboardInterrupt, GeneratorExit):
            raise
        except TaskError as error:
            return _task_error_reply(error, topic)
        except BaseException as error:
            running = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and running and running.cancelling():
                # The only way to tell a handler in a thread.
                task.interrupted = True
                raise
            if limit is not None and limit.expired():
                return error_reply(408, f"{topic} gave no result within its timeout")
            logger.error("%s failed in job %r", topic, task.job_id, exc_info=error)
            return error_reply(500, _describe_exception(error), traceback.format_exc())

        code, data = (result.code, result.data) if isinstance(result, Reply) else (200, result)
        try:
            if not _is_code(code):
                raise InvalidData(f"the code of {topic}'s reply is {code!r}, not a whole number")
            return {
                "status": "success",
                "code": int(code),
                "data": plain_data(data, f"the result of {topic}"),
            }
        except InvalidData as error:
            return error_reply(422, str(error))

    async def _call(
        self, handler: Handler, task: Task, depth: int, start_limit: Callable[[], None] | None
    ) -> Any:
        if depth < len(self._middlewares):
            return await self._middlewares[depth](
                task, partial(self._call, handler, task, depth + 1, start_limit)
            )
        data: Any = task.data
        if handler.model is not None:
            try:
                data = handler.model.validate_json(orjson.dumps(data))
            except ValidationError as error:
                cause = f"the input of {handler.topic} does not fit its model: {describe(error)}"
                raise TaskError(422, cause) from None
        if handler.is_async:
            return await handler.call(data, task)
        call = partial(contextvars.copy_context().run, handler.call, data, task)
        result = await asyncio.wrap_future(self._threads.submit(call))
        if not inspect.isawaitable(result):
            return result
        # An async handler behind a plain decorator: from here on it can be cancelled.
        if start_limit is not None:
            start_limit()
        return await result


def _task_error_reply(error: TaskError, topic: str) -> Object:
    code, message = error.code, str(error.message)
    if not _is_code(code):
        cause = f"the code of {topic}'s TaskError is {code!r}, not a whole number"
        return error_reply(500, f"{message}: {cause}" if message else cause)
    try:
        data = plain_data(error.data, f"the data of {topic}'s TaskError")
    except InvalidData as refusal:
        return error_reply(422, f"{refusal}; the error was {code}: {message}".removesuffix(": "))
    reply = error_reply(int(code), message or str(data.get("message") or f"error {code}"))
    return reply | {"data": data | reply["data"]}


def _describe_exception(error: BaseException) -> str:
    name, text = type(error).__name__, str(error)
    # These hold a bare value, such as 'cents', which says nothing by itself.
    return f"{name}: {text}" if text and isinstance(error, KeyError | SystemExit) else text or name


def _is_code(code: object) -> bool:
    return isinstance(code, int) and not isinstance(code, bool) and 0 <= code < 2**31
