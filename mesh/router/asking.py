"""Following a task that was handed straight to a worker, once no router waits for it in memory.

The worker is asked every few seconds whether it still has the task. The next question is a timer on
the server, so any router may ask it, and no message stays in flight meanwhile.
"""

import asyncio
from contextlib import suppress

from mesh.core.format.codec import encode_message
from mesh.core.format.effects import AskWorker
from mesh.core.format.messages import CheckTask
from mesh.core.job.tasks import HAS_TASK
from mesh.core.keys import digest
from mesh.errors import Unavailable
from mesh.store.backend import Backend
from mesh.transport.port import NoListener

_EVERY_MS = 4000
_SILENT_QUESTIONS = 8
_URGENT_SILENT_QUESTIONS = 3
_QUESTION_SECONDS = 1.0


async def ask_worker(backend: Backend, key: str, effect: AskWorker) -> None:
    transport, layout = backend.transport, backend.layout
    if await _has_task(backend, effect):
        again = encode_message(CheckTask(key, effect.attempt, effect.worker))
        timer = layout.timer(digest(effect.attempt.key))
        await transport.schedule(timer, transport.now_ms() + _EVERY_MS, layout.step, again)
    else:
        await backend.send(CheckTask(key, effect.attempt))


async def _has_task(backend: Backend, effect: AskWorker) -> bool:
    transport, loop = backend.transport, asyncio.get_running_loop()
    subject, question = backend.layout.worker(effect.worker), effect.attempt.key.encode()
    for _ in range(_URGENT_SILENT_QUESTIONS if effect.is_urgent else _SILENT_QUESTIONS):
        next_question = loop.time() + _QUESTION_SECONDS
        # A process that is connecting again does not listen for a moment.
        with suppress(NoListener, TimeoutError):
            return await transport.ask(subject, question, _QUESTION_SECONDS) == HAS_TASK
        if loop.time() > next_question + _QUESTION_SECONDS:
            raise Unavailable("this process stalled, and may have missed a worker's answer")
        await asyncio.sleep(next_question - loop.time())
    # The silence counts only if this router still reaches the server.
    await transport.flush()
    return False
