"""A flow document as a tree that remembers where each part was written."""

from __future__ import annotations

from dataclasses import dataclass

from mesh.errors import Position
from mesh.jsondata import Json


@dataclass(frozen=True, slots=True)
class Node:
    value: dict[str, Node] | list[Node] | str | int | float | bool | None
    position: Position
    key_position: Position | None = None
    """Where the key stands, for a value in a map."""
    text: str | None = None
    """A number as it was typed, so that `version: 1.10` stays "1.10"."""

    def plain(self) -> Json:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return self.value
