"""Reaching one server: nats-py connects and logs in, then a `Wire` takes the socket.

Only this module uses nats-py's private names, and because of it nats-py is pinned to one minor.
"""

import asyncio
import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import orjson
from nats.aio.client import Client
from nats.errors import SecureConnWantedError

from mesh.errors import PermissionDenied, ServerError, Unavailable
from mesh.local_server.version import require_version
from mesh.transport.nats.wire import Wire

MINIMUM_PAYLOAD_BYTES = 512 * 1024
_REFUSALS = ("authorization violation", "authentication expired", "authentication revoked")
_GREETING_SECONDS = 0.25
"""Well inside the two seconds that a server with `handshake_first` waits by default."""
_ERROR = re.compile(rb"-ERR\s*(.*)")
_SETTINGS = {
    "connections exceeded": "max_connections",
    "subscriptions exceeded": "max_subscriptions",
    "control line exceeded": "max_control_line",
    "payload violation": "max_payload",
}


def _printable(error: str) -> str:
    """The server's error text, safe for a terminal, with the name of the setting that caused it."""
    text = repr(error.removeprefix("nats: ").strip().strip("'")[:1000])[1:-1]
    setting = next((name for sign, name in _SETTINGS.items() if sign in text.lower()), None)
    return f"{text} ({setting})" if setting else text


class HungUp(PermissionDenied):
    """The server hung up at the login: it refused the credentials, or else it is stopping."""


class NoHandshake(Unavailable):
    """The server was silent at first, but did not take a TLS handshake: it may just be slow."""


async def log_in(url: str, options: dict[str, Any]) -> "ServerClient":
    """A hang-up or a silence has two possible causes, so it is tried once more to tell which."""
    try:
        return await ServerClient(url, may_handshake_first=True).open(options)
    except (HungUp, NoHandshake) as error:
        return await ServerClient(url, isinstance(error, HungUp)).open(options)


class ServerClient(Client):
    """One socket to one server. It never reconnects: once it is closed, it is replaced."""

    wire: Wire

    def __init__(self, url: str, may_handshake_first: bool) -> None:
        super().__init__()
        self.url = url
        self.lost = asyncio.Event()
        self.error_text = ""
        """The server's last unhandled `-ERR`. If the server then hangs up, this is the reason."""
        self.is_lame_duck = False
        self.on_error: Callable[[str], None] = lambda text: None
        self._may_handshake_first = may_handshake_first
        self._greeted = False
        self._readers: list[Any] = []

    async def open(self, options: dict[str, Any]) -> Self:
        errors: list[Exception] = []

        async def error_callback(error: Exception) -> None:
            errors[:] = [error]

        try:
            await self.connect(
                self.url,
                error_cb=error_callback,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                name="mesh",
                **options,
            )
            self._take_socket()
            # The limits of the account and the user follow the login, in another INFO.
            async with asyncio.timeout(self.options["connect_timeout"]):
                if not await self.wire.ping():
                    raise ConnectionResetError("it hung up after the login")
            self._require_payload()
        except BaseException as error:
            await self.abort()
            if isinstance(error, ServerError) or not isinstance(error, Exception):
                raise
            raise self._explain(errors[-1] if errors else error) from None
        return self

    async def _process_connect_init(self) -> None:
        """A server with `handshake_first` says nothing until TLS is up, and any other greets."""
        streams: Any = self._transport
        self._readers.append(streams._io_reader)
        if self._tls_required and self._may_handshake_first:
            try:
                async with asyncio.timeout(_GREETING_SECONDS):
                    if not (streams._io_reader._buffer or streams.at_eof()):
                        await streams._io_reader._wait_for_data("the greeting")
            except TimeoutError:
                self.options["tls_handshake_first"] = not streams._io_reader._buffer
            # When such a server refuses a client, it sends a plain -ERR and no greeting.
            if error := _ERROR.match(streams._io_reader._buffer):
                self.error_text = _printable(error[1].decode(errors="replace"))
        try:
            await super()._process_connect_init()
        finally:
            self._readers.append(streams._io_reader)

    def _connect_command(self) -> bytes:
        """Send the login in one write with the ping that follows it. A second write to a server
        that has hung up would fail, and close the socket before the server's reason is read."""
        login = super()._connect_command()
        streams: Any = self._transport
        write = streams.write
        streams.write = lambda ping: write(login + ping) if ping else None
        return b""

    def _take_socket(self) -> None:
        # These have not begun to run, so whatever followed the login is still in the reader.
        for task in (self._reading_task, self._ping_interval_task, self._flusher_task):
            assert task is not None
            task.cancel()
        streams: Any = self._transport
        self.wire = Wire(streams._io_writer.transport, self._on_line, self.lost.set)
        self.wire.data_received(bytes(streams._io_reader._buffer))
        if streams._io_writer.transport.is_closing():
            self.lost.set()

    def _on_line(self, line: bytes) -> None:
        if line.startswith(b"INFO"):
            info = orjson.loads(line[4:])
            self._max_payload = info.get("max_payload", self._max_payload)
            self._informed = asyncio.create_task(self._process_info(info))
            self.is_lame_duck |= bool(info.get("ldm"))
        elif error := _ERROR.match(line):
            # The server itself hangs up after an error that is fatal.
            self.error_text = _printable(error[1].decode(errors="replace"))
            self.on_error(self.error_text)

    def _require_payload(self) -> None:
        if 0 <= self._max_payload < MINIMUM_PAYLOAD_BYTES:
            whose = "the server's, the account's and the user's"
            raise ServerError(
                f"the server at {self.url} has a max_payload under 512 KB; raise it ({whose} count)"
            )

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        # The greeting comes before the login, so an unsuitable server never sees a secret.
        if not self._greeted:
            self._greeted = True
            require_version(str(info.get("version", "")), f"the server at {self.url}")
            self._max_payload = info.get("max_payload", self._max_payload)
            self._require_payload()
        await super()._process_info(info, initial_connection)

    def peers(self) -> dict[str, str | None]:
        """The cluster's other servers, each with the name to expect in its certificate."""
        return {each.uri.geturl(): each.tls_name for each in self._server_pool if each.discovered}

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # nats-py first sends what is buffered. A frozen server would hold that up for ever, and a
        # dead one would end the closing halfway, leaving its tasks behind.
        self._pending, self._pending_data_size = [], 0
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()
        await super()._close(status, do_cbs)

    async def abort(self) -> None:
        """Close at once. What was not flushed is dropped."""
        with suppress(Exception):
            async with asyncio.timeout(1):
                await self.close()

    def _explain(self, error: Exception) -> ServerError:
        """The error to raise for a failed login, with its likely cause."""
        where = f"the server at {self.url}"
        # A reset can come before the server's last error is read.
        unread = b"".join(bytes(reader._buffer) for reader in self._readers if reader)
        said = _ERROR.search(unread) if self._greeted else None
        cause = self.error_text or _printable(
            said[1].decode(errors="replace") if said else str(error)
        )
        if any(refusal in cause.lower() for refusal in _REFUSALS):
            return PermissionDenied(f"{where} refused the credentials: {cause}")
        if isinstance(error, SecureConnWantedError):
            return ServerError(f"{where} offers no TLS, so nothing was sent to it")
        if isinstance(error, ssl.SSLCertVerificationError):
            return ServerError(
                f"the certificate of {where} is not trusted ({error.verify_message}); "
                "check the URL's host name and tls_ca"
            )
        failed = f"cannot connect to the NATS server at {self.url}"
        if any(sign in cause.lower() for sign in _SETTINGS):
            return Unavailable(f"{failed}: {cause}")
        if self.options.get("tls_handshake_first") and not self._transport_encrypted:
            return NoHandshake(f"{failed}: it neither greeted nor took a TLS handshake")
        if self._greeted and "WRONG_VERSION_NUMBER" in cause:
            return Unavailable(
                f"{failed}: it broke off the handshake, as it does at max_connections"
            )
        wants_certificate = self._server_info.get("tls_verify") or (
            self._transport_encrypted and not self._greeted
        )
        if wants_certificate and not isinstance(error, TimeoutError):
            cause += " (it wants a client certificate: check tls_cert, tls_key and the login)"
        elif self._server_info.get("auth_required") and isinstance(error, ConnectionError):
            return HungUp(f"{where} refused the credentials: it hung up at the login")
        elif isinstance(error, ConnectionRefusedError):
            cause = "the connection was refused; is nats-server running there?"
        elif isinstance(error, TimeoutError):
            cause = "it did not answer in time" + ("" if self._greeted else "; is it NATS?")
        elif not self._greeted and not isinstance(error, OSError):
            cause = "what listens there did not greet as NATS does"
        is_silent = bool(self._readers) and not self._greeted and not self._tls_required
        hint = " (a server with handshake_first needs a tls:// URL)" if is_silent else ""
        return Unavailable(f"{failed}: {cause}{hint}")
