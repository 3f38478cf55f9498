"""A NATS connection that comes back for ever, with requests that always end.

Each reconnection is a new client. So nothing written before an outage is sent after it, and the
errors that close a client for good, such as changed credentials, are survived too.
"""

import asyncio
import logging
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

from mesh.errors import PermissionDenied, ServerError, Unavailable
from mesh.transport.local.version import require_version
from mesh.transport.port import Headers
from mesh.transport.settings import Settings

logger = logging.getLogger("mesh")

REQUEST_SECONDS = 5.0
MINIMUM_PAYLOAD_BYTES = 512 * 1024
_TICK_SECONDS = 0.25
_DENIED = re.compile(r'permissions violation for (publish|subscription) to "([^"]+)"')


@dataclass(slots=True, eq=False)
class Listener:
    pattern: str
    group: str
    receive: Callable[[Msg], None]
    subscription: Subscription | None = None


@dataclass(slots=True)
class Request:
    subject: str
    deadline: float
    future: asyncio.Future[Any]
    read: Callable[[asyncio.Future[Any], Msg], None]
    """Resolves the future from an answer, or leaves it open for more."""


class Connection:
    def __init__(self, settings: Settings) -> None:
        self.settings, self._urls = settings.resolved()
        self.where = ", ".join(self._urls)
        self._options = self.settings.client_options()
        self._loop = asyncio.get_running_loop()
        self._client: Client | None = None
        self._lost = asyncio.Event()
        self._inbox = f"{self.settings.inbox_prefix or '_INBOX'}.{secrets.token_hex(8)}"
        self._numbers = count()
        self._requests: dict[str, Request] = {}
        self._listeners = {Listener(f"{self._inbox}.*", "", self.on_answer)}
        self._outgoing: deque[Callable[[Client], Awaitable[object]]] = deque()
        self._has_outgoing = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._closed = False
        self._trouble: Exception | None = None
        self.clustered = False

    async def open(self) -> None:
        await self._connect()
        self._tasks = [asyncio.create_task(duty()) for duty in (self._write, self._watch)]

    async def close(self) -> None:
        with suppress(ServerError):
            await self.flush()
        self._closed = True
        self._has_outgoing.set()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._drop("the connection was closed")

    async def _connect(self) -> None:
        for _ in range(len(self._urls)):
            try:
                await self._connect_to(self._urls[0])
                return
            except ServerError as error:
                self._trouble = error
                await self._drop(str(error))
                self._urls.append(self._urls.pop(0))
        assert self._trouble is not None
        raise self._trouble

    async def _connect_to(self, url: str) -> None:
        client, errors = Client(), []

        async def on_error(error: Exception) -> None:
            errors.append(error)
            if denied := _DENIED.search(str(error)):
                self._on_denied(*denied.groups())

        async def on_closed() -> None:
            if client is self._client:
                self._lost.set()

        try:
            await client.connect(
                url,
                error_cb=on_error,
                closed_cb=on_closed,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                ping_interval=2,
                max_outstanding_pings=2,
                skip_subject_validation=True,
                name="mesh",
                **self._options,
            )
            self._client, self._trouble = client, None
            self._lost.clear()
            for listener in list(self._listeners):
                await self._subscribe(listener, client)
            await client.flush(2)
        except Exception as error:
            await _close(client)
            raise _explain(url, errors[-1] if errors else error) from None
        if isinstance(self._trouble, PermissionDenied):
            raise self._trouble
        version = client.connected_server_version
        require_version(f"{version.major}.{version.minor}.{version.patch}", f"the server at {url}")
        if client.max_payload < MINIMUM_PAYLOAD_BYTES:
            raise ServerError(f"the server at {url} has a max_payload under 512 KB; raise it")
        if url.startswith("tls:") and not client._server_info.get("tls_required"):
            raise ServerError(f"the server at {url} does not require TLS")
        self.clustered = bool(client._server_info.get("cluster"))
        scheme = url.partition(":")[0]
        if scheme == "nats" and "tls" not in self._options:
            peers = [f"nats://{peer.netloc}" for peer in client.discovered_servers]
            self._urls += [peer for peer in peers if peer not in self._urls]

    async def _drop(self, why: str) -> None:
        client, self._client = self._client, None
        self._outgoing.clear()
        self._fail(lambda request: True, lambda request: Unavailable(why))
        if client is not None:
            await _close(client)

    async def _watch(self) -> None:
        """Time requests out, and reconnect."""
        while not self._closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._lost.wait()
            if self._lost.is_set():
                await self._reconnect()
            now = self._loop.time()
            self._fail(
                lambda request: request.deadline < now,  # noqa: B023
                lambda request: Unanswered(f"the server at {self.where} did not answer in time"),
            )

    async def _reconnect(self) -> None:
        logger.warning("lost the connection to %s; reconnecting", self.where)
        await self._drop(f"the connection to {self.where} was lost")
        self._urls.append(self._urls.pop(0))
        delay = 0.05
        while not self._closed:
            try:
                await self._connect()
            except ServerError:
                await asyncio.sleep(delay)
                delay = min(delay * 2, 1)
            else:
                logger.warning("connected to %s again", self._urls[0])
                return

    async def _write(self) -> None:
        """nats-py writes only from coroutines. One writer keeps the order and spares the tasks."""
        outgoing = self._outgoing
        while not self._closed:
            await self._has_outgoing.wait()
            self._has_outgoing.clear()
            while outgoing and (client := self._client) is not None:
                try:
                    await outgoing.popleft()(client)
                except Exception:
                    if client is self._client:
                        self._lost.set()

    def _enqueue(self, write: Callable[[Client], Awaitable[object]]) -> None:
        if self._client is not None:
            self._outgoing.append(write)
            self._has_outgoing.set()

    def publish(
        self, subject: str, data: bytes, reply: str = "", headers: Headers | None = None
    ) -> None:
        self._enqueue(lambda client: client.publish(subject, data, reply, headers))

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
        if self._client is None:
            trouble = self._trouble or Unavailable(f"not connected to {self.where}")
            kind = PermissionDenied if isinstance(trouble, PermissionDenied) else Unavailable
            future.set_exception(kind(str(trouble)))
        elif len(data) > self._client.max_payload - 16384:
            future.set_exception(ServerError(f"a message on {subject} is over max_payload"))
        else:
            reply = f"{inbox or self._inbox}.{next(self._numbers)}"
            self._requests[reply] = Request(subject, self._loop.time() + seconds, future, read)
            self.publish(subject, data, reply, headers)
        return future

    def on_answer(self, message: Msg) -> None:
        request = self._requests.get(message.subject)
        if request is None:
            return
        if not request.future.done():
            try:
                request.read(request.future, message)
            except Exception as error:
                request.future.set_exception(error)
        if request.future.done():
            del self._requests[message.subject]

    def new_inbox(self) -> str:
        return f"{self._inbox}-{next(self._numbers)}"

    def _fail(
        self, chosen: Callable[[Request], bool], error: Callable[[Request], Exception]
    ) -> None:
        for reply, request in list(self._requests.items()):
            if request.future.done() or chosen(request):
                del self._requests[reply]
                if not request.future.done():
                    request.future.set_exception(error(request))

    def _on_denied(self, action: str, subject: str) -> None:
        if action == "subscription":
            self._trouble = PermissionDenied(f"the server denies a subscription to {subject}")
            logger.warning("%s", self._trouble)
        # nats-py gives the subject in lower case.
        self._fail(
            lambda request: request.subject.lower() == subject,
            lambda request: PermissionDenied(f"the server denies publishing to {request.subject}"),
        )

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
                    await listener.subscription.drain()  # type: ignore[no-untyped-call]

    async def flush(self) -> None:
        done: asyncio.Future[Client] = self._loop.create_future()

        async def mark(client: Client) -> None:
            if not done.done():
                done.set_result(client)

        if self._client is None:
            raise Unavailable(f"not connected to {self.where}")
        self._enqueue(mark)
        try:
            async with asyncio.timeout(2):
                await (await done).flush()
        except Exception:
            raise Unavailable(f"the server at {self.where} did not answer in time") from None


class Unanswered(Unavailable):
    """A request ran out of time, though the connection stands."""


async def _close(client: Client) -> None:
    with suppress(Exception):
        async with asyncio.timeout(1):
            await client.close()


def _explain(url: str, error: BaseException) -> ServerError:
    cause = str(error).removeprefix("nats: ") or "it did not answer in time"
    if "authorization" in cause.lower() or "authentication" in cause.lower():
        return PermissionDenied(f"the server at {url} refused the credentials: {cause}")
    if isinstance(error, ConnectionRefusedError):
        cause = "the connection was refused; is nats-server running there?"
    return Unavailable(f"cannot connect to the NATS server at {url}: {cause}")
