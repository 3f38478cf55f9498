"""Answers that a cluster in trouble gives, from a stand-in that speaks the NATS protocol."""

from contextlib import asynccontextmanager, suppress

import orjson
import pytest

import mesh
from mesh.client.connect import open_transport
from mesh.transport.port import Delivery, StreamSpec
from tests.server.support import greeting, listening


@asynccontextmanager
async def answering(answer, before_each=b""):
    """`answer(operation, request)` gives the messages to send: JSON bodies, or header blocks."""

    async def talk(reader, writer):
        writer.write(greeting(headers=True))
        with suppress(ConnectionError):
            while words := (await reader.readline()).split():
                if words[0] == b"PING":
                    writer.write(b"PONG\r\n")
                elif words[0] == b"SUB":
                    inbox = words[-1]
                elif words[0] == b"PUB":
                    request = orjson.loads((await reader.readline()).strip() or b"{}")
                    operation = words[1].decode().removeprefix("$JS.API.")
                    writer.write(before_each)
                    for each in [{}] if operation == "INFO" else answer(operation, request):
                        writer.write(frame(words[2], inbox, each))
        writer.close()

    async with listening(talk) as address, open_transport(address) as port:
        yield port


def frame(subject, inbox, content):
    if isinstance(content, dict):
        body = orjson.dumps(content)
        return b"MSG %b %b %d\r\n%b\r\n" % (subject, inbox, len(body), body)
    block = f"NATS/1.0{content}\r\n\r\n".encode()
    return b"HMSG %b %b %d %d\r\n%b\r\n" % (subject, inbox, len(block), len(block), block)


def consumer(name, waiting=7):
    return {
        "name": name,
        "config": {},
        "num_pending": waiting,
        "num_ack_pending": 0,
        "num_waiting": 0,
        "num_redelivered": 0,
        "delivered": {"stream_seq": 0},
        "ack_floor": {"stream_seq": 0},
    }


def listing(missing, when_asked, placeholders=()):
    """Consumers a to g, three to a page."""

    def answer(operation, request):
        if operation.startswith("CONSUMER.INFO"):
            return [when_asked(operation[-1])]
        page = "abcdefg"[request["offset"] :][:3]
        listed = [consumer(name) for name in page if name not in missing]
        listed += [consumer("", 0) for name in page if name in placeholders]
        absent = [name for name in page if name in missing]
        return [{"total": 7, "limit": 3, "consumers": listed, "missing": absent}]

    return answering(answer)


@pytest.mark.parametrize("missing", ["b", "abc", "cdg", "abcdefg"])
async def test_consumers_that_a_list_misses_are_asked_one_by_one(missing):
    async with listing(missing, consumer, placeholders="c") as port:
        found = await port.consumers("S")
    assert sorted((each.name, each.waiting) for each in found) == [(name, 7) for name in "abcdefg"]


async def test_a_missing_consumer_that_is_gone_is_left_out():
    async with listing("b", lambda name: {"error": {"code": 404, "err_code": 10014}}) as port:
        assert [each.name for each in await port.consumers("S")] == list("acdefg")


async def test_a_list_with_a_consumer_that_is_away_does_not_pass_for_whole():
    async with listing("e", lambda name: {"error": {"code": 500, "err_code": 10119}}) as port:
        with pytest.raises(mesh.Unavailable, match="the consumer e of S"):
            await port.consumers("S")


def stored(sequence, before):
    return (
        f"\r\nNats-Subject: s\r\nNats-Sequence: {sequence}\r\nNats-Last-Sequence: {before}"
        "\r\nNats-Time-Stamp: 2030-01-01T00:00:00Z"
    )


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([stored(1, 0), " 500 Internal Error"], "500 Internal Error"),
        ([stored(1, 0), " 404 Message Not Found"], "404 Message Not Found"),
        ([stored(1, 0), stored(2, 1), " 408 Request Timeout"], "408 Request Timeout"),
        ([" 429 Too Many Requests"], "429 Too Many Requests"),
        ([stored(1, 0), stored(5, 3), " 204 EOB"], "lost messages"),
        ([stored(3, 1), " 204 EOB"], "lost messages"),
        ([stored(1, 0), " 204 EOB\r\nNats-Last-Sequence: 3"], "lost messages"),
    ],
    ids=range(7),
)
async def test_a_scan_that_breaks_off_is_an_error(answers, message):
    async with answering(lambda operation, request: answers) as port:
        with pytest.raises(mesh.Unavailable, match=message):
            await port.scan("S", "s", 1, 10)


@pytest.mark.parametrize("error", ["Invalid Subject", "Invalid Publish Subject", "New\x1b[2J Kind"])
async def test_an_error_that_the_server_survives_is_logged_and_ends_nothing(error, caplog):
    page = {"total": 1, "streams": ["S"]}
    async with answering(lambda *_: [page], f"-ERR '{error}'\r\n".encode()) as port:
        assert await port.stream_names() == ["S"]
    assert error.replace("\x1b", "\\x1b") in caplog.text
    assert "lost the connection" not in caplog.text


@pytest.mark.parametrize(
    ("number", "description", "message"),
    [(10008, "no leader", "no leader"), (10005, "no suitable peers, peer offline", "offline")],
)
async def test_a_cluster_that_may_recover_is_unavailable(number, description, message):
    error = {"code": 400, "err_code": number, "description": description}
    async with answering(lambda *_: [{"error": error}]) as port:
        with pytest.raises(mesh.Unavailable, match=message):
            await port.create_stream(StreamSpec("S", ["s"]))


async def test_streams_and_subjects_are_read_page_by_page():
    def answer(operation, request):
        page = list("abcde"[request["offset"] :][:2])
        return [{"total": 5, "streams": page, "state": {"subjects": dict.fromkeys(page, 1)}}]

    async with answering(answer) as port:
        assert await port.stream_names() == list("abcde")
        assert await port.subject_counts("S", ">") == dict.fromkeys("abcde", 1)


async def test_an_acknowledgement_that_no_consumer_takes_is_an_error():
    async with answering(lambda *_: [" 503"]) as port:
        with pytest.raises(mesh.Unavailable, match="did not confirm"):
            await port.acknowledge(Delivery("s", 1, b"", {}, 0, 1, 0, "$JS.ACK.S.c"))


async def test_a_message_over_the_consumers_max_bytes_is_an_error():
    async with answering(lambda *_: [" 409 Message Size Exceeds MaxBytes"]) as port:
        puller = await port.puller("S", "c", print)
        with pytest.raises(mesh.ServerError, match="over the consumer's max_bytes"):
            await puller.pull(1, 1)
