"""A long history in segments: new ones in the journal, old ones in object storage, read as one."""

import logging
import zlib
from collections.abc import AsyncIterator
from itertools import pairwise

import orjson

from mesh.errors import MeshError, ServerError
from mesh.jsondata import Object
from mesh.runtime.backend import Backend
from mesh.runtime.journals import read_head, record_subject, records
from mesh.runtime.objects import HISTORY_URL, stores
from mesh.transport import parts

logger = logging.getLogger("mesh")

Entry = tuple[Object, int, int]
"""A record, its sequence and its size."""


async def trim(
    backend: Backend, key: str, below: int, offload: list[int], has_objects: bool
) -> None:
    """Drop what lies below a whole record, and move the segments between these bounds away.

    Each call does all that earlier ones left undone, so a store that is down holds no job up.
    """
    keep_from = below
    try:
        for start, end in pairwise(offload):
            await _offload(backend, key, start, end)
            keep_from = end
        if has_objects:
            await forget_objects(backend, key, below)
    except MeshError as error:
        logger.warning("the history of %s stays in its journal for now: %s", key, error)
    await _purge_records(backend, key, keep_from)


async def forget_objects(backend: Backend, key: str, below: int) -> None:
    for store in stores(backend):
        await store.delete_below(key, below)


async def _offload(backend: Backend, key: str, start: int, end: int) -> None:
    if await backend.transport.get(record_subject(backend, key)[0], start) is None:
        return
    if entries := await _from_journal(backend, key, start, end):
        await stores(backend)[0].put(key, start, zlib.compress(orjson.dumps(entries), 1))


async def _from_journal(backend: Backend, key: str, start: int, end: int) -> list[Entry]:
    """A whole segment; nothing if a router has moved it, or is moving it just now."""
    try:
        entries = [entry async for entry in records(backend, key, start, end)]
    except parts.PartsMissing:
        return []
    linked = all(later[0]["previous"] == earlier[1] for earlier, later in pairwise(entries))
    is_whole = linked and entries and (entries[0][1], entries[-1][1]) == (start, end)
    return entries[:-1] if is_whole else []


async def _purge_records(backend: Backend, key: str, below: int) -> None:
    stream, prefix = backend.layout.journal(key)
    kept = await backend.transport.get(stream, below) if below else None
    if kept is not None:
        await backend.transport.purge(stream, f"{prefix}.log.record", below)
        # A large record's parts come before it.
        named = kept.headers.get(parts.PARTS)
        first_part = min(parts.sequences(backend.layout, named)[1]) if named else below
        await backend.transport.purge(stream, f"{prefix}.log.part", first_part)


async def history_records(
    backend: Backend, key: str, head: Object, start: int, end: int
) -> AsyncIterator[Entry]:
    """A job's records from one sequence to another, as far as its window has kept them."""
    bounds = [mark[0] for mark in head.get("marks", ())]
    for first, following in pairwise(bounds) if "offloaded" in head else ():
        if following > start and first <= end:
            for entry in await _segment(backend, key, first, following):
                if start <= entry[1] <= end:
                    yield entry
            start = following
    async for entry in records(backend, key, max([start, *bounds[:1]]), end):
        yield entry


async def _segment(backend: Backend, key: str, start: int, end: int) -> list[Entry]:
    # The journal first: a segment leaves it only once its object is stored.
    if entries := await _from_journal(backend, key, start, end):
        return entries
    for store in stores(backend):
        if (packed := await store.get(key, start)) is not None:
            unpacked: list[Entry] = orjson.loads(zlib.decompress(packed))
            return unpacked
    latest = await read_head(backend, key)
    if latest.get("marks") and latest["marks"][0][0] <= start:
        raise ServerError(
            f"part of the history of job {latest['id']} is in a store that this process does not "
            f"know: set {HISTORY_URL} as the routers have it"
        )
    return []
