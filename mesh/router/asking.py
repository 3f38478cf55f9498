"""Following a task that was handed straight to a worker, once no router waits for it in memory.

The worker is asked every few seconds whether it still has the task. The next question is a timer on
the server, so any router may ask it, and no message stays in flight meanwhile.
"""

import asyncio

from mesh.core.format.codec import encode_message
from mesh.core.format.effects import AskWorker
from mesh.core.format.messages import CheckTask
from mesh.core.job.tasks import HAS_TASK
from mesh.core.keys import digest
from mesh.errors import Unavailable
from mesh.store.backend import Backend
from mesh.transport.port import NoListener, Transport

_EVERY_MS = 3000
_QUESTION_SECONDS = 0.75
_ANSWER_SECONDS = 60.0
_SILENT_QUESTIONS = 11
_LATE_SILENT_QUESTIONS = 2
_LATE_UNHEARD_QUESTIONS = 4


async def ask_worker(backend: Backend, key: str, effect: AskWorker, is_late: bool) -> None:
    """`is_late` if a router held the question, and went silent: most likely the worker's own."""
    if await _has_task(backend, effect, is_late):
        again = encode_message(CheckTask(key, effect.attempt, effect.worker))
        timer, at = digest(effect.attempt.key), backend.transport.now_ms() + _EVERY_MS
        await backend.set_timer(timer, at, again)
    else:
        await backend.send(CheckTask(key, effect.attempt))


async def _has_task(backend: Backend, effect: AskWorker, is_late: bool) -> bool:
    transport, loop = backend.transport, asyncio.get_running_loop()
    subject, question = backend.layout.worker(effect.worker), effect.attempt.key.encode()
    questions, asked = _LATE_SILENT_QUESTIONS if is_late else _SILENT_QUESTIONS, 0
    while (asked := asked + 1) <= questions:
        next_question = loop.time() + _QUESTION_SECONDS
        try:
            if (answer := await _ask(transport, subject, question)) is not None:
                return answer == HAS_TASK
        except NoListener:
            # After a restart of the server, the worker needs a moment to connect again.
            questions = max(questions, _LATE_UNHEARD_QUESTIONS)
        await asyncio.sleep(next_question - loop.time())
    return False


async def _ask(transport: Transport, subject: str, question: bytes) -> bytes | None:
    """None for silence. It is timed between two round trips, since this process may stall too."""
    answer = asyncio.ensure_future(transport.ask(subject, question, _ANSWER_SECONDS))
    try:
        await asyncio.sleep(0)
        await transport.flush()
        await asyncio.wait([answer], timeout=_QUESTION_SECONDS)
        if not answer.done():
            await transport.flush()
        return answer.result() if answer.done() else None
    except TimeoutError:
        raise Unavailable("this process stalled, and may have missed a worker's answer") from None
    finally:
        if not answer.cancel() and not answer.cancelled():
            answer.exception()
