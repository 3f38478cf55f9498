"""A job while one message is applied to it: its state, its graph and its ready branches."""

from collections import deque

from mesh.core.job.rows import UNDO_SUFFIX, Outcome, Step
from mesh.core.turn import Turn
from mesh.flow.model import Activity
from mesh.jsondata import Json, Object

BYTES_PER_WORK = 256
WORK_PER_STEP = 50
WORK_PER_MESSAGE = 1000 * WORK_PER_STEP
"""Past this much work, a job goes to the back of the queue, so that it cannot hang a router."""


class Job:
    __slots__ = ("draws", "flow", "graph", "head", "ready", "state", "turn", "verdict", "work")

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.state = turn.state
        self.head = turn.state.head
        self.flow = turn.flow(self.head["version"])
        self.graph = self.flow.graphs[self.head["topic"]]
        self.ready: deque[Step] = deque()
        self.verdict: Object | None = None
        self.work = WORK_PER_MESSAGE + 1 if turn.gives_way else 0
        self.draws = 0

    def activity(self, step: Step) -> Activity:
        activities, name = self.graph.activities, step["activity"]
        return activities[name if name in activities else name.removesuffix(UNDO_SUFFIX)]

    @property
    def must_pause(self) -> bool:
        return self.work > WORK_PER_MESSAGE or self.head["status"] == "paused"

    def stop(self, status: str, error: Object | None, **options: Json) -> None:
        """Decide how the job ends. The first verdict stands, and nothing begins after it."""
        if self.verdict is None:
            self.verdict = {"status": status, "error": error, **options}

    def fail_at(self, step: Step, outcome: Outcome) -> None:
        """Fail the job, and keep the branch so that a retry begins there."""
        assert outcome.error is not None
        self.ready.appendleft(step)
        self.stop("failed", {**outcome.error, "activity": step["activity"]})

    def note(self, type: str, step: Step | None = None, **fields: Json) -> None:
        """Add an event to the history."""
        self.head["events"] += 1
        self.draws = 0
        self.head["updated"] = fields["at"] = self.turn.now
        fields["type"] = type
        if step is not None:
            fields["activity"], fields["address"] = step["activity"], step["address"]
            if retries := step.get("retries"):
                fields["try"] = retries
        self.turn.events.append(fields)

    def note_outcome(self, step: Step, outcome: Outcome, **fields: Json) -> None:
        if "began" in step:
            fields["began"] = step["began"]
        if outcome.span is not None:
            fields["span"] = outcome.span
        if outcome.undos:
            fields["undos"] = outcome.undos
        if outcome.error is not None:
            self.note("failed", step, code=outcome.code, error=outcome.error, **fields)
        else:
            type = "progress" if outcome.status == "pending" else "succeeded"
            self.note(type, step, code=outcome.code, output=outcome.data, **fields)

    def new_cell(self, cell: Object) -> int:
        number = self.state.count()
        self.state.put("cells", str(number), cell)
        return number
