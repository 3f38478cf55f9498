"""Copying data to and from users' code, with other work let in if it is very large."""

import orjson

from mesh.jsondata import Object, encode_object
from mesh.models.codec import plain_data
from mesh.transport.parts import VERY_LARGE_BYTES, give_way


async def checked_copy(value: object, what: str) -> Object:
    """As `plain_data`. The value is read before the first `await`, so it may change after that."""
    if type(value) is not dict:
        return plain_data(value, what)
    raw = encode_object(value, what)
    if is_very_large := len(raw) > VERY_LARGE_BYTES:
        await give_way(raw)
    copy: Object = orjson.loads(raw)
    if is_very_large:
        await give_way(raw)
    return copy
