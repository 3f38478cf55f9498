"""A NATS connection that reconnects without limit, and whose requests all time out.

Each reconnection makes a new client. So nothing written before an outage is sent after it, and the
connection also survives the errors that close a client for good, such as changed credentials.
"""

import asyncio
import logging
import math
import random
import re
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from mesh.errors import InvalidOption, PermissionDenied, ServerError, Unavailable
from mesh.transport.nats.client import ServerClient, log_in
from mesh.transport.nats.credentials import client_options
from mesh.transport.nats.lame_duck import ServerSwitch
from mesh.transport.nats.subscriptions import Subscriptions
from mesh.transport.nats.wire import LineTooLong, Packet, Wire
from mesh.transport.port import Headers
from mesh.transport.settings import Settings

logger = logging.getLogger("mesh")

REQUEST_SECONDS = 5.0
_NO_SERVICE_SECONDS = 4.0
"""After this long without an answer from JetStream, another server is tried."""
_WARN_EVERY_SECONDS = 10.0
_TICK_SECONDS = 0.25
_PING_SECONDS = 2.0
_LOOK_AGAIN_SECONDS = 1.0
_GUESSED_LIMIT_SECONDS = 300.0
"""How long a limit that was guessed from a lost connection is kept: the server's may be raised."""
_HEADER_BYTES = 16384
_DENIED = re.compile(
    r'Permissions Violation for (Publish to|Subscription to|Publish with Reply of) "([^"]+)"'
)


class NoService(Unavailable):
    """The connection is up, but JetStream cannot be reached through it."""


class Unanswered(NoService):
    """A request ran out of time."""


@dataclass(slots=True, eq=False)
class Request:
    subject: str
    seconds: float
    future: asyncio.Future[Any]
    read: Callable[[asyncio.Future[Any], Packet], None]
    """Resolves the future from an answer, or leaves it open for more."""
    is_append: bool
    sent: float
    end: int
    """The wire's `written` count after it. Its timeout starts once that many bytes are sent."""


class Connection:
    def __init__(self, settings: Settings, servers: dict[str, str | None] | None = None) -> None:
        """With another connection's `servers`, it tries those in their order."""
        self.settings, self._urls = settings.resolved()
        self.where = ", ".join(self._urls)
        self._peers = dict(servers or {})
        self._urls = list(self._peers) or self._urls
        self._loop = asyncio.get_running_loop()
        self._client: ServerClient | None = None
        self._inbox = f"{self.settings.inbox_prefix or '_INBOX'}.{secrets.token_hex(8)}"
        self._numbers = count()
        self._requests: dict[str, Request] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._switching: asyncio.Task[None] | None = None
        self._closed = False
        self._failure: ServerError | None = None
        self._served_at, self._unserved_since = -math.inf, math.inf
        self._warned: dict[str, float] = {}
        self._lost_at = -math.inf
        self._line_limit = sys.maxsize
        self.subscriptions = Subscriptions(self._warn)
        self._answers = self.subscriptions.add(
            f"{self._inbox}.*", self.on_answer, is_essential=True
        )

    def servers(self) -> dict[str, str | None]:
        """All that it knows, the one in use first, with any name to expect in a certificate."""
        peers = self._peers | (self._client.peers() if self._client else {})
        return dict.fromkeys(self._urls) | peers

    def fileno(self) -> int | None:
        return self._client.wire.fileno() if self._client and self._client.wire.is_open else None

    def batch_bytes(self, usual: int, cautious: int = 0) -> int:
        """How much to ask the server for at once: at least one message of any size.

        A server drops a client that falls `max_pending` bytes behind, and reports neither the limit
        nor the cause. So for a while after any lost connection, batches are only `cautious`.
        """
        if self._client is None:
            return usual
        least = self._client.max_payload + _HEADER_BYTES
        is_cautious = self._loop.time() < self._lost_at + _GUESSED_LIMIT_SECONDS
        return max(least, cautious if is_cautious else usual)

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
            self._closed, self._failure = True, None
            await _cancel(self._watcher)
            await self._drop("the connection was closed")

    async def _connect(self) -> None:
        errors = []
        for _ in range(len(self._urls)):
            try:
                self._use(await self._log_in(self._urls[0]))
                await self.flush()
                if self._answers.refusal is not None:
                    raise self._answers.refusal
                return
            except ServerError as error:
                errors.append(error)
                await self._drop(str(error))
                self._urls.append(self._urls.pop(0))
        # Report the error of a server that answered, rather than of one that is down.
        self._failure = min(errors, key=lambda error: isinstance(error, Unavailable))
        raise self._failure

    async def _log_in(self, url: str) -> ServerClient:
        # Files are read each time, so renewed credentials and certificates need no restart.
        options = client_options(self.settings) | {"tls_hostname": self._peers.get(url)}
        return await log_in(url, options)

    def _use(self, client: ServerClient) -> None:
        self._client, self._failure = client, None
        self._note_served()
        client.on_error = partial(self._on_error, client)
        client.wire.line_limit = self._line_limit
        self.subscriptions.use(client.wire)

    def _learn_peers(self, client: ServerClient) -> None:
        self._peers |= client.peers()
        self._urls += [peer for peer in self._peers if peer not in self._urls]

    async def _drop(self, why: str) -> None:
        await _cancel(self._switching)
        client, self._client = self._client, None
        self.subscriptions.use(None)
        self._fail(lambda request: True, Unavailable, why)
        if client is None:
            return
        if "max_control_line" in client.error_text:
            # The server does not tell its limit, but the longest line was surely over it.
            self._line_limit = client.wire.longest_line - 1
        self._learn_peers(client)
        await client.abort()

    async def _watch(self) -> None:
        """Ping the server, time requests out, reconnect, and leave a lame duck."""
        pinged = self._loop.time()
        while self._client is not None and not self._closed:
            before = self._loop.time()
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._client.lost.wait()
            client = self._client
            if before > pinged + _PING_SECONDS:
                pinged = before
                if client.wire.is_silent():
                    client.lost.set()
            if before > self._lost_at + _GUESSED_LIMIT_SECONDS:
                client.wire.line_limit = self._line_limit = sys.maxsize
            if client.lost.is_set() or self._answers.refusal is not None:
                await self._reconnect(str(self._answers.refusal or client.error_text))
            else:
                sent = client.wire.sent
                for request in self._requests.values():
                    if request.end > sent:
                        request.sent = before
                if client.is_lame_duck and (self._switching is None or self._switching.done()):
                    self._switching = asyncio.create_task(self._leave_lame_duck(client))
            # Compare with the tick's start: if this process stalled, answers may be unread.
            self._time_out(before)

    def _time_out(self, now: float) -> None:
        why = f"the server at {self.where} did not answer in time"
        self._fail(lambda request: request.sent + request.seconds < now, Unanswered, why)

    async def _reconnect(self, cause: str) -> None:
        self._lost_at, why = self._loop.time(), f": {cause}" if cause else ""
        logger.warning("lost the connection to %s%s; reconnecting", self._urls[0], why)
        await self._drop(f"the connection to {self._urls[0]} was lost{why}")
        self._urls.append(self._urls.pop(0))
        delay = 0.05
        while not self._closed:
            try:
                await self._connect()
            except (ServerError, InvalidOption) as error:
                if isinstance(error, InvalidOption):
                    self._failure = Unavailable(str(error))
                self._warn("reconnecting", f"not connected yet: {error}")
                await asyncio.sleep(delay * random.uniform(0.5, 1))
                delay = min(delay * 2, 1)
            else:
                logger.warning("connected to %s again", self._urls[0])
                return

    async def _leave_lame_duck(self, old: ServerClient) -> None:
        """The old server stays in use until the login to another has succeeded."""
        logger.warning("the server at %s is in lame duck mode; looking for another", old.url)
        self._learn_peers(old)
        while (new := await self._log_in_elsewhere()) is None:
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        self._urls.sort(key=lambda url: (url != new.url, url == old.url))
        self._use(new)
        switch, self.subscriptions.previous = ServerSwitch(old, new.wire), old.wire
        for request in self._requests.values():
            request.end = 0
        logger.warning("moved from %s to %s", old.url, new.url)
        try:
            appends = [each.future for each in self._requests.values() if each.is_append]
            await switch.run(appends, must_hurry=lambda: new.is_lame_duck)
        finally:
            self.subscriptions.previous = None

    async def _log_in_elsewhere(self) -> ServerClient | None:
        # Its own URL is tried last: a lame duck refuses connections, but a load balancer may not.
        for url in [*self._urls[1:], self._urls[0]]:
            with suppress(ServerError, InvalidOption):
                return await self._log_in(url)
        return None

    def publish(self, subject: str, data: bytes) -> None:
        if self._client is None:
            return
        wire, previous = self._client.wire, self.subscriptions.previous
        if previous is not None and subject in previous.unanswered and previous.is_open:
            wire = previous
        wire.unanswered.pop(subject, None)
        try:
            wire.publish(subject, "", data, None)
        except LineTooLong as error:
            self._warn("line", str(error))

    def wire_for(self, size: int, subject: str) -> Wire:
        """Raises the reason why a message cannot be sent now, if there is one."""
        if self._closed:
            raise ServerError("the connection is closed: its `async with` has ended")
        if (client := self._client) is None:
            is_denied = isinstance(self._failure, PermissionDenied)
            cause = str(self._failure or f"not connected to {self.where}")
            raise PermissionDenied(cause) if is_denied else Unavailable(cause)
        if size > client.max_payload - _HEADER_BYTES:
            raise ServerError(f"a message on {subject} is over max_payload")
        return client.wire

    def request(
        self,
        subject: str,
        data: bytes,
        read: Callable[[asyncio.Future[Any], Packet], None],
        headers: Headers | None = None,
        seconds: float = REQUEST_SECONDS,
        inbox: str | None = None,
        is_append: bool = False,
    ) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        reply = f"{inbox or self._inbox}.{next(self._numbers)}"
        try:
            (wire := self.wire_for(len(data), subject)).publish(subject, reply, data, headers)
        except ServerError as error:
            future.set_exception(error)
        else:
            now, end = self._loop.time(), wire.written
            self._requests[reply] = Request(subject, seconds, future, read, is_append, now, end)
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
                self._note_served()
        if request.future.done():
            del self._requests[message.subject]

    def _note_served(self) -> None:
        self._served_at, self._unserved_since = self._loop.time(), math.inf

    def _reject(self, request: Request, error: Exception) -> None:
        request.future.set_exception(error)
        if not isinstance(error, NoService):
            self._note_served()
            return
        # A server that is cut off from its cluster still answers pings. Another may do better.
        self._unserved_since = min(self._unserved_since, max(request.sent, self._served_at))
        is_due = self._loop.time() - self._unserved_since > _NO_SERVICE_SECONDS
        client = self._client
        if is_due and client and not client.is_lame_duck and (self._urls[1:] or client.peers()):
            client.lost.set()

    def new_inbox(self) -> str:
        return f"{self._inbox}-{next(self._numbers)}"

    def _fail(self, chosen: Callable[[Request], bool], kind: type[ServerError], why: str) -> None:
        for reply, request in list(self._requests.items()):
            if request.future.done() or chosen(request):
                del self._requests[reply]
                if not request.future.done():
                    self._reject(request, kind(why))

    def _on_error(self, client: ServerClient, text: str) -> None:
        """Handle an `-ERR` that refuses one operation. After most others, the server hangs up."""
        if denied := _DENIED.match(text):
            self._on_denied(denied[1], denied[2], "too many tokens" in text)
        elif "max_subscriptions" not in text:
            self._warn("error", f"the server at {client.url} reports an error: {text}")
            return
        elif client is self._client:
            self.subscriptions.on_max_subscriptions(text)
        client.error_text = ""

    def _on_denied(self, action: str, subject: str, is_too_long: bool) -> None:
        advice = "; allow it, or set inbox_prefix" if subject.startswith(self._inbox) else ""
        if action == "Subscription to":
            advice = ": it has more words than max_sub_tokens" if is_too_long else advice
            error = PermissionDenied(f"the server denies a subscription to {subject}{advice}")
            self.subscriptions.on_denied(subject, error)
            return
        if action == "Publish to":
            message = f"the server denies publishing to {subject}"
            # A domain's own server checks the API's subjects without the domain.
            meant = {subject, subject.replace("$JS.API", f"$JS.{self.settings.domain}.API")}
            denied = {each for each in self._requests.values() if each.subject in meant}
        else:
            message = f"the server denies answers to {subject}; set another inbox_prefix"
            denied = {each for reply, each in self._requests.items() if reply == subject}
        if denied:
            self._fail(lambda each: each in denied, PermissionDenied, message)
        else:
            # Nobody waits for an answer, so there is nobody to raise it to.
            self._warn("denied", message)

    def _warn(self, kind: str, message: str) -> None:
        if self._loop.time() > self._warned.get(kind, -math.inf) + _WARN_EVERY_SECONDS:
            self._warned[kind] = self._loop.time()
            logger.warning("%s", message)

    async def flush(self) -> None:
        if self._client is None:
            raise Unavailable(f"not connected to {self.where}")
        client, previous = self._client, self.subscriptions.previous
        try:
            async with asyncio.timeout(REQUEST_SECONDS / 2):
                if previous is not None:
                    await previous.ping()
                is_seen = await client.wire.ping()
        except TimeoutError:
            raise Unavailable(f"the server at {self.where} did not answer in time") from None
        if not is_seen:
            raise Unavailable(f"the server at {client.url} hung up. {client.error_text}".strip())


async def _cancel(task: asyncio.Task[None] | None) -> None:
    if task is not None and not task.done():
        task.cancel()
        await asyncio.wait([task])
