"""Attribute stores: users' own databases, which get the attributes of the jobs that name them."""

from collections.abc import Callable

import orjson
from sqlalchemy import Column, Connection, DateTime, Index, MetaData, Table, Text

from mesh.core.format.job import JobHead
from mesh.core.job.reading import as_text
from mesh.core.job.view import moment
from mesh.flow.config import settings_of
from mesh.index.database import Database
from mesh.index.entries import attributes_of
from mesh.index.location import Location, store_name
from mesh.index.projection import Change, Projection, sources_table
from mesh.index.tables import in_chunks
from mesh.store.backend import Backend

metadata = MetaData()
sources = sources_table("mesh_attribute_progress", metadata)
attributes = Table(
    "mesh_attributes",
    metadata,
    *(
        Column(name, Text, nullable=False)
        for name in ("app", "job_id", "topic", "name", "value", "value_json", "source", "job_key")
    ),
    Column("updated", DateTime(timezone=True), nullable=False),
    Index("mesh_attributes_job", "job_key", "source"),
)


class Store(Projection):
    def __init__(
        self, backend: Backend, name: str, location: Location, check_name: Callable[[str], None]
    ) -> None:
        super().__init__(backend, Database(location, metadata.create_all), sources, name)
        self._check_name = check_name

    def wants(self, head: JobHead) -> bool:
        names = settings_of(head.config)["attribute_stores"]
        for name in names:
            self._check_name(name)
        return self.name in map(store_name, names)

    def write(self, connection: Connection, changes: list[Change]) -> None:
        own = attributes.delete().where(attributes.c.source == self.source)
        for keys in in_chunks([change.key for change in changes]):
            connection.execute(own.where(attributes.c.job_key.in_(keys)))
        rows = [
            {
                "app": self.backend.layout.app,
                "job_id": _storable(state.head.id),
                "topic": state.head.topic,
                "name": _storable(name),
                "value": _storable(as_text(value)),
                "value_json": orjson.dumps(value).decode(),
                "source": self.source,
                "job_key": key,
                "updated": moment(state.head.updated),
            }
            for key, _, state in changes
            for name, value in attributes_of(state).items()
        ]
        if rows:
            connection.execute(attributes.insert(), rows)


def _storable(text: str) -> str:
    """PostgreSQL's text cannot hold NUL."""
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}")
