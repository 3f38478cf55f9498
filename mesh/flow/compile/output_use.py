"""Which activities read which outputs, so that a large job can drop those no longer needed."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass

from mesh.flow.model import Activity, Graph
from mesh.flow.values.base import Value


def is_read_after(graph: Graph, name: str, done: Activity) -> bool:
    """Whether anything that can still run, once `done` has, may need this activity's output."""
    if name not in graph.activities or graph.activities[name].place.is_loop:
        return True
    if not graph.readers:
        graph.readers.update({each: [] for each in graph.activities})
        for reader in graph.activities.values():
            for read in set(_reads(reader)):
                if read in graph.activities:
                    graph.readers[str(read)].append(reader)
    return any(
        reader.place.loop is not None
        or reader.place.is_loop
        or not (reader is done or reader.id in done.place.before)
        for reader in graph.readers[name]
    )


def _reads(part: object) -> Iterator[str | None]:
    if isinstance(part, Value):
        yield from (reference.activity for reference in part.references)
    elif is_dataclass(part):
        for field in fields(part):
            yield from _reads(getattr(part, field.name))
    elif isinstance(part, tuple | dict):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _reads(each)
