"""Reading what arrives on the queue. Anything may, so each reader can raise a `MeshError`."""

import orjson
from pydantic import ValidationError

from mesh.core.job.admission import require_id
from mesh.core.keys import job_key
from mesh.core.machines import is_deliverable
from mesh.core.record import require_format
from mesh.core.turn import Message
from mesh.envelope import Metadata, StreamData
from mesh.errors import InvalidData
from mesh.jsondata import Object, decode_object
from mesh.runtime.backend import CODE, GUID, SIGNAL_ID, STATUS
from mesh.telemetry import spans
from mesh.transport.port import Stored

ENVELOPE_BYTES = 64 * 1024
_STATUSES = ("success", "pending", "error")


def describe(error: ValidationError) -> str:
    # Pydantic's own text quotes the data, which may be private.
    return "; ".join(
        f"{'.'.join(map(str, each['loc'])) or 'the data'}: {each['msg']}"
        for each in error.errors()[:5]
    )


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
    return message


def read_task(raw: bytes, topic: str) -> Object:
    """A task or a call. Routers and clients write these, so the check is only for its shape."""
    try:
        envelope: Object = orjson.loads(raw)
        metadata = envelope["metadata"]
        fits = isinstance(envelope["data"], dict) and isinstance(metadata["guid"], str)
        fits = (
            fits and isinstance(metadata["aid"], str) and isinstance(metadata.get("jid") or "", str)
        )
        fits = fits and isinstance(metadata.get("deadline", 0), int)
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
    identity = stored.headers.get(GUID) or f"queue-{stored.sequence}"
    fields = {"status": reply.status, "code": reply.code, "data": reply.data, "stack": reply.stack}
    return _addressed(reply.metadata) | fields | {"id": identity[:100]}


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
