"""Reading JetStream's answers, and turning its error numbers into mesh's errors."""

import asyncio
from datetime import datetime
from typing import Any

import orjson

from mesh.errors import ServerError, Unavailable
from mesh.jsondata import Object
from mesh.transport.nats.connection import NoService
from mesh.transport.nats.wire import Packet
from mesh.transport.port import Conflict, NoStream, StoreFull

SECOND = 1_000_000_000
NO_CONSUMER = (10014,)
NO_MESSAGE = (10037, 10043, 10057)
STREAM_EXISTS = (10058,)
CONSUMER_EXISTS = (10013, 10148)
NOT_CLUSTERED = 10074
NO_PEERS = 10005
NO_TIER = 10120
TOO_MANY_CONSUMERS = 10026
_CONFLICTS = (10071, 10164)
_NO_STREAM = 10059
_NO_LEADER = 10008
_IN_FLIGHT = 10158
_NOT_ENABLED = (10039, 10076)
_FULL = (10002, 10028, 10047)
_NO_RESOURCES = 10023
_BAD_CONFIGURATION = 10052
_PERMANENT = (*NO_MESSAGE, NOT_CLUSTERED, _BAD_CONFIGURATION)
"""The server gives these a status of 500, though trying again cannot help."""
_LIMITS = {
    TOO_MANY_CONSUMERS: "the max_consumers of the account or the stream is reached",
    10027: "the account's max_streams is reached",
    10113: "the account has max_bytes_required, but mesh sets no max_bytes, "
    "since a stream that reached it would discard the state of running jobs",
    NO_TIER: "the account has no tier for this number of replicas: choose one with `replicas`",
}


class Refused(ServerError):
    """JetStream refused a request, with the error code `number`."""

    def __init__(self, number: int, message: str) -> None:
        super().__init__(message)
        self.number = number


class NoJetStream(NoService):
    """Nothing answers JetStream's API: it is off, starting, stopping or electing a leader."""


def status_of(message: Packet) -> str | None:
    return message.headers.get("Status") if message.headers and not message.data else None


def read_json(future: asyncio.Future[Any], message: Packet) -> None:
    future.set_result(_parse(message))


def read_sequence(future: asyncio.Future[Any], message: Packet) -> None:
    future.set_result(_parse(message)["seq"])


def _parse(message: Packet) -> Object:
    if status_of(message):
        raise NoJetStream(
            "JetStream did not answer: it is off, electing a leader, or lacks the app"
        )
    answer: Object = orjson.loads(message.data)
    error = answer.get("error")
    if error is None:
        return answer
    number, text = error.get("err_code", 0), f"the server answered: {error.get('description')}"
    if number in _CONFLICTS:
        raise Conflict(text)
    if number == _NO_STREAM:
        raise NoStream(text)
    if number in _NOT_ENABLED:
        raise NoJetStream(text)
    if number == _NO_LEADER:
        raise NoService(text)
    if number in _FULL:
        raise StoreFull(f"the store is full, or past the account's limit ({text})")
    if number == _NO_RESOURCES:
        raise StoreFull(f"the store is full, or the server is at its max_ha_assets ({text})")
    if number in _LIMITS:
        raise Refused(number, f"{_LIMITS[number]} ({text})")
    if number == NO_PEERS:
        if "offline" in text:
            raise Unavailable(text)
        raise Refused(number, f"too few servers have room, or are under max_ha_assets ({text})")
    if number not in _PERMANENT and (error.get("code", 0) >= 429 or number == _IN_FLIGHT):
        raise Unavailable(text)
    raise Refused(number, text)


def time_ms(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp() * 1000)
