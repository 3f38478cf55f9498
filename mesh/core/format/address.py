"""Addresses, which tell the runs of one activity apart. One looks like `,0,1,0`.

It has a number for each activity on the path from the trigger, this one included. The number of an
earlier activity says which of its firings led here: the round of a loop, or a pending result. An
item of an `each` has the address of the whole, followed by its index.
"""


def numbers(address: str) -> list[int]:
    return [int(number) for number in address[1:].split(",")]


def depth(address: str) -> int:
    """0 at the trigger. It equals the activity's `Place.depth`, and is one more for an item."""
    return address.count(",") - 1


def prefix(address: str, depth: int) -> str:
    """Up to and including the number at this depth. At a loop's depth, it identifies the round."""
    return ",".join(address.split(",", depth + 2)[: depth + 2])


def parent(address: str) -> str:
    """For an item, the address of its whole `each`."""
    return address.rpartition(",")[0]


def index(address: str) -> int:
    """For an item, its place in the list."""
    return int(address.rpartition(",")[2])


def sort_key(address: str) -> tuple[int, list[int]]:
    """Shallow addresses come first, and those of one depth in the order of their numbers."""
    return depth(address), numbers(address)
