"""A NATS connection that comes back for ever, with requests that always end.

Each reconnection is a new client. So nothing written before an outage is sent after it, and the
errors that close a client for good, such as changed credentials, are survived too.
"""

import asyncio
import logging
import math
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from mesh.errors import InvalidOption, PermissionDenied, ServerError, Unavailable
from mesh.transport.client import HungUp, ServerClient
from mesh.transport.port import Headers
from mesh.transport.settings import Settings
from mesh.transport.wire import Packet, Wire

logger = logging.getLogger("mesh")

REQUEST_SECONDS = 5.0
_MOVE_ON_SECONDS = 4.0
_WARN_EVERY_SECONDS = 10.0
_TICK_SECONDS = 0.25
_PING_SECONDS = 2.0
_DENIED = re.compile(r'Permissions Violation for (Publish|Subscription) to "([^"]+)"')


class NoService(Unavailable):
    """The connection stands, but JetStream cannot be reached through it."""


class Unanswered(NoService):
    """A request ran out of time."""


@dataclass(slots=True, eq=False)
class Listener:
    pattern: str
    group: str
    receive: Callable[[Packet], None]
    number: bytes


@dataclass(slots=True)
class Request:
    subject: str
    seconds: float
    future: asyncio.Future[Any]
    read: Callable[[asyncio.Future[Any], Packet], None]
    """Resolves the future from an answer, or leaves it open for more."""
    sent: float
    end: int
    """Its place on the wire. Its time runs once that has left, however long the queue of writes."""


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
        self._listeners: set[Listener] = set()
        self._wire: Wire | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._closed = False
        self._trouble: ServerError | None = None
        self._unserved_since = math.inf
        self._warned = -math.inf
        self.max_payload = 0
        self.listen(f"{self._inbox}.*", self.on_answer)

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
            await self._log_in(url)
        except HungUp:
            await self._log_in(url)
        for listener in self._listeners:
            self._subscribe(listener)
        await self.flush()
        if self._trouble is not None:
            raise self._trouble

    async def _log_in(self, url: str) -> None:
        # Files are read each time, so renewed credentials and certificates need no restart.
        options = self.settings.client_options() | {"tls_hostname": self._peers.get(url)}
        client = ServerClient(url)
        self._lost = lost = asyncio.Event()
        self._wire = await client.open(options, self._on_denied, lost.set)
        self._client, self._trouble, self._unserved_since = client, None, math.inf
        self.max_payload = client.max_payload

    async def _drop(self, why: str) -> None:
        client, self._client, self._wire = self._client, None, None
        self._fail(lambda request: True, lambda request: Unavailable(why))
        if client is not None:
            self._peers |= client.peers()
            self._urls += [peer for peer in self._peers if peer not in self._urls]
            await client.abort()

    async def _watch(self) -> None:
        """Time requests out, and reconnect."""
        pinged = self._loop.time()
        while not self._closed:
            before = self._loop.time()
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._lost.wait()
            if self._wire is not None and before > pinged + _PING_SECONDS:
                pinged = before
                if self._wire.is_silent():
                    self._lost.set()
            if self._lost.is_set():
                await self._reconnect()
            elif self._wire is not None:
                sent = self._wire.sent
                for request in self._requests.values():
                    if request.end > sent:
                        request.sent = before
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

    def publish(self, subject: str, data: bytes) -> None:
        if self._wire is not None:
            self._wire.publish(subject, "", data, None)

    def request(
        self,
        subject: str,
        data: bytes,
        read: Callable[[asyncio.Future[Any], Packet], None],
        headers: Headers | None = None,
        seconds: float = REQUEST_SECONDS,
        inbox: str | None = None,
    ) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        if self._closed:
            future.set_exception(
                ServerError("the connection is closed: its `async with` has ended")
            )
        elif (wire := self._wire) is None:
            trouble = self._trouble or Unavailable(f"not connected to {self.where}")
            kind = PermissionDenied if isinstance(trouble, PermissionDenied) else Unavailable
            future.set_exception(kind(str(trouble)))
        elif len(data) > self.max_payload - 16384:
            future.set_exception(ServerError(f"a message on {subject} is over max_payload"))
        else:
            reply = f"{inbox or self._inbox}.{next(self._numbers)}"
            wire.publish(subject, reply, data, headers)
            self._requests[reply] = Request(
                subject, seconds, future, read, self._loop.time(), wire.written
            )
        return future

    def on_answer(self, message: Packet) -> None:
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

    def _on_denied(self, line: str) -> None:
        denied = _DENIED.search(line)
        if denied is None:
            return
        action, subject = denied[1].lower(), denied[2]
        # A domain's own server checks the API's subjects without the domain.
        meant = {subject, subject.replace("$JS.API", f"$JS.{self.settings.domain}.API")}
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

    def listen(self, pattern: str, receive: Callable[[Packet], None], group: str = "") -> Listener:
        def guarded(packet: Packet) -> None:
            try:
                receive(packet)
            except Exception:
                logger.exception("a message on %s could not be handled", packet.subject)

        listener = Listener(pattern, group, guarded, b"%d" % next(self._numbers))
        self._listeners.add(listener)
        self._subscribe(listener)
        return listener

    def _subscribe(self, listener: Listener) -> None:
        if self._wire is not None:
            self._wire.receivers[listener.number] = listener.receive
            line = f"SUB {listener.pattern} {listener.group} ".encode()
            self._wire.write(b"%b%b\r\n" % (line, listener.number))

    def stop_listening(self, listener: Listener) -> None:
        self._unsubscribe(listener)
        if self._wire is not None:
            self._wire.receivers.pop(listener.number, None)

    def _unsubscribe(self, listener: Listener) -> None:
        if listener in self._listeners:
            self._listeners.remove(listener)
            if self._wire is not None:
                self._wire.write(b"UNSUB %b\r\n" % listener.number)

    async def drain(self, listener: Listener) -> None:
        """Stop listening, but receive what the server has already sent."""
        self._unsubscribe(listener)
        await self.flush()

    async def flush(self) -> None:
        if self._wire is None:
            raise Unavailable(f"not connected to {self.where}")
        try:
            async with asyncio.timeout(REQUEST_SECONDS / 2):
                await self._wire.ping()
        except TimeoutError:
            raise Unavailable(f"the server at {self.where} did not answer in time") from None
