"""Reading what arrives on the queue. Anything may, so each reader can raise a `MeshError`."""

import logging
from contextlib import suppress

import orjson
from pydantic import ValidationError

from mesh.core.job.admission import require_id
from mesh.core.keys import KEY, job_key
from mesh.core.machines import is_deliverable
from mesh.core.record import require_format
from mesh.core.turn import Message
from mesh.envelope import Metadata, StreamData
from mesh.errors import InvalidData
from mesh.jsondata import Object, decode_object
from mesh.models.codec import describe
from mesh.store.backend import CODE, GUID, SIGNAL_ID, STATUS, Backend
from mesh.store.dead_letters import bury
from mesh.telemetry import spans
from mesh.transport import parts
from mesh.transport.port import Stored

logger = logging.getLogger("mesh")

ENVELOPE_BYTES = 64 * 1024
_STATUSES = ("success", "pending", "error")
_TIMES = ("deadline", "timeout_ms", "queue_timeout_ms")
_FIELDS: dict[str, dict[str, type]] = {
    "start": {"id": str, "life": str, "topic": str, "version": str, "data": dict, "at": int},
    "response": {"metadata": dict},
    "abort": {"id": str, "code": int, "reason": str},
    "expire": {"entries": list},
}
"""What is read outside a machine's turn. Within one, any mistake sets the message aside."""


async def reject(backend: Backend, stored: Stored, reason: str) -> None:
    """Put a message of the queue in the dead letters."""
    transport, layout, raw = backend.transport, backend.layout, stored.data
    with suppress(InvalidData):
        raw = await parts.body(transport, layout, stored)
    # If it has left the queue, another router dealt with it, and that is why its parts are gone.
    if await transport.get(layout.queue, stored.sequence):
        logger.warning("a message on %r went to the dead letters: %s", stored.subject, reason)
        await bury(backend, f"queue-{stored.sequence}", stored.subject, raw, stored.headers, reason)


def read_internal(raw: bytes) -> Message:
    try:
        message = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        raise InvalidData(f"the message is not JSON: {error}") from None
    if not isinstance(message, dict) or not isinstance(message.get("format"), int):
        raise InvalidData("this subject is for mesh's own messages")
    require_format(message, "a queued message")
    if message.get("type") != "expire" and not is_deliverable(message):
        raise InvalidData("the message names no machine, or has an unknown type")
    if not _is_well_formed(message):
        raise InvalidData(f"the {message['type']} message lacks a field, or has a wrong one")
    return message


def _is_well_formed(message: Message) -> bool:
    type = message["type"]
    for name, kind in _FIELDS.get(type, {}).items():
        if not isinstance(message.get(name), kind):
            return False
    if type == "response":
        return isinstance(message["metadata"].get("after") or 0, int)
    if type == "expire":
        strays = message.get("strays", [])
        return isinstance(strays, list) and all(map(_is_entry, message["entries"] + strays))
    lane = message.get("lane")
    return lane is None or (isinstance(lane, dict) and isinstance(lane.get("to"), str))


def _is_entry(entry: object) -> bool:
    match entry:
        case [str(key), int(), int()]:
            return bool(KEY.fullmatch(key))
    return False


def read_task(raw: bytes, topic: str) -> Object:
    """A task or a call. Routers and clients write these, so the check is only for its shape."""
    try:
        envelope: Object = orjson.loads(raw)
        metadata = envelope["metadata"]
        fits = isinstance(envelope["data"], dict) and isinstance(metadata["guid"], str)
        fits = (
            fits and isinstance(metadata["aid"], str) and isinstance(metadata.get("jid") or "", str)
        )
        fits = fits and all(isinstance(metadata.get(name, 0), int) for name in _TIMES)
        metadata["topic"] = topic
    except (ValueError, TypeError, KeyError):
        fits = False
    if not fits:
        raise InvalidData("the task is not a StreamData")
    return envelope


def read_reply(stored: Stored, raw: bytes) -> Message:
    try:
        reply = StreamData.model_validate(decode_object(raw, "the reply", allowance=ENVELOPE_BYTES))
    except ValidationError as error:
        raise InvalidData(f"the reply is not a StreamData: {describe(error)}") from None
    if reply.metadata.state and not all(isinstance(each, int) for each in reply.data.values()):
        raise InvalidData("the data of a reply with a state may hold only whole numbers")
    identity = stored.headers.get(GUID) or f"queue-{stored.sequence}"
    fields = {"status": reply.status, "code": reply.code, "data": reply.data, "stack": reply.stack}
    return _addressed(reply.metadata) | fields | {"id": identity[:100], "stored_at": stored.time_ms}


def refusal_of_reply(raw: bytes, cause: str) -> Message | None:
    """An error for the step that an unusable reply was meant for, if that can be told."""
    try:
        addressed = _addressed(Metadata.model_validate(orjson.loads(raw)["metadata"]))
    except (ValueError, TypeError, KeyError, InvalidData):
        return None
    return addressed | {"status": "error", "code": 422, "data": {"message": cause}}


def _addressed(metadata: Metadata) -> Message:
    if metadata.jid is None or metadata.gid is None or metadata.dad is None:
        raise InvalidData("the reply lacks the jid, gid or dad of its task's metadata")
    copied = {"jid": metadata.jid, "gid": metadata.gid, "aid": metadata.aid, "dad": metadata.dad}
    return {
        "type": "response",
        "to": job_key(require_id(metadata.jid)),
        "metadata": {
            **copied,
            "guid": metadata.guid,
            "try": metadata.try_,
            "after": metadata.after,
            "state": metadata.state,
        },
        "span": metadata.span,
    }


def read_signal(topic: str, stored: Stored, raw: bytes) -> Object:
    headers = stored.headers
    status = headers.get(STATUS, "success")
    code = headers.get(CODE, "200")
    if status not in _STATUSES:
        raise InvalidData(f"the {STATUS} header must be one of {', '.join(_STATUSES)}")
    if not (code.isascii() and code.isdecimal() and len(code) < 10):
        raise InvalidData(f"the {CODE} header must be a whole number")
    signal = {
        "topic": topic,
        "data": decode_object(raw, "the signal's payload"),
        "status": status,
        "code": int(code),
        "at": stored.time_ms,
    }
    extras = {
        "guid": headers.get(GUID),
        "id": headers.get(SIGNAL_ID),
        "trace": spans.outside_trace(headers) if headers else None,
    }
    return signal | {name: value for name, value in extras.items() if value}
