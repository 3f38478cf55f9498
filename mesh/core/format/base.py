"""The base classes of stored values."""

from typing import TYPE_CHECKING, dataclass_transform

from msgspec import Struct, field

if TYPE_CHECKING:
    # mypy checks the keywords of this function, and of no other that does the same.
    from dataclasses import replace
else:
    from msgspec.structs import replace

__all__ = ["Head", "Row", "replace"]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Row(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A value that is never edited: `replace` gives a changed copy. So it may be shared freely."""


class Head(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The small part of a machine's state that every record holds whole.

    Its fields may be set. The values in them are replaced and never edited.
    """

    serial: int = 0
    """The last number that was given to a row, a timer or a message's id."""
    effects: int = 0
    """The last number that was given to an outbox entry."""
    last_sequence: int = 0
    """The highest sequence of any message that was applied."""
    expires: int | None = None
    """From when the machine counts as gone, and may be purged."""
    has_values: bool = False
    """Some record of it has named a large value."""
