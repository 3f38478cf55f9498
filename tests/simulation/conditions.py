"""What a seed draws besides its faults: the link, the server, sizes of values and the limits."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from random import Random
from types import ModuleType
from unittest.mock import patch

from mesh import limits
from mesh.core import journal
from mesh.core.values import cover, cut
from mesh.router import actors, pulling, shares
from mesh.store import removal
from mesh.transport import batches, port, writer

KB = 1024
PART_BYTES = 8 * KB
PULL_BYTES = 8 * KB
HELD_BYTES = 16 * KB
RESERVED_BYTES = 2 * KB
LOADED_BYTES = 32 * KB
WRITTEN_BYTES = 16 * KB

_SMALL_LIMITS: dict[tuple[ModuleType, str], int] = {
    (limits, "PART_BYTES"): PART_BYTES,
    (cover, "_SEARCH_BYTES"): 2 * PART_BYTES,
    (cut, "LARGE_BYTES"): 2 * KB,
    (journal, "SMALL_STATE_BYTES"): KB,
    (port, "PULL_BYTES"): PULL_BYTES,
    (port, "SCAN_BYTES"): 2 * PART_BYTES,
    (pulling, "_START_BYTES"): PULL_BYTES // 2,
    (pulling, "_BACKLOGS_AT_ONCE"): 4,
    (shares, "MAX_BYTES"): HELD_BYTES,
    (shares, "MAX_LOADED_BYTES"): LOADED_BYTES,
    (shares, "_ALWAYS_BYTES"): RESERVED_BYTES,
    (shares, "_ALWAYS_MESSAGES"): 2,
    (actors, "MAX_GROUP_BYTES"): 16 * KB,
    (actors, "CACHED_BYTES"): 64 * KB,
    (actors, "LOADED_BYTES"): 64 * KB,
    (actors, "_SMALL_BYTES"): 2 * KB,
    (removal, "_FEWEST"): 1,
    (writer, "_MAX_BYTES"): WRITTEN_BYTES,
    (batches, "_BATCH_COST_IF_SLOW"): 2,
    (batches, "_BATCH_COST_IF_FAST"): 2,
}
"""With these, a few kilobytes and a few dozen jobs reach every bound that megabytes would."""


@dataclass(frozen=True, slots=True)
class Conditions:
    link_delay: float = 0
    """Seconds between the server and a router or worker, each way."""
    clients_are_far: bool = False
    """Whether clients have that delay too."""
    sync_time: float = 0
    """Each stream stores one write at a time, and takes this long."""
    value_sizes: tuple[int, ...] = (0,)
    hot_keys: tuple[str, ...] = ("hot",)
    """The concurrency keys that clients share."""
    window: int | None = None
    """The messages that fit in one of a router's allowances. None leaves all limits as they are."""
    max_batch: int = port.MAX_BATCH
    """The server refuses larger batches. With 0 it takes none."""
    refusal_chance: float = 0
    """That it refuses a batch for some other reason."""
    shards: int | None = None
    hands_over: bool = True
    """If not, a task for another process always takes the task stream."""

    @classmethod
    def draw(cls, random: Random) -> "Conditions":
        window = random.choice([None, 4, 16, 64])
        # Each is just past a limit: a state is written as changes, a value is stored apart, it is
        # shared with its start or reply, and it has several parts.
        sizes = (6000, 12_000, 70_000, 270_000) if window is None else (1500, 3000, 5000, 20_000)
        return cls(
            link_delay=random.choice([0, 0.002, 0.01, 0.025]),
            clients_are_far=random.random() < 0.3,
            sync_time=random.choice([0, 0.0002, 0.001, 0.005]),
            value_sizes=(0, *(size + random.randrange(500) for size in random.sample(sizes, 2))),
            hot_keys=tuple(f"hot-{number}" for number in range(random.choice([1, 1, 2, 3]))),
            window=window,
            max_batch=random.choice([0, 3, *[port.MAX_BATCH] * 4]),
            refusal_chance=random.choice([0, 0, 0.2]),
            shards=random.choice([1, 4]),
            hands_over=random.random() < 0.7,
        )

    @contextmanager
    def limits(self) -> Iterator[None]:
        """Make mesh's limits small for a while, if the seed has drawn that."""
        with ExitStack() as stack:
            if self.window is not None:
                small = _SMALL_LIMITS | {(shares, "MAX_MESSAGES"): self.window}
                small |= {(shares, "BUSY_MESSAGES"): self.window // 2, (shares, "BUSY_TURNS"): 2}
                for (home, name), value in small.items():
                    for module in _modules_with(home, name):
                        stack.enter_context(patch.object(module, name, value))
            yield


@cache
def _modules_with(home: ModuleType, name: str) -> list[ModuleType]:
    """The module that defines a constant, and those that import it."""
    value = getattr(home, name)
    own = (module for path, module in sys.modules.items() if path.startswith("mesh."))
    return [module for module in own if vars(module).get(name) is value]
