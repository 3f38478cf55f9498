"""NATS messages on a socket that nats-py has connected and logged in.

nats-py passes each message through several tasks and queues, which cost a router a fifth of its
time. Here a message that arrives is a call, and all that one turn of the loop sends is one write.
"""

import asyncio
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from mesh.errors import ServerError
from mesh.transport.port import Headers

_FRAMES_PER_WRITE = 64
_SILENT_PINGS = 3
_MAX_LINE_BYTES = 1024 * 1024


class LineTooLong(ServerError):
    def __init__(self, subject: str) -> None:
        super().__init__(f"the server's max_control_line is too low for the subject {subject}")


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
        self.admits: Callable[[bytes, Packet], bool] | None = None
        """If set, it chooses which messages the receivers get."""
        self.unanswered: dict[str, None] = {}
        """The reply subjects of notices that came by this wire, until they are answered."""
        self.written = 0
        """Bytes given to this wire so far."""
        self.longest_line = 0
        """The longest control line so far, as the server counts for `max_control_line`."""
        self.line_limit = sys.maxsize
        """Longer control lines are refused here, because the server would hang up."""
        self._is_held = False
        self._frames: list[bytes] = []
        self._unread = b""
        self._pongs: deque[asyncio.Future[bool]] = deque()
        self._silent_pings = 0
        self._sent_at_last_ping = 0
        transport.set_protocol(self)

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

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

    def hold(self) -> None:
        """Keep back whatever is written from now on, until `resume`."""
        self._flush()
        self._is_held = True

    def resume(self) -> None:
        self._is_held = False
        self._flush()

    def _flush(self) -> None:
        if self._is_held:
            return
        frames, self._frames = self._frames, []
        if frames and self.is_open:
            self._transport.write(b"".join(frames))

    def _counted(self, subject: str, arguments: str) -> bytes:
        line = arguments.encode()
        if len(line) > self.line_limit:
            raise LineTooLong(subject)
        if len(line) > self.longest_line:
            self.longest_line = len(line)
        return line

    def publish(self, subject: str, reply: str, data: bytes, headers: Headers | None) -> None:
        if not headers:
            line = self._counted(subject, f"{subject} {reply} {len(data)}")
            self.write(b"PUB %b\r\n%b\r\n" % (line, data))
            return
        text = "NATS/1.0\r\n"
        for name, value in headers.items():
            if "\n" in value or "\r" in value:
                value = value.replace("\n", " ").replace("\r", " ")
            text += f"{name}: {value}\r\n"
        block = f"{text}\r\n".encode()
        line = self._counted(subject, f"{subject} {reply} {len(block)} {len(block) + len(data)}")
        self.write(b"HPUB %b\r\n%b%b\r\n" % (line, block, data))

    def subscribe(self, pattern: str, group: str, number: bytes) -> None:
        self.write(b"SUB %b\r\n" % self._counted(pattern, f"{pattern} {group} {number.decode()}"))

    def unsubscribe(self, number: bytes) -> None:
        self.write(b"UNSUB %b\r\n" % number)

    def ping(self) -> asyncio.Future[bool]:
        """True once the server has seen all that was written before; false if the socket closes."""
        pong: asyncio.Future[bool] = self._loop.create_future()
        if not self.is_open:
            pong.set_result(False)
        else:
            self._pongs.append(pong)
            self.write(b"PING\r\n")
        return pong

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
                packet = Packet(words[1].decode(errors="replace"), reply, data[body:end], headers)
                if self.admits is None or self.admits(words[2], packet):
                    receive(packet)
        self._unread = data[start:]
        if end < 0 and len(self._unread) > _MAX_LINE_BYTES:
            self._transport.abort()

    def _on_control(self, verb: bytes, line: bytes) -> None:
        if verb == b"PING":
            self.write(b"PONG\r\n")
        elif verb != b"PONG":
            self._on_line(line)
        elif self._pongs and not (pong := self._pongs.popleft()).done():
            pong.set_result(True)

    def connection_lost(self, error: Exception | None) -> None:
        self._first_protocol.connection_lost(error)
        self._on_lost()
        for pong in self._pongs:
            if not pong.done():
                pong.set_result(False)
