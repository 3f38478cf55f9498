"""One attempt to reach one server: nats-py connects and logs in, then a `Wire` takes the socket.

All that leans on nats-py's private parts is here.
"""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson
from nats.aio.client import Client
from nats.errors import SecureConnWantedError

from mesh.errors import PermissionDenied, ServerError, Unavailable
from mesh.transport.local.version import require_version
from mesh.transport.wire import Wire

MINIMUM_PAYLOAD_BYTES = 512 * 1024
_REFUSALS = ("authorization violation", "authentication expired", "authentication revoked")


class HungUp(PermissionDenied):
    """A refusal can be lost to the reset that follows it, but a dying server looks the same."""


class ServerClient(Client):
    """It never reconnects: once it is closed, it is replaced."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.url = url
        self._greeted = False

    async def open(
        self,
        options: dict[str, Any],
        on_denied: Callable[[str], None],
        on_lost: Callable[[], None],
    ) -> Wire:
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
        except BaseException as error:
            await self.abort()
            if isinstance(error, ServerError) or not isinstance(error, Exception):
                raise
            raise self._explain(errors[-1] if errors else error) from None
        return self._hand_over(on_denied, on_lost)

    def _hand_over(self, on_denied: Callable[[str], None], on_lost: Callable[[], None]) -> Wire:
        def on_line(line: bytes) -> None:
            if line.startswith(b"INFO"):
                self._informed = asyncio.create_task(self._process_info(orjson.loads(line[4:])))
            elif b"Permissions Violation" in line:
                on_denied(line.decode(errors="replace"))
            elif line.startswith(b"-ERR"):
                on_lost()

        # These have not begun to run, so whatever followed the login is still in the reader.
        for task in (self._reading_task, self._ping_interval_task, self._flusher_task):
            assert task is not None
            task.cancel()
        streams: Any = self._transport
        wire = Wire(streams._io_writer.transport, on_line, on_lost)
        wire.data_received(bytes(streams._io_reader._buffer))
        if streams._io_writer.transport.is_closing():
            on_lost()
        return wire

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        # The greeting comes before the login, so a server that will not do never sees a secret.
        if not self._greeted:
            self._greeted, where = True, f"the server at {self.url}"
            require_version(str(info.get("version", "")), where)
            if info.get("max_payload", MINIMUM_PAYLOAD_BYTES) < MINIMUM_PAYLOAD_BYTES:
                raise ServerError(f"{where} has a max_payload under 512 KB; raise it")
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
        where = f"the server at {self.url}"
        cause = repr(str(error).removeprefix("nats: ").strip("'")[:200])[1:-1]
        if any(refusal in cause.lower() for refusal in _REFUSALS):
            return PermissionDenied(f"{where} refused the credentials: {cause}")
        if isinstance(error, SecureConnWantedError):
            return ServerError(f"{where} offers no TLS, so nothing was sent to it")
        if isinstance(error, ssl.SSLCertVerificationError):
            return ServerError(
                f"the certificate of {where} is not trusted ({error.verify_message}); "
                "check the URL's host name and tls_ca"
            )
        if self._server_info.get("tls_verify") and not isinstance(error, TimeoutError):
            cause += " (it wants a client certificate: check tls_cert, tls_key and the login)"
        elif self._server_info.get("auth_required") and isinstance(error, ConnectionError):
            return HungUp(f"{where} refused the credentials: it hung up at the login")
        elif isinstance(error, ConnectionRefusedError):
            cause = "the connection was refused; is nats-server running there?"
        elif isinstance(error, TimeoutError):
            cause = "it did not answer in time" + ("" if self._greeted else "; is it NATS?")
        elif not self._greeted and not isinstance(error, OSError):
            cause = "what listens there did not greet as NATS does"
        return Unavailable(f"cannot connect to the NATS server at {self.url}: {cause}")
