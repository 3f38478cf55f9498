"""Stored values to and from bytes. All that is read passes here, and so through `upgrade`."""

from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar, cast

from msgspec import DecodeError, json

from mesh.core.format import upgrade
from mesh.core.format.base import Head, Row, replace
from mesh.core.format.catalog import CatalogRecord, StoredVersion
from mesh.core.format.job import EndNotice
from mesh.core.format.messages import Message, Purge
from mesh.core.format.record import Record
from mesh.core.format.tasks import TaskEnvelope
from mesh.errors import InvalidData, NewerFormat
from mesh.jsondata import Json, Object

FORMAT = 2

Value = TypeVar("Value")
HeadType = TypeVar("HeadType", bound=Head)

encode = json.Encoder(enc_hook=str.__str__).encode
"""The hook is for callers' subclasses of `str`, and raises `TypeError` for anything else."""

_CURRENT = b'{"format":%d,' % FORMAT


class _Queued(Row):
    format: int
    message: Message | Purge


_MESSAGES = json.Decoder(_Queued)
_END_NOTICES = json.Decoder(EndNotice)
_TASKS = json.Decoder(TaskEnvelope)


def as_queued(message: Message) -> Row:
    """What `encode_message` encodes."""
    return _Queued(FORMAT, message)


def encode_message(message: Message | Purge) -> bytes:
    return encode(_Queued(FORMAT, message))


def decode_message(raw: bytes) -> Message | Purge:
    return _decode(raw, _MESSAGES, "a queued message", upgrade.message).message


def decode_record(raw: bytes, head_class: type[HeadType]) -> Record[HeadType]:
    step = partial(upgrade.record, head_class=head_class)
    decoder = cast("json.Decoder[Record[HeadType]]", _record_decoder(head_class))
    return _decode(raw, decoder, "a journal record", step)


def decode_catalog(raw: bytes, sequence: int) -> CatalogRecord:
    step = partial(upgrade.catalog, sequence=sequence)
    return _decode(raw, json.Decoder(CatalogRecord), "this app", step)


def decode_version(raw: bytes, version: str) -> StoredVersion:
    return _decode(raw, json.Decoder(StoredVersion), f"version {version}", upgrade.version)


def decode_task(raw: bytes, topic: str) -> TaskEnvelope:
    """A task or a call, from the subject of this topic."""
    try:
        envelope = _TASKS.decode(raw)
    except (DecodeError, UnicodeDecodeError, RecursionError):
        raise InvalidData("the task is not a StreamData") from None
    if envelope.metadata.topic == topic:
        return envelope
    return replace(envelope, metadata=replace(envelope.metadata, topic=topic))


def decode_end_notice(raw: bytes) -> EndNotice | None:
    """None for one that another release sent. The journal says the same."""
    try:
        return _END_NOTICES.decode(raw)
    except DecodeError:
        return None


def as_json(value: object) -> Json:
    """A copy as plain JSON, for users."""
    return json.decode(encode(value))


def as_message_json(message: Message) -> Json:
    """For a dead letter that can be sent again."""
    return as_json(_Queued(FORMAT, message))


@cache
def _record_decoder(head_class: type[Head]) -> object:
    return json.Decoder(Record[head_class])  # type: ignore[valid-type]


def _decode(
    raw: bytes, decoder: json.Decoder[Value], what: str, from_format_1: Callable[[Object], Object]
) -> Value:
    """Raises `NewerFormat`, or `InvalidData` for what no release of mesh wrote."""
    try:
        if not raw.startswith(_CURRENT):
            raw = _upgraded(json.decode(raw), what, from_format_1)
        return decoder.decode(raw)
    except (DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidData(f"{what} cannot be read: {error}") from None


def _upgraded(stored: object, what: str, from_format_1: Callable[[Object], Object]) -> bytes:
    if not isinstance(stored, dict) or type(number := stored.pop("format", None)) is not int:
        raise InvalidData(f"{what} has no format number, so it is not mesh's own")
    if number > FORMAT:
        raise NewerFormat(
            f"{what} has format {number}, and this mesh reads up to {FORMAT}: upgrade mesh"
        )
    try:
        return encode({"format": FORMAT, **(stored if number == FORMAT else from_format_1(stored))})
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InvalidData(f"{what} is not valid in format {number}: {error!r}") from None
