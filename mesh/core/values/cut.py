"""Taking the large values out of a record or a message, and putting them back.

A large value is a long text, a list or a wide object. A narrow object is looked into, since flows
wrap the same text or list in many different ones.
"""

from collections.abc import Callable, Container
from typing import NamedTuple

from msgspec import Struct, structs

from mesh.core.format.codec import encode
from mesh.core.format.record import Path
from mesh.jsondata import Json

LARGE_BYTES = 8 * 1024
_MAX_KEYS = 256
"""How many keys of one piece of users' data are looked into."""
_MAX_INSIDE = 32


class Large(NamedTuple):
    path: Path
    value: Json
    raw: bytes | None
    """Its JSON, if that had to be made to learn its size."""


def _empty_like(value: Json) -> object:
    return type(value)()


class Cutter:
    def __init__(
        self, known: Container[int] = (), stand_in: Callable[[Json], object] | None = None
    ) -> None:
        """`known` has the ids of values that are known to be large.

        Without `stand_in`, an empty value takes a large one's place, and what is left of an object
        may be large in turn.
        """
        self.found: list[Large] = []
        self._known, self._stand_in, self._keys_left = known, stand_in, 0

    def cut(self, value: Json, path: Path) -> Json:
        """A copy without the large values, or the value itself if it has none."""
        kind = type(value)
        if kind is str:
            return self._take(value, path) if len(value) >= LARGE_BYTES else value
        if isinstance(value, Struct):
            changes = self._cut_each(
                zip(value.__struct_fields__, structs.astuple(value), strict=True), path
            )
            return structs.replace(value, **changes) if changes else value
        if not value or (kind is not dict and kind is not list and kind is not tuple):
            return value
        if kind is tuple or _is_typed(next(iter(value.values() if kind is dict else value))):
            return self._cut_inside(value, path)
        self._keys_left = _MAX_KEYS
        return self._cut_data(value, path)

    def _cut_each(self, children: Json, path: Path, cut: Json = None) -> Json:
        changes, cut = {}, cut or self.cut
        for key, child in children:
            kind = type(child)
            if not child or kind is int or (kind is str and len(child) < LARGE_BYTES):
                continue
            if (left := cut(child, (*path, key))) is not child:
                changes[key] = left
        return changes

    def _cut_inside(self, value: Json, path: Path, cut: Json = None) -> Json:
        if type(value) is dict:
            changes = self._cut_each(value.items(), path, cut)
            return value | changes if changes else value
        changes = self._cut_each(enumerate(value), path, cut)
        return type(value)(changes.get(*each) for each in enumerate(value)) if changes else value

    def _cut_data(self, value: Json, path: Path) -> Json:
        kind, left = type(value), value
        if kind is str or id(value) in self._known:
            return self._take(value, path)
        if kind is not dict and kind is not list:
            return value
        if kind is dict and len(value) <= self._keys_left:
            self._keys_left -= len(value)
            earlier = len(self.found)
            left = self._cut_inside(value, path, self._cut_data)
            if left is not value and self._is_better_whole(left, self.found[earlier:]):
                del self.found[earlier:]
                return self._take(value, path)
            if left is not value and self._stand_in is not None:
                return left
        raw = encode(left)
        return self._take(left, path, raw) if len(raw) >= LARGE_BYTES else left

    def _is_better_whole(self, left: Json, inside: list[Large]) -> bool:
        """Each task has its own copy of what lies between the large values."""
        if len(inside) > _MAX_INSIDE:
            return True
        if any(id(each.value) in self._known for each in inside):
            return False
        size = sum(len(each.raw or each.value) for each in inside)
        return len(encode(left)) >= max(LARGE_BYTES, size // 3)

    def _take(self, value: Json, path: Path, raw: bytes | None = None) -> object:
        self.found.append(Large(path, value, raw))
        return (self._stand_in or _empty_like)(value)


def _is_typed(member: object) -> bool:
    """Whether it shows its list or map to be mesh's own, which plain JSON could not stand for."""
    return isinstance(member, (Struct, tuple))


def put(whole: Json, path: Path, value: Json) -> Json:
    """A copy of `whole` with the value at this place."""
    if not path:
        return value
    key, rest = path[0], path[1:]
    if isinstance(whole, Struct):
        assert isinstance(key, str)
        return structs.replace(whole, **{key: put(getattr(whole, key), rest, value)})
    copy = dict(whole) if isinstance(whole, dict) else list(whole)
    copy[key] = put(whole[key], rest, value)  # type: ignore[index]
    return tuple(copy) if isinstance(whole, tuple) else copy
