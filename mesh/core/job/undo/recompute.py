"""Working job data out again from the write log, once steps that were undone have new outputs."""

from collections import deque

from mesh.core.format.base import replace
from mesh.core.format.steps import Branch, Continuation, Output
from mesh.core.format.undo import Derivation, Rerun, UndoMark, Write
from mesh.core.job.data import Leaves, as_object, deriving_maps, merge_job_data, with_leaf
from mesh.core.job.job import Job
from mesh.core.job.scope import RepeatableScope
from mesh.core.job.undo import write_log
from mesh.core.job.undo.sources import with_derived
from mesh.core.job.undo.stack import with_task
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Object


def recompute(job: Job) -> None:
    """If some maps cannot use a new output, this fails the job and leaves its data alone."""
    if not job.head.must_recompute:
        return
    state, replay = job.state, _Replay(job)
    try:
        for number, write in sorted(state.writes.items()):
            replay.run(number, write)
        replay.plan_remaining_undos()
        data = replay.data
        merge_job_data(job, [((key,), data[key]) for key in state.tracked if key in data])
    except ExpressionError as error:
        job.fail(422, str(error), replay.activity)
        return
    for key in state.tracked.keys() - data.keys():
        state.data.pop(key)
    for number, parked in list(state.parked.items()):
        if (renewed := replay.renewed(parked)) is not parked:
            state.parked.put(number, renewed)
    job.ready = deque(map(replay.renewed, job.ready))
    job.head.must_recompute = False


class _Replay:
    def __init__(self, job: Job) -> None:
        self._job, self._state = job, job.state
        self.data = dict(job.state.data)
        """Job data as it was at the row that is next."""
        for key, tracked in job.state.tracked.items():
            self.data.pop(key, None)
            self.data |= {key: tracked.value} if tracked.existed else {}
        self.activity: str | None = None
        """Whose maps ran last."""
        self._redone = {entry.key: at for at, entry in job.state.undos.items() if entry.redone}
        self._derived: dict[int, Object] = {}
        """The new values of each derivation so far, by its number."""
        self._outputs_of: dict[int, list[int]] = {}
        for number, output in job.state.outputs.items():
            for row in write_log.rows_behind(output):
                self._outputs_of.setdefault(row, []).append(number)

    def run(self, number: int, write: Write) -> None:
        outputs = self._state.outputs
        if isinstance(write, UndoMark):
            self.activity = None
            if write.step in self._redone:
                self._plan_undo(self._redone.pop(write.step), number)
        elif isinstance(write, Derivation):
            self._derived[number] = as_object(self._leaves(number, write.rerun, derives=True))
            for key in self._outputs_of.get(number, ()):
                outputs.put(key, self._output(outputs[key]))
        else:
            leaves = self._leaves(number, write.rerun, derives=False) if write.rerun else []
            # A newer version's maps, or a block that is one value, may write other keys.
            write_log.track(self._job, [path for path, _ in leaves])
            for (name, *path), value in (*leaves, *write.values):
                self.data[name] = with_leaf(self.data.get(name), path, value)

    def plan_remaining_undos(self) -> None:
        for position in self._redone.values():
            self._plan_undo(position, self._state.next_serial())

    def renewed(self, waiting: Branch | Continuation) -> Branch | Continuation:
        """A branch on its way back to a loop carries an output of its own."""
        if isinstance(waiting, Branch) and waiting.next_round is not None:
            return replace(waiting, next_round=self._output(waiting.next_round))
        return waiting

    def _output(self, output: Output) -> Output:
        return with_derived(output, self._derived)

    def _leaves(self, number: int, rerun: Rerun, *, derives: bool) -> Leaves:
        job, self.activity = self._job, rerun.activity
        graph = job.turn.flow(rerun.version or job.head.version).graphs[job.head.topic]
        activity = graph.activities.get(rerun.activity)
        if activity is None or not (maps := deriving_maps(activity) if derives else activity.job):
            return []
        copies = {name: self._output(output) for name, output in rerun.copies.items()}
        own = copies[rerun.activity] if rerun.output is None else job.state.outputs[rerun.output]
        scope = RepeatableScope(job, graph, rerun.activity, rerun.visible, own, number, self.data)
        scope.copies = copies
        only = set(rerun.leaves) if rerun.output is None else None
        return maps.leaves(scope, skip_missing=rerun.pending, only=only)

    def _plan_undo(self, position: int, seed: int) -> None:
        """An undo reads job data as it was just before its step's own maps ran."""
        job, entry = self._job, self._state.undos[position]
        redo, own = entry.redo, entry.redone
        assert redo is not None and own is not None
        scope = RepeatableScope(
            job, job.graph, entry.activity, redo.visible, own, seed, self.data, redo.item
        )
        job.state.undos.put(position, with_task(replace(entry, redone=None), scope))
