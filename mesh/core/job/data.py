"""Job data: running a step's job maps, and merging what they give."""

from collections.abc import Sequence

from mesh.core.format.steps import Derived
from mesh.core.format.undo import Revert
from mesh.core.job.job import Job
from mesh.core.job.reading import require_limits
from mesh.core.job.scope import RepeatableScope, StepScope
from mesh.core.job.undo import sources, write_log
from mesh.flow.model import Activity
from mesh.flow.values.base import MISSING, Leaf, Maps, Path, Reference
from mesh.flow.values.expressions.operators import member
from mesh.jsondata import Json, Object
from mesh.limits import MAX_VALUE_BYTES

Leaves = list[tuple[Path, Json]]


def run_job_maps(scope: StepScope, output: int, *, pending: bool = False) -> Object:
    """`output` numbers the step's result. Gives the values that were replaced, by top-level key."""
    job, activity = scope.job, scope.current
    if activity.job is None:
        return {}
    if pending and activity.type != "hook":
        leaves = _supplied_by_progress(activity, activity.job, scope)
        if job.graph.undoable:
            write_log.log_maps(job, output, leaves)
        return merge_job_data(job, leaves)
    if not job.graph.undoable:
        return merge_job_data(job, activity.job.leaves(scope, skip_missing=pending))
    return _run_logged(scope, activity.job, output, pending)


def _supplied_by_progress(activity: Activity, maps: Maps, scope: StepScope) -> Leaves:
    """Progress is not success: it writes only leaves that read what it reports, and no more."""
    reply = scope.activity(None, "output.data")

    def is_supplied(leaf: Leaf, reference: Reference) -> bool:
        if reference.part != "output.data" or reference.activity not in (None, activity.id):
            return False
        # A test on the reply as a whole, such as `'error' not in output`, is no report of a field.
        if not reference.path:
            return leaf.is_plain_read
        value = reply
        for key in reference.path:
            value = member(value, key)
        return value is not MISSING

    chosen = {
        leaf.path: leaf
        for leaf in maps.outline
        if leaf.references and all(is_supplied(leaf, each) for each in leaf.references)
    }
    leaves = maps.leaves(scope, skip_missing=True, only=chosen)
    if () in chosen and not chosen[()].is_plain_read:
        # One expression builds the whole block, and its other keys may be constants.
        return [(path, value) for path, value in leaves if path[0] in reply]
    return leaves


def _run_logged(scope: StepScope, maps: Maps, output: int, pending: bool) -> Object:
    if sources.is_redoable(scope, scope.current.id):
        # All its leaves run again, since the job may have moved to a version with other maps.
        again = list(maps.outline)
        rerun = sources.whole_rerun(scope, again, output)
    else:
        again = [leaf for leaf in maps.outline if sources.is_dependent(scope, leaf)]
        rerun = sources.rerun_of(scope, again, pending)
    computed = _repeatably(scope, maps, again, output, pending)
    rest = {leaf.path for leaf in maps.outline} - {leaf.path for leaf in again}
    others = maps.leaves(scope, skip_missing=pending, only=rest)
    changed = _changed_keys(scope.job, [*computed, *others])
    write_log.log_maps(scope.job, output, others, rerun if again else None, again, computed)
    return _put(scope.job, changed)


def _repeatably(
    scope: StepScope, maps: Maps, leaves: Sequence[Leaf], seed: int, pending: bool
) -> Leaves:
    job, name = scope.job, scope.current.id
    assert scope.own is not None
    scope = RepeatableScope(job, job.graph, name, scope.visible, scope.own, seed, job.state.data)
    return maps.leaves(scope, skip_missing=pending, only={leaf.path for leaf in leaves})


def log_derived(
    scope: StepScope, data: Object, *, pending: bool = False
) -> tuple[Object, Derived | None]:
    """For data that a hook's output maps or a cycle's input have just given: log the keys that a
    redo may change. Gives the data as the log will give it again, and those keys."""
    job, maps = scope.job, deriving_maps(scope.current)
    if maps is None or not job.graph.undoable:
        return data, None
    keys: dict[str, tuple[int, str]] = {}
    whole, tops = None, set()
    for leaf in maps.outline:
        # A loop that only carries a value along must not add a row in each round.
        if passed := sources.passed_on(scope, leaf):
            keys, whole = keys | passed.keys, passed.whole
        elif sources.is_dependent(scope, leaf):
            tops.add(leaf.path[:1])
    if tops:
        again = [leaf for leaf in maps.outline if leaf.path[:1] in tops]
        number = job.state.next_serial()
        values = as_object(_repeatably(scope, maps, again, number, pending))
        write_log.log_derivation(job, number, sources.rerun_of(scope, again, pending))
        keys |= {
            key: (number, key)
            for key in sorted({key for top in tops for key in top} | values.keys())
        }
        whole = number if () in tops else whole
        data = data | values
    return data, Derived(keys, whole) if keys or whole else None


def deriving_maps(activity: Activity) -> Maps | None:
    return activity.input if activity.type == "cycle" else activity.output


def as_object(leaves: Leaves) -> Object:
    data: Object = {}
    for path, value in leaves:
        data = with_leaf(data, path, value)
    return data


def merge_job_data(job: Job, leaves: Leaves) -> Object:
    """Gives the values that were replaced, by top-level key; `MISSING` for a new key."""
    return _put(job, _changed_keys(job, leaves))


def _changed_keys(job: Job, leaves: Leaves) -> Object:
    """The new value of each top-level key. Raises if the job's data would pass its limits."""
    old = job.state.data
    new: Object = {}
    for (key, *path), value in leaves:
        new[key] = with_leaf(new.get(key, old.get(key)), path, value) if path else value
    # A running upper bound spares measuring all the data at every step.
    size = job.head.data_bytes + require_limits(job, new, "the job's data")
    if size > MAX_VALUE_BYTES:
        size = require_limits(job, {**old, **new}, "the job's data")
    job.head.data_bytes = size
    return new


def _put(job: Job, new: Object) -> Object:
    old, replaced = job.state.data, {}
    for key, value in new.items():
        replaced[key] = old.get(key, MISSING)
        job.state.data.put(key, value)
    return replaced


def with_leaf(tree: Json, path: Sequence[str], value: Json) -> Json:
    if not path:
        return value
    old = tree if isinstance(tree, dict) else {}
    return {**old, path[0]: with_leaf(old.get(path[0]), path[1:], value)}


def keep_for_revert(job: Job, output: int, replaced: Object) -> None:
    """The step fails the job after its job maps have run, and a retry will run them again."""
    if replaced and job.verdict is None:
        values = {key: value for key, value in replaced.items() if value is not MISSING}
        job.state.revert.put("failed step", Revert(output, list(replaced), values))


def revert(job: Job) -> None:
    if (row := job.state.revert.pop("failed step")) is None:
        return
    job.state.writes.pop(row.write)
    for key in row.keys:
        if key in row.values:
            job.state.data.put(key, row.values[key])
        else:
            job.state.data.pop(key)
