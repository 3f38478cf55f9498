"""From each released format to the current one. No other code knows an old format.

Data is upgraded in memory as it is read, and never rewritten: a journal may hold records of several
formats. So each function here must need nothing but the one value that it is given. They work on
plain JSON, without its `format` field, and `codec` checks what they give against the classes.

`tests/stored` has samples that each release wrote.
"""

from mesh.core.format.upgrade.apps import catalog, task, version
from mesh.core.format.upgrade.messages import message
from mesh.core.format.upgrade.records import record

__all__ = ["catalog", "message", "record", "task", "version"]
