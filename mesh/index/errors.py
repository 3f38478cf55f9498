"""The error of the SQL side."""

from mesh.errors import MeshError


class DatabaseUnavailable(MeshError):
    """The search index or an attribute store cannot be used just now. Jobs are not affected."""
