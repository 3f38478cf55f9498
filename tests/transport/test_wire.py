"""The wire on a stand-in for its socket, which may deliver the bytes in any pieces."""

import asyncio
from functools import partial
from itertools import combinations, pairwise
from random import Random

import pytest

from mesh.errors import PermissionDenied
from mesh.transport.nats import subscriptions
from mesh.transport.nats.wire import LineTooLong, Packet, Wire


class Socket(asyncio.Transport):
    def __init__(self):
        self.writes, self.is_aborted, self.buffered = [], False, 0

    def get_protocol(self):
        return asyncio.Protocol()

    def set_protocol(self, protocol):
        pass

    def is_closing(self):
        return self.is_aborted

    def get_write_buffer_size(self):
        return self.buffered

    def write(self, data):
        self.writes.append(data)

    def abort(self):
        self.is_aborted = True


class Peer:
    """A wire with the subscriptions 1 and 22, and all that it has passed on, in order."""

    def __init__(self):
        self.socket, self.seen = Socket(), []
        self.wire = Wire(self.socket, self.seen.append, partial(self.seen.append, "lost"))
        self.wire.receivers = {b"1": self.seen.append, b"22": lambda p: self.seen.append((22, p))}

    def receive(self, data, cuts=()):
        for start, end in pairwise([0, *cuts, len(data)]):
            if not self.socket.is_aborted:
                self.wire.data_received(data[start:end])
        return self.seen

    async def written(self):
        await asyncio.sleep(0)
        return b"".join(self.socket.writes)


def message(body, reply=""):
    arguments = f"a.b 1 {reply} {len(body)}".replace("  ", " ")
    return b"MSG %b\r\n%b\r\n" % (arguments.encode(), body), [Packet("a.b", reply, body, {})]


def with_headers(text, headers, body=b"", reply=""):
    block = f"NATS/1.0{text}\r\n\r\n".encode()
    arguments = f"a.b 1 {reply} {len(block)} {len(block) + len(body)}".replace("  ", " ")
    frame = b"HMSG %b\r\n%b%b\r\n" % (arguments.encode(), block, body)
    return frame, [Packet("a.b", reply, body, headers)]


def line(text):
    return text + b"\r\n", [text]


FRAMES = {
    "message": message(b"hello"),
    "reply subject": message(b"hello", "_INBOX.x.1"),
    "empty body": message(b""),
    "body that is a line break": message(b"\r\n"),
    "body that ends in a return": message(b"a\r"),
    "body that looks like frames": message(b"\r\nPING\r\nMSG a.b 1 1\r\nx\r\n-ERR 'no'\r\n"),
    "binary body": message(bytes(range(256))),
    "second subscription": (b"MSG c 22 1\r\nx\r\n", [(22, Packet("c", "", b"x", {}))]),
    "ended subscription": (b"MSG c 3 6\r\nPING\r\n\r\n", []),
    "tabs and spaces": (b"MSG\tc  1 \t r\t1\r\nx\r\n", [Packet("c", "r", b"x", {})]),
    "Unicode subject": ("MSG é\u2003日 1 0\r\n\r\n".encode(), [Packet("é\u2003日", "", b"", {})]),
    "broken subject": (b"MSG \xff 1 \xfe 0\r\n\r\n", [Packet("\ufffd", "\ufffd", b"", {})]),
    "form feed in a subject": (b"MSG a\fb 1 0\r\n\r\n", [Packet("a\fb", "", b"", {})]),
    "vertical tab in a reply": (b"MSG a 1 r\vs 0\r\n\r\n", [Packet("a", "r\vs", b"", {})]),
    "headers": with_headers("\r\nA: 1\r\nB:two ", {"A": "1", "B": "two"}, b"x\r\n\r\ny", "r"),
    "no headers in the block": with_headers("", {}, b"x"),
    "odd headers": with_headers("\r\nAt: 1:2\r\nB:\r\nC: é", {"At": "1:2", "B": "", "C": "é"}),
    "broken headers": (
        b"HMSG a 1 16 16\r\nNATS/1.0\r\nA:\xff\r\nB\r\n",
        [Packet("a", "", b"", {"A": "\ufffd", "B": ""})],
    ),
    "status": with_headers(" 503", {"Status": "503", "Description": ""}),
    "status and description": with_headers(
        " 409 Exceeded MaxRequestBatch of 5\r\nNats-Pending-Bytes: 0",
        {
            "Status": "409",
            "Description": "Exceeded MaxRequestBatch of 5",
            "Nats-Pending-Bytes": "0",
        },
    ),
    "ping": (b"PING\r\n", []),
    "pong that nobody waits for": (b"PONG\r\n", []),
    "info": line(b'INFO {"server_name":"MSG a 1 2","ldm":true} '),
    "ok": line(b"+OK"),
    "error": line(b"-ERR 'Permissions Violation for Publish to \"a.b\"'"),
    "blank line": line(b""),
}
LAST, SEEN_LAST = message(b"last")


@pytest.mark.parametrize(("frame", "expected"), FRAMES.values(), ids=FRAMES)
async def test_a_frame_reads_the_same_wherever_it_is_split(frame, expected):
    data = frame + LAST
    places = range(1, len(data))
    pairs = combinations(places, 2) if len(data) < 100 else ()
    for cuts in [(), places, *combinations(places, 1), *pairs]:
        peer = Peer()
        assert peer.receive(data, cuts) == expected + SEEN_LAST, cuts
        assert not peer.socket.is_aborted


@pytest.mark.parametrize(("frame", "expected"), FRAMES.values(), ids=FRAMES)
async def test_a_frame_is_passed_on_with_its_last_byte(frame, expected):
    peer = Peer()
    assert peer.receive(frame[:-1]) == []
    assert peer.receive(frame[-1:]) == expected


@pytest.mark.parametrize("seed", range(30))
async def test_a_stream_reads_the_same_in_random_pieces(seed):
    random = Random(seed)
    frames = random.choices(list(FRAMES.values()), k=200)
    large = random.randbytes(random.choice([70_000, 2_200_000]))
    frames += [message(large), with_headers("\r\nA: 1", {"A": "1"}, large.replace(b"\r", b""))]
    random.shuffle(frames)
    data, cuts = b"".join(frame for frame, _ in frames), [0]
    while cuts[-1] < len(data):
        cuts.append(cuts[-1] + random.randint(1, random.choice([3, 100, 5000, 200_000])))
    peer = Peer()
    assert peer.receive(data, cuts) == [each for _, seen in frames for each in seen]
    assert await peer.written() == b"PONG\r\n" * frames.count(FRAMES["ping"])


@pytest.mark.parametrize(
    "frame",
    [
        b"MSG\r\n",
        b"MSG 0\r\n\r\n",
        b"MSG a 1 many\r\n",
        b"MSG a 1 -15\r\n",
        b"MSG a 1 -2\r\n",
        b"MSG a 1 2\r\nlonger\r\n",
        b"HMSG a 1 9 2\r\nab\r\n",
        b"HMSG a 1 -1 2\r\nab\r\n",
    ],
)
@pytest.mark.timeout(10)
async def test_a_malformed_frame_ends_the_connection_and_is_not_passed_on(frame, caplog):
    for cut in range(len(LAST + frame)):
        peer = Peer()
        assert peer.receive(LAST + frame, [cut]) == SEEN_LAST
        assert peer.socket.is_aborted
    assert "not the NATS protocol" in caplog.text


async def test_a_line_that_never_ends_is_not_kept_for_ever():
    peer = Peer()
    peer.receive(b"x" * 2**20)
    assert not peer.socket.is_aborted
    assert peer.receive(b"x") == []
    assert peer.socket.is_aborted


async def test_pongs_answer_pings_in_order_and_a_loss_answers_the_rest():
    peer = Peer()
    pongs = [peer.wire.ping() for _ in range(4)]
    pongs[0].cancel()
    pongs[3].cancel()
    peer.receive(b"PONG\r\nPONG\r\n", [3, 5, 11])
    assert (pongs[1].result(), pongs[2].done()) == (True, False)
    peer.socket.abort()
    peer.wire.connection_lost(None)
    assert (await pongs[2], await peer.wire.ping(), peer.seen) == (False, False, ["lost"])


async def test_a_server_is_silent_after_three_unanswered_pings():
    peer = Peer()
    assert [peer.wire.is_silent() for _ in range(4)] == [False, False, False, True]
    peer.receive(b"M")
    assert not peer.wire.is_silent()


async def test_a_long_write_that_is_getting_through_is_not_silence():
    peer = Peer()
    peer.wire.publish("a", "", b"x" * 1000, None)
    await peer.written()
    for peer.socket.buffered in range(900, 0, -100):
        assert not peer.wire.is_silent()


async def test_one_turn_of_the_loop_makes_one_write():
    peer = Peer()
    peer.wire.subscribe("a.*", "group", b"1")
    peer.wire.publish("a", "", b"", None)
    peer.wire.publish("é", "r", b"x\r\n", {"A": "1\r\nB: é"})
    peer.wire.unsubscribe(b"1")
    assert (await peer.written()).decode() == (
        "SUB a.* group 1\r\nPUB a  0\r\n\r\n"
        "HPUB é r 25 28\r\nNATS/1.0\r\nA: 1  B: é\r\n\r\nx\r\n\r\nUNSUB 1\r\n"
    )
    assert len(peer.socket.writes) == 1


async def test_a_line_over_the_limit_is_refused_before_it_is_written():
    peer = Peer()
    peer.wire.line_limit = 10
    with pytest.raises(LineTooLong, match=r"long\.subject"):
        peer.wire.publish("long.subject", "", b"", None)
    assert await peer.written() == b""


async def test_a_refused_subscription_is_tried_again_when_it_is_needed():
    peer, table = Peer(), subscriptions.Subscriptions(print)
    table.use(peer.wire)
    listener = table.add("a", print, is_essential=True)
    table.on_denied("a", PermissionDenied("denied"))
    asyncio.get_running_loop().call_soon(peer.receive, b"PONG\r\nPONG\r\n")
    await table.confirm(listener)
    assert await peer.written() == b"SUB a  0\r\nPING\r\n" * 2


async def test_only_the_newest_unanswered_requests_are_remembered(monkeypatch):
    monkeypatch.setattr(subscriptions, "_UNANSWERED_KEPT", 2)
    peer, table = Peer(), subscriptions.Subscriptions(print)
    table.use(peer.wire)
    table.add("a", peer.seen.append)
    peer.receive(b"".join(b"MSG a 0 r%d 0\r\n\r\n" % number for number in range(3)))
    assert (len(peer.seen), list(peer.wire.unanswered)) == (3, ["r1", "r2"])
