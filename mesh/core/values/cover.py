"""Covering a large value's JSON with parts: stored ones where they fit, and new ones between.

Its first byte and its end are in no part, so the parts of a list or text still fit when something
is added at either end. Runs of small parts are merged, so that a value never has many.
"""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from mesh.limits import PART_BYTES

_END_BYTES = 128
_SMALLEST_PART_BYTES = 384
_PREFIX_BYTES = 48
_SEARCH_BYTES = 2 * PART_BYTES
_MAX_PARTS = 1500
_MERGED_RUNS = (8, 16, 32, 64)
_GROWTH_PER_MERGE = 4


class Part(NamedTuple):
    sequence: int
    size: int
    prefix: bytes
    digest: bytes

    @classmethod
    def of(cls, sequence: int, data: bytes | memoryview) -> "Part":
        return cls(sequence, len(data), bytes(data[:_PREFIX_BYTES]), sha256(data).digest())


Parts = Sequence[Part]
"""Those of one value, in order."""


class Piece(NamedTuple):
    start: int
    end: int
    part: Part | None
    """None if it has yet to be stored."""


def prefix_of(raw: bytes) -> bytes:
    """That of the value's first part."""
    return raw[1 : 1 + _PREFIX_BYTES]


def cover(raw: bytes, bases: Sequence[Parts]) -> list[Piece]:
    """From the second byte to near the end. `bases` are stored values, the likeliest first."""
    pieces: list[Piece] = []
    # A very small part would match almost anywhere.
    runs = [[each for each in base if each.size >= _SMALLEST_PART_BYTES] for base in bases]
    at = 1
    while len(pieces) <= _MAX_PARTS and (piece := _next_match(raw, at, runs)):
        if piece.start > at:
            pieces.append(Piece(at, piece.start, None))
        pieces.append(piece)
        at = piece.end
    end = _character_start(raw, len(raw) - _END_BYTES)
    if end - at >= _SMALLEST_PART_BYTES:
        pieces.append(Piece(at, end, None))
    pieces = _merged(pieces) if len(pieces) <= _MAX_PARTS else [Piece(1, end, None)]
    return [each for piece in pieces for each in _split(raw, piece)]


def _next_match(raw: bytes, at: int, runs: list[list[Part]]) -> Piece | None:
    """The nearest of the first two parts of each run. Its run goes on after it, and comes first."""
    view, best, reach = memoryview(raw), None, _SEARCH_BYTES
    for number, run in enumerate(runs):
        for index, part in enumerate(run[:2] if reach >= 0 else ()):
            start = raw.find(part.prefix, at, at + reach + len(part.prefix))
            end = start + part.size
            if start >= 0 and end < len(raw) and sha256(view[start:end]).digest() == part.digest:
                best, reach = (Piece(start, end, part), number, index), start - at - 1
    if best is None:
        return None
    piece, number, index = best
    runs.insert(0, runs.pop(number)[index + 1 :])
    return piece


def _merged(pieces: list[Piece]) -> list[Piece]:
    """Each byte that is written again lands in a part that is several times as large."""
    while run := next(_mergeable(pieces), None):
        pieces[run] = [Piece(pieces[run][0].start, pieces[run][-1].end, None)]
    return pieces


def _mergeable(pieces: list[Piece]) -> Iterator[slice]:
    for index in (index for index, each in enumerate(pieces) if each.part is None):
        for length in _MERGED_RUNS:
            for first in (index - length + 1, index):
                if first >= 0 and len(run := pieces[first : first + length]) == length:
                    largest = max(each.end - each.start for each in run)
                    total = run[-1].end - run[0].start
                    if largest < PART_BYTES // 2 and largest * _GROWTH_PER_MERGE <= total:
                        yield slice(first, first + length)


def _split(raw: bytes, piece: Piece) -> Iterator[Piece]:
    start = piece.start
    while piece.part is None and piece.end - start > PART_BYTES:
        end = _character_start(raw, start + PART_BYTES)
        yield Piece(start, end, None)
        start = end
    yield Piece(start, piece.end, piece.part)


def _character_start(raw: bytes, at: int) -> int:
    while raw[at] & 0xC0 == 0x80:
        at -= 1
    return at
