"""NATS messages on a socket that nats-py has connected and logged in.

nats-py passes each message through several tasks and queues, which cost a router a fifth of its
time. Here a message that arrives is a call, and all that one turn of the loop sends is one write.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from mesh.transport.port import Headers

_FRAMES_PER_WRITE = 64
_SILENT_PINGS = 3
_MAX_LINE_BYTES = 1024 * 1024


@dataclass(slots=True)
class Packet:
    subject: str
    reply: str
    data: bytes
    headers: Headers
    """A status from the server is under `Status` and `Description`."""


def parse_headers(block: bytes) -> Headers:
    first, *lines = block.decode(errors="replace").split("\r\n")
    headers = {name: text.strip() for name, _, text in (x.partition(":") for x in lines if x)}
    if status := first.removeprefix("NATS/1.0").strip():
        headers["Status"], _, headers["Description"] = status.partition(" ")
    return headers


class Wire(asyncio.Protocol):
    def __init__(
        self,
        transport: asyncio.Transport,
        on_line: Callable[[bytes], None],
        on_lost: Callable[[], None],
    ) -> None:
        """`on_line` gets the server's INFO and -ERR lines."""
        self._transport, self._on_line, self._on_lost = transport, on_line, on_lost
        self._loop = asyncio.get_running_loop()
        self._first_protocol = transport.get_protocol()
        self.receivers: dict[bytes, Callable[[Packet], None]] = {}
        self.written = 0
        """Bytes given to this wire so far."""
        self._frames: list[bytes] = []
        self._unread = b""
        self._pongs: deque[asyncio.Future[None]] = deque()
        self._silent_pings = 0
        self._sent_at_last_ping = 0
        transport.set_protocol(self)

    @property
    def sent(self) -> int:
        """Bytes that have left this process."""
        waiting = sum(map(len, self._frames))
        return self.written - waiting - self._transport.get_write_buffer_size()

    def write(self, frame: bytes) -> None:
        if not self._frames:
            self._loop.call_soon(self._flush)
        self._frames.append(frame)
        self.written += len(frame)
        if len(self._frames) >= _FRAMES_PER_WRITE:
            # The server can work on these while a long turn of the loop goes on.
            self._flush()

    def _flush(self) -> None:
        frames, self._frames = self._frames, []
        if frames and not self._transport.is_closing():
            self._transport.write(b"".join(frames))

    def publish(self, subject: str, reply: str, data: bytes, headers: Headers | None) -> None:
        if not headers:
            self.write(b"%b%b\r\n" % (f"PUB {subject} {reply} {len(data)}\r\n".encode(), data))
            return
        text = "NATS/1.0\r\n"
        for name, value in headers.items():
            if "\n" in value or "\r" in value:
                value = value.replace("\n", " ").replace("\r", " ")
            text += f"{name}: {value}\r\n"
        block = f"{text}\r\n".encode()
        line = f"HPUB {subject} {reply} {len(block)} {len(block) + len(data)}\r\n"
        self.write(b"%b%b%b\r\n" % (line.encode(), block, data))

    def ping(self) -> asyncio.Future[None]:
        """Resolved once the server has seen all that was written before."""
        self._pongs.append(self._loop.create_future())
        self.write(b"PING\r\n")
        return self._pongs[-1]

    def is_silent(self) -> bool:
        """Ask for a sign of life; true once several such questions in a row have had none."""
        sent = self.sent
        # A long write that is getting through is a sign too, and holds the pings up.
        if self._sent_at_last_ping < sent < self.written:
            self._silent_pings = 0
        self._sent_at_last_ping = sent
        self._silent_pings += 1
        self.ping()
        return self._silent_pings > _SILENT_PINGS

    def data_received(self, data: bytes) -> None:
        self._silent_pings = 0
        if self._unread:
            data = self._unread + data
        start = 0
        while (end := data.find(b"\r\n", start)) >= 0:
            words = data[start:end].split()
            verb, body = words[0] if words else b"", end + 2
            if verb != b"MSG" and verb != b"HMSG":
                self._on_control(verb, data[start:end])
                start = body
                continue
            end = body + int(words.pop())
            if end + 2 > len(data):
                break
            start, headers = end + 2, {}
            if verb == b"HMSG":
                size = int(words.pop())
                headers, body = parse_headers(data[body : body + size]), body + size
            if receive := self.receivers.get(words[2]):
                reply = words[3].decode(errors="replace") if len(words) > 3 else ""
                receive(Packet(words[1].decode(errors="replace"), reply, data[body:end], headers))
        self._unread = data[start:]
        if end < 0 and len(self._unread) > _MAX_LINE_BYTES:
            self._transport.abort()

    def _on_control(self, verb: bytes, line: bytes) -> None:
        if verb == b"PING":
            self.write(b"PONG\r\n")
        elif verb != b"PONG":
            self._on_line(line)
        elif self._pongs and not (pong := self._pongs.popleft()).done():
            pong.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        self._first_protocol.connection_lost(error)
        self._on_lost()
