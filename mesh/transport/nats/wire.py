"""Reading and writing the NATS protocol, on a socket that nats-py has connected and logged in.

nats-py passes each message through several tasks and queues, which cost a router a fifth of its
time. Here each arriving message is one callback, and writes are batched per turn of the loop.
"""

import asyncio
import logging
import re
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from mesh.errors import ServerError
from mesh.transport.port import Headers

logger = logging.getLogger("mesh")

_WORD = re.compile(rb"[^ \t]+")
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


def header_lines(headers: Headers) -> str:
    text = ""
    for name, value in headers.items():
        if "\n" in value or "\r" in value:
            value = value.replace("\n", " ").replace("\r", " ")
        text += f"{name}: {value}\r\n"
    return text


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
        self._nats_py_protocol = transport.get_protocol()
        self.receivers: dict[bytes, Callable[[Packet], None]] = {}
        """By subscription number."""
        self.accepts: Callable[[bytes, Packet], bool] | None = None
        """If set, messages for which it gives false are dropped."""
        self.unanswered: dict[str, None] = {}
        """The reply subjects of requests that came by this wire and are not yet answered."""
        self.written = 0
        """Bytes given to this wire so far."""
        self.longest_line = 0
        """The longest control line so far, as the server counts for `max_control_line`."""
        self.line_limit = sys.maxsize
        """Longer control lines are refused here, because the server would hang up."""
        self._is_paused = False
        self._frames: list[bytes] = []
        self._unread = b""
        self._pongs: deque[asyncio.Future[bool]] = deque()
        self._silent_pings = 0
        self._sent_at_last_ping = 0
        transport.set_protocol(self)

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def fileno(self) -> int:
        return int(self._transport.get_extra_info("socket").fileno())

    @property
    def sent(self) -> int:
        """Bytes that have left this process."""
        waiting = sum(map(len, self._frames))
        return self.written - waiting - self._transport.get_write_buffer_size()

    def write(self, frame: bytes) -> None:
        if not self._frames:
            self._loop.call_soon(self.flush)
        self._frames.append(frame)
        self.written += len(frame)
        if len(self._frames) >= _FRAMES_PER_WRITE:
            # The server can work on these while a long turn of the loop goes on.
            self.flush()

    def pause(self) -> None:
        """Buffer all further writes, until `resume`."""
        self.flush()
        self._is_paused = True

    def resume(self) -> None:
        self._is_paused = False
        self.flush()

    def flush(self) -> None:
        if self._is_paused:
            return
        frames, self._frames = self._frames, []
        if frames and self.is_open:
            self._transport.write(b"".join(frames))

    def _checked_line(self, subject: str, arguments: str) -> bytes:
        line = arguments.encode()
        if len(line) > self.line_limit:
            raise LineTooLong(subject)
        if len(line) > self.longest_line:
            self.longest_line = len(line)
        return line

    def publish(self, subject: str, reply: str, data: bytes, headers: Headers | None) -> None:
        if not headers:
            line = self._checked_line(subject, f"{subject} {reply} {len(data)}")
            self.write(b"PUB %b\r\n%b\r\n" % (line, data))
            return
        self.publish_lines(subject, reply, data, header_lines(headers))

    def publish_lines(self, subject: str, reply: str, data: bytes, headers: str) -> None:
        """With headers as `header_lines` gives them."""
        block = f"NATS/1.0\r\n{headers}\r\n".encode()
        line = self._checked_line(
            subject, f"{subject} {reply} {len(block)} {len(block) + len(data)}"
        )
        self.write(b"HPUB %b\r\n%b%b\r\n" % (line, block, data))

    def subscribe(self, pattern: str, group: str, number: bytes) -> None:
        self.write(
            b"SUB %b\r\n" % self._checked_line(pattern, f"{pattern} {group} {number.decode()}")
        )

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
        """Send a ping; true if nothing has arrived since several pings ago."""
        sent = self.sent
        # Pings queue behind a long write, so progress on that write counts as an answer.
        if self._sent_at_last_ping < sent < self.written:
            self._silent_pings = 0
        self._sent_at_last_ping = sent
        self._silent_pings += 1
        self.ping()
        return self._silent_pings > _SILENT_PINGS

    def data_received(self, data: bytes) -> None:
        self._silent_pings = 0
        data = self._unread + data
        try:
            self._unread = data[self._read_frames(data) :]
        except (ValueError, IndexError) as error:
            logger.warning("the server sent what is not the NATS protocol: %s", error)
            self._transport.abort()

    def _read_frames(self, data: bytes) -> int:
        """Pass on each complete frame, and give the position of the first incomplete one."""
        start = 0
        while (end := data.find(b"\r\n", start)) >= 0:
            line, body = data[start:end], end + 2
            # `split` is faster, but also splits at these two bytes, which a subject may hold.
            words = _WORD.findall(line) if 0x0B in line or 0x0C in line else line.split()
            verb = words[0] if words else b""
            if verb != b"MSG" and verb != b"HMSG":
                self._on_control(verb, line)
                start = body
                continue
            # MSG subject subscription [reply] size; HMSG has the headers' size before the last.
            end = body + int(words.pop())
            if end + 2 > len(data):
                return start
            split = body + int(words.pop()) if verb == b"HMSG" else body
            if not body <= split <= end or data[end : end + 2] != b"\r\n":
                raise ValueError("a message has the wrong size")
            start = end + 2
            if receive := self.receivers.get(words[2]):
                headers = parse_headers(data[body:split]) if split > body else {}
                reply = words[3].decode(errors="replace") if len(words) > 3 else ""
                packet = Packet(words[1].decode(errors="replace"), reply, data[split:end], headers)
                if self.accepts is None or self.accepts(words[2], packet):
                    receive(packet)
        if len(data) - start > _MAX_LINE_BYTES:
            raise ValueError("a line does not end")
        return start

    def _on_control(self, verb: bytes, line: bytes) -> None:
        if verb == b"PING":
            self.write(b"PONG\r\n")
        elif verb != b"PONG":
            self._on_line(line)
        elif self._pongs and not (pong := self._pongs.popleft()).done():
            pong.set_result(True)

    def connection_lost(self, error: Exception | None) -> None:
        self._nats_py_protocol.connection_lost(error)
        self._on_lost()
        for pong in self._pongs:
            if not pong.done():
                pong.set_result(False)
