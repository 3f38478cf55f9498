"""`Job`: a handle on one job."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, TypedDict, Unpack

from mesh.arguments import is_count, require
from mesh.client.history import read_history
from mesh.client.rewinding import MakeCommand, Rewinding
from mesh.client.waiting import ResultWaiter, read_journal, state_of
from mesh.core.format import messages
from mesh.core.job.commands import refused_mark
from mesh.core.job.lifecycle import refusal
from mesh.core.job.repair.compatibility import incompatibility
from mesh.core.job.view import JobState
from mesh.core.keys import job_key
from mesh.errors import InvalidOption, ServerError, UnknownJob, WrongState
from mesh.flow.config import check_config
from mesh.flow.durations import duration_ms
from mesh.history.events import HistoryEvent
from mesh.jsondata import Object
from mesh.limits import MAX_ERROR_CHARACTERS
from mesh.store.backend import Backend
from mesh.store.jobs import JobJournal
from mesh.store.retries import with_retries

_OBEY_SECONDS = 10.0


class JobSettings(TypedDict, total=False):
    """The settings that a running job can change. `mesh.flow.config` describes and checks them."""

    history_window: int
    durability: Literal["sync", "async"]
    search: Literal["all", "waiting", "none"]
    attributes: Mapping[str, str] | Sequence[str]
    attribute_stores: Sequence[str]


class Job:
    """Commands are durable: each returns once a router has carried it out or, if none is running,
    once it is stored for the next one. They raise `UnknownJob` or `WrongState`."""

    def __init__(self, backend: Backend, id: str) -> None:
        self._backend = backend
        self.id = id

    def __repr__(self) -> str:
        return f"<mesh.Job {self.id!r}>"

    async def state(self) -> JobState:
        return await state_of(self._backend, await read_journal(self._backend, self.id))

    async def result(self, timeout: float | None = None) -> Object:
        """The job's data once it has ended. Raises `JobFailed`, or `Timeout` while it goes on."""
        async with ResultWaiter(self._backend, self.id, timeout) as waiter:
            return await waiter.result(read_first=True)

    async def history(self, after: int = 0) -> list[HistoryEvent]:
        """What has happened, oldest first; with `after`, only the events past that number."""
        require(is_count(after, 0), "after", "an event's number", after)
        journal = await read_journal(self._backend, self.id)
        return await with_retries(
            "read the history", partial(read_history, self._backend, journal, after)
        )

    async def follow(self, interval: float = 0.1) -> AsyncIterator[HistoryEvent]:
        """The history, and then each new event, until the job has ended."""
        journal: JobJournal | None = None
        after = sequence = 0
        while True:
            journal = await read_journal(self._backend, self.id, journal)
            read = partial(read_history, self._backend, journal, after, sequence)
            for event in await with_retries("read the history", read):
                after = event.number
                yield event
            sequence = journal.sequence
            if journal.state.head.finished:
                return
            await asyncio.sleep(interval)

    async def interrupt(
        self,
        code: int = 410,
        reason: str | None = None,
        throw: bool = True,
        descend: bool = True,
        undo: bool = True,
        expire: float | str | None = None,
    ) -> None:
        """Stop the job. With `throw=False` it ends without an error.

        Awaited children are interrupted too unless `descend` is false, and successful steps are
        undone unless `undo` is. `expire` replaces the graph's.
        """
        require(is_count(code) and code < 2**31, "code", "a whole number", code)
        require(reason is None or isinstance(reason, str), "reason", "text", reason)
        try:
            expire_ms = None if expire is None else duration_ms(expire)
        except ValueError as error:
            raise InvalidOption(f"expire: {error}") from None
        how = messages.Interruption(
            code=code,
            reason=reason and reason[:MAX_ERROR_CHARACTERS].encode(errors="replace").decode(),
            throw=bool(throw),
            descend=bool(descend),
            undo=bool(undo),
            expire_ms=expire_ms,
        )
        await self._command(partial(messages.Interrupt, how=how))

    async def pause(self) -> None:
        """Begin nothing new until `resume`. What is running finishes, and timeouts still count."""
        await self._command(messages.Pause)

    async def resume(self) -> None:
        await self._command(messages.Resume)

    async def configure(
        self, config: Mapping[str, Any] | None = None, /, **settings: Unpack[JobSettings]
    ) -> None:
        """Change settings of a running job. Those that are left out keep their value."""
        checked = check_config({} if config is None else config, at_start=False)
        checked |= check_config(settings, at_start=False)
        await self._command(partial(messages.Configure, config=checked))

    async def retry(self, version: str | None = None) -> None:
        """Go on with a failed or interrupted job from where it stopped, keeping finished steps.

        With `version` the job moves to that one, or `WrongState` says why it cannot.
        """
        require(version is None or isinstance(version, str), "version", "text", version)
        journal = await read_journal(self._backend, self.id)
        head = journal.state.head
        if version is not None and refusal(head, messages.Retry) is None:
            old, new = [
                await with_retries("read the flow", partial(self._backend.catalog.flow, each))
                for each in (head.version, version)
            ]
            if reason := incompatibility(journal.state, old, new):
                raise WrongState(f"cannot retry job {self.id}: {reason}")
        await self._command(
            partial(messages.Retry, generation=head.generation, version=version), journal
        )

    async def rewind(self, to: str | int | None = None, signals: bool = True) -> None:
        """Run again from the start, from the latest run of an activity, or from a history event.

        Signals that it has received since are delivered to it again, unless `signals` is false.
        """
        for last_try in (False, False, True):
            journal = await read_journal(self._backend, self.id)
            if reason := refusal(journal.state.head, messages.Rewind):
                raise WrongState(reason)
            if not journal.sequence:
                raise WrongState(f"cannot rewind job {self.id}: no router has started it yet")
            make = await with_retries(
                "read the history",
                lambda: Rewinding(self._backend, journal).command(to, signals),  # noqa: B023
            )
            try:
                await self._command(make, journal)
                return
            except WrongState:
                # The job changed, for example by a signal, while the rewind was being computed.
                if last_try:
                    raise

    async def delete(self) -> None:
        """Remove the job and free its id. A running one is interrupted first, with its undos."""
        await self._command(messages.Delete)

    async def _command(self, make: MakeCommand, journal: JobJournal | None = None) -> None:
        backend = self._backend
        journal = journal or await read_journal(backend, self.id)
        head = journal.state.head
        command = make(job_key(self.id), backend.transport.new_id(), head.run_id)
        if reason := refusal(head, type(command)):
            raise WrongState(reason)
        what = f"{type(command).__name__.lower()} the job"
        await with_retries(what, backend.catalog.require_upgraded)
        sequence = await with_retries(what, partial(backend.send, command))
        with suppress(TimeoutError, ServerError, UnknownJob):
            async with asyncio.timeout(_OBEY_SECONDS):
                await self._wait_until_obeyed(command, sequence, journal)

    async def _wait_until_obeyed(
        self, command: messages.Command, sequence: int, journal: JobJournal
    ) -> None:
        transport, layout = self._backend.transport, self._backend.layout
        delay = 0.001
        while True:
            await asyncio.sleep(delay := min(delay * 2, 0.25))
            steps = (
                await transport.consumer(layout.queue, layout.steps.name) if delay > 0.03 else None
            )
            is_acknowledged = steps is not None and steps.acknowledged >= sequence
            journal = await read_journal(self._backend, self.id, journal)
            if command.id in journal.state.seen:
                return
            if is_acknowledged or refused_mark(command) in journal.state.seen:
                raise WrongState(
                    refusal(journal.state.head, type(command))
                    or f"job {self.id} has changed meanwhile"
                )
            # If no router is running, the command stays stored for the next one.
            if delay > 0.03 and not (steps and (steps.pulls or steps.held)):
                return
