"""Projections of the journals into SQL: the search index and the attribute stores.

`filters`, `location` and `results` are light. The other modules import SQLAlchemy, so
they are loaded only when a search or a store needs them.
"""
