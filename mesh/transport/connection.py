"""A NATS connection that comes back for ever, with requests that always end.

Each reconnection is a new client. So nothing written before an outage is sent after it, and the
errors that close a client for good, such as changed credentials, are survived too.
"""

import asyncio
import logging
import math
import re
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from mesh.errors import InvalidOption, PermissionDenied, ServerError, Unavailable
from mesh.transport.client import HungUp, ServerClient
from mesh.transport.port import Headers
from mesh.transport.settings import Settings

logger = logging.getLogger("mesh")

REQUEST_SECONDS = 5.0
_MOVE_ON_SECONDS = 4.0
_WARN_EVERY_SECONDS = 10.0
_TICK_SECONDS = 0.25
_DENIED = re.compile(r'permissions violation for (publish|subscription) to "([^"]+)"')


class NoService(Unavailable):
    """The connection stands, but JetStream cannot be reached through it."""


class Unanswered(NoService):
    """A request ran out of time."""


@dataclass(slots=True, eq=False)
class Listener:
    pattern: str
    group: str
    receive: Callable[[Msg], None]
    subscription: Subscription | None = None


@dataclass(slots=True)
class Request:
    subject: str
    seconds: float
    future: asyncio.Future[Any]
    read: Callable[[asyncio.Future[Any], Msg], None]
    """Resolves the future from an answer, or leaves it open for more."""
    sent: float = math.inf
    """Its time runs from here, so that a long queue of writes does not time itself out."""


class Connection:
    def __init__(self, settings: Settings) -> None:
        self.settings, self._urls = settings.resolved()
        self.where = ", ".join(self._urls)
        self._peers: dict[str, str | None] = {}
        self._loop = asyncio.get_running_loop()
        self._client: ServerClient | None = None
        self._lost = asyncio.Event()
        self._inbox = f"{self.settings.inbox_prefix or '_INBOX'}.{secrets.token_hex(8)}"
        self._numbers = count()
        self._requests: dict[str, Request] = {}
        self._listeners = {Listener(f"{self._inbox}.*", "", self.on_answer)}
        self._outgoing: deque[Callable[[Client], Awaitable[object]]] = deque()
        self._has_outgoing = asyncio.Event()
        self._watcher: asyncio.Task[None] | None = None
        self._writer: asyncio.Task[None] | None = None
        self._closed = False
        self._trouble: ServerError | None = None
        self._unserved_since = math.inf
        self._warned = -math.inf
        self.max_payload = 0

    async def open(self) -> None:
        try:
            await self._connect()
        except BaseException:
            await self._drop("the connection was not opened")
            raise
        self._watcher = asyncio.create_task(self._watch())

    async def close(self) -> None:
        try:
            with suppress(ServerError):
                await self.flush()
        finally:
            self._closed, self._trouble = True, None
            if self._watcher is not None:
                self._watcher.cancel()
                await asyncio.wait([self._watcher])
            await self._drop("the connection was closed")

    async def _connect(self) -> None:
        errors = []
        for _ in range(len(self._urls)):
            try:
                await self._connect_to(self._urls[0])
                return
            except ServerError as error:
                errors.append(error)
                await self._drop(str(error))
                self._urls.append(self._urls.pop(0))
        # A server that answered says more than one that is down.
        self._trouble = min(errors, key=lambda error: isinstance(error, Unavailable))
        raise self._trouble

    async def _connect_to(self, url: str) -> None:
        try:
            client = await self._log_in(url)
        except HungUp:
            client = await self._log_in(url)
        self._client, self._trouble, self._unserved_since = client, None, math.inf
        self.max_payload = client.max_payload
        self._lost.clear()
        for listener in self._listeners:
            self._enqueue(partial(self._subscribe, listener))
        self._writer = asyncio.create_task(self._write(client))
        await self.flush()
        if self._trouble is not None:
            raise self._trouble

    async def _log_in(self, url: str) -> ServerClient:
        # Files are read each time, so renewed credentials and certificates need no restart.
        options = self.settings.client_options() | {"tls_hostname": self._peers.get(url)}
        client = ServerClient(url)
        await client.open(options, self._on_error, partial(self._on_closed, client))
        return client

    def _on_closed(self, client: ServerClient) -> None:
        if client is self._client:
            self._lost.set()

    async def _drop(self, why: str) -> None:
        client, self._client = self._client, None
        self._outgoing.clear()
        self._fail(lambda request: True, lambda request: Unavailable(why))
        if client is not None and self._writer is not None:
            self._peers |= client.peers()
            self._urls += [peer for peer in self._peers if peer not in self._urls]
            self._writer.cancel()
            await client.abort()

    async def _watch(self) -> None:
        """Time requests out, and reconnect."""
        while not self._closed:
            before = self._loop.time()
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._lost.wait()
            if self._lost.is_set() or (self._client is not None and self._client.is_closed):
                await self._reconnect()
            # Judged by the tick's start: after a stall of this process, answers wait to be read.
            self._fail(
                lambda request: request.sent + request.seconds < before,  # noqa: B023
                lambda request: Unanswered(f"the server at {self.where} did not answer in time"),
            )

    async def _reconnect(self) -> None:
        logger.warning("lost the connection to %s; reconnecting", self._urls[0])
        await self._drop(f"the connection to {self._urls[0]} was lost")
        self._urls.append(self._urls.pop(0))
        delay = 0.05
        while not self._closed:
            try:
                await self._connect()
            except (ServerError, InvalidOption) as error:
                if isinstance(error, InvalidOption):
                    self._trouble = Unavailable(str(error))
                await asyncio.sleep(delay)
                delay = min(delay * 2, 1)
            else:
                logger.warning("connected to %s again", self._urls[0])
                return

    async def _write(self, client: ServerClient) -> None:
        """nats-py writes only from coroutines. One writer keeps the order and spares the tasks."""
        outgoing = self._outgoing
        # nats-py may swallow a cancellation, so the loop looks for itself whether it is wanted.
        while client is self._client:
            if not outgoing:
                self._has_outgoing.clear()
                await self._has_outgoing.wait()
                continue
            try:
                await outgoing.popleft()(client)
            except Exception:
                self._on_closed(client)
                return

    def _enqueue(self, write: Callable[[Client], Awaitable[object]]) -> None:
        if self._client is not None:
            self._outgoing.append(write)
            self._has_outgoing.set()

    def publish(self, subject: str, data: bytes) -> None:
        self._enqueue(lambda client: client.publish(subject, data))

    def request(
        self,
        subject: str,
        data: bytes,
        read: Callable[[asyncio.Future[Any], Msg], None],
        headers: Headers | None = None,
        seconds: float = REQUEST_SECONDS,
        inbox: str | None = None,
    ) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        if self._closed:
            future.set_exception(
                ServerError("the connection is closed: its `async with` has ended")
            )
        elif self._client is None:
            trouble = self._trouble or Unavailable(f"not connected to {self.where}")
            kind = PermissionDenied if isinstance(trouble, PermissionDenied) else Unavailable
            future.set_exception(kind(str(trouble)))
        elif len(data) > self.max_payload - 16384:
            future.set_exception(ServerError(f"a message on {subject} is over max_payload"))
        else:
            reply = f"{inbox or self._inbox}.{next(self._numbers)}"
            request = self._requests[reply] = Request(subject, seconds, future, read)

            def write(client: Client) -> Awaitable[None]:
                request.sent = self._loop.time()
                return client.publish(subject, data, reply, headers)

            self._enqueue(write)
        return future

    def on_answer(self, message: Msg) -> None:
        request = self._requests.get(message.subject)
        if request is None:
            return
        if not request.future.done():
            try:
                request.read(request.future, message)
            except Exception as error:
                self._reject(request, error)
            else:
                self._unserved_since = math.inf
        if request.future.done():
            del self._requests[message.subject]

    def _reject(self, request: Request, error: Exception) -> None:
        request.future.set_exception(error)
        if not isinstance(error, NoService):
            self._unserved_since = math.inf
            return
        # A server that is cut off from its cluster still answers pings. Another may do better.
        self._unserved_since = min(self._unserved_since, request.sent)
        is_long = self._loop.time() - self._unserved_since > _MOVE_ON_SECONDS
        if is_long and self._client is not None and (self._urls[1:] or self._client.peers()):
            self._lost.set()

    def new_inbox(self) -> str:
        return f"{self._inbox}-{next(self._numbers)}"

    def _fail(
        self, chosen: Callable[[Request], bool], error: Callable[[Request], Exception]
    ) -> None:
        for reply, request in list(self._requests.items()):
            if request.future.done() or chosen(request):
                del self._requests[reply]
                if not request.future.done():
                    self._reject(request, error(request))

    def _on_error(self, error: Exception) -> None:
        denied = _DENIED.search(str(error))
        if denied is None:
            return
        action, lowered = denied.groups()
        known = {each.pattern for each in self._listeners}
        known |= {each.subject for each in self._requests.values()}
        # A domain's own server checks the API's subjects without the domain.
        checked = {
            each: each.replace(f"$JS.{self.settings.domain}.API", "$JS.API") for each in known
        }
        # nats-py gives the subject in lower case.
        meant = {
            each: form
            for each in known
            for form in (each, checked[each])
            if form.lower() == lowered
        }
        subject = min(meant.values(), default=lowered)
        act = "publishing" if action == "publish" else "a subscription"
        message = f"the server denies {act} to {subject}"
        if subject.startswith(self._inbox):
            self._trouble = PermissionDenied(f"{message}; allow it, or set inbox_prefix")
        elif action == "publish" and any(each.subject in meant for each in self._requests.values()):
            self._fail(lambda each: each.subject in meant, lambda _: PermissionDenied(message))
        elif self._loop.time() > self._warned + _WARN_EVERY_SECONDS:
            # Nobody waits for an answer, so there is nobody to raise it to.
            self._warned = self._loop.time()
            logger.warning("%s", message)

    def listen(self, pattern: str, receive: Callable[[Msg], None], group: str = "") -> Listener:
        listener = Listener(pattern, group, receive)
        self._listeners.add(listener)
        self._enqueue(partial(self._subscribe, listener))
        return listener

    async def _subscribe(self, listener: Listener, client: Client) -> None:
        async def receive(message: Msg) -> None:
            try:
                listener.receive(message)
            except Exception:
                logger.exception("a message on %s could not be handled", message.subject)

        listener.subscription = await client.subscribe(
            listener.pattern, listener.group, receive, pending_bytes_limit=0
        )

    def stop_listening(self, listener: Listener) -> None:
        async def unsubscribe(client: Client) -> None:
            if listener.subscription is not None:
                await listener.subscription.unsubscribe()

        if listener in self._listeners:
            self._listeners.remove(listener)
            self._enqueue(unsubscribe)

    async def drain(self, listener: Listener) -> None:
        """Stop listening, but receive what the server has already sent."""
        await self.flush()
        self._listeners.discard(listener)
        if listener.subscription is not None:
            with suppress(Exception):
                async with asyncio.timeout(2):
                    await asyncio.gather(listener.subscription.drain())  # type: ignore[no-untyped-call]

    async def flush(self) -> None:
        done: asyncio.Future[Client] = self._loop.create_future()

        async def mark(client: Client) -> None:
            if not done.done():
                done.set_result(client)

        if self._client is None:
            raise Unavailable(f"not connected to {self.where}")
        self._enqueue(mark)
        try:
            async with asyncio.timeout(REQUEST_SECONDS / 2):
                # nats-py may swallow a cancellation; gather raises it all the same.
                await asyncio.gather((await done).flush())
        except Exception:
            raise Unavailable(f"the server at {self.where} did not answer in time") from None
