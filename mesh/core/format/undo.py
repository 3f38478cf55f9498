"""What a job keeps in order to undo its steps, and to do them again when it is retried."""

from mesh.core.format.base import Row
from mesh.core.format.steps import ItemValue, Located, Output, Request, Visible
from mesh.core.format.values import Error
from mesh.jsondata import Json, Object

DataPath = tuple[str, ...]
"""The keys that lead to a value in job data or in an output."""


class StepOfJob(Row):
    job: str
    activity: str
    address: str


class HandedUndo(Row):
    """An undo that a completed child gives to its parent."""

    order: int
    of: StepOfJob
    path: tuple[str, ...]
    """The names of the awaits that lead to the step, and then its own."""
    task: Request | None = None
    error: Error | None = None
    output: Object | None = None


class FromChild(Row):
    of: StepOfJob
    path: tuple[str, ...]
    awaited_by: str
    """The key of this job's await."""


class Redo(Row):
    """How to do a step again."""

    request: Request
    visible: Visible
    output: int | None = None
    """The number of its activity's output, once there is one."""
    each: str | None = None
    """With `item`: the key of the `each` that the step was an item of."""
    item: ItemValue | None = None


class UndoEntry(Located):
    """A success. It moves between the undo stack and the redo stack."""

    at: int
    order: int = 0
    """Its place among the successes of the job, its parents and its children."""
    task: Request | None = None
    """The request that undoes it."""
    error: Error | None = None
    """Why there is no `task`. An entry with neither has nothing to undo itself."""
    redo: Redo | None = None
    from_child: FromChild | None = None
    guid: str | None = None
    """The step's idempotency key, if a worker ran it."""
    item_digest: str = ""
    output: Object | None = None
    """The step's own, if this job's parent takes over its undos."""
    late: bool = False
    """The job had stopped waiting for it."""
    stands: bool = False
    """On the redo stack: it was not undone, so it is not done again."""
    redone: Output | None = None
    """Its new output, while `task` must still be worked out again from recomputed data."""

    @property
    def name(self) -> str:
        return self.key + self.item_digest


class StandingResult(Row):
    """The output of a descendant's step that was not undone, and so must not run twice."""

    path: tuple[str, ...]
    output: Object


class Rerun(Row):
    """All that is needed to work some leaves of an activity's maps out again."""

    activity: str
    leaves: list[DataPath]
    reads: list[DataPath]
    """The paths of job data that those read."""
    visible: Visible
    """The outputs that they read and that a redo may replace."""
    copies: dict[str, Output] = {}
    """Of the other outputs that they read, the parts that they do."""
    version: str | None = None
    """Whose maps they are. None if the step itself can be done again: then all its leaves run, from
    the job's version."""
    output: int | None = None
    """Of a step that can be done again: the number of its own output."""
    pending: bool = False


class JobMapsRun(Row, tag_field="kind", tag="maps"):
    """In the write log: a run of job maps that touched a tracked key."""

    values: list[tuple[DataPath, Json]] = []
    """Of the leaves that are not in `rerun`."""
    rerun: Rerun | None = None
    written: list[DataPath] = []
    """The paths that the leaves in `rerun` wrote."""


class Derivation(Row, tag_field="kind", tag="derivation"):
    """In the write log: a run of a hook's output maps or of a cycle's input."""

    rerun: Rerun


class UndoMark(Row, tag_field="kind", tag="undo"):
    """In the write log: the place at which a step's undo read job data."""

    step: str
    reads: list[DataPath]


Write = JobMapsRun | Derivation | UndoMark


class TrackedKey(Row):
    """A top-level key of job data that the write log follows."""

    existed: bool = False
    value: Json = None
    """What it was before the log's first row."""
    dependent: list[DataPath] = []
    """The paths under it that now depend on a step which can be done again."""


class Revert(Row):
    """What the job maps of the step that failed the job replaced, for a retry to put back."""

    write: int
    """Their row in the write log."""
    keys: list[str]
    values: Object
    """Of those keys that existed."""
