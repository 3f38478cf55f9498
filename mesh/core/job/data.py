"""Job data: running a step's job maps, and merging what they give."""

from collections.abc import Sequence

from mesh.core.job import writelog
from mesh.core.job.job import Job
from mesh.core.job.rows import Step
from mesh.core.job.scope import RepeatableScope, StepScope, require_limits
from mesh.core.job.sources import Sources
from mesh.flow.model import Activity
from mesh.flow.values.base import MISSING, Leaf, Maps, Path, Reference
from mesh.flow.values.expressions.operators import member
from mesh.jsondata import Json, Object
from mesh.limits import MAX_VALUE_BYTES

Leaves = list[tuple[Path, Json]]


def run_job_maps(
    job: Job, step: Step, scope: StepScope, cell: int, *, pending: bool = False
) -> Object:
    """`cell` numbers the step's result. Gives the values that were replaced, by top-level key."""
    activity = job.activity(step)
    if activity.job is None:
        return {}
    if pending and activity.type != "hook":
        leaves = _supplied_by_progress(activity, activity.job, scope)
        if job.graph.undoable:
            writelog.log_maps(job, cell, {}, (), (), leaves)
        return merge_job_data(job, leaves)
    if not job.graph.undoable:
        return merge_job_data(job, activity.job.leaves(scope, skip_missing=pending))
    return _run_logged(job, step, activity.job, scope, cell, pending)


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


def _run_logged(
    job: Job, step: Step, maps: Maps, scope: StepScope, cell: int, pending: bool
) -> Object:
    activity, sees = job.activity(step), step["sees"]
    assert scope.own is not None
    sources = Sources(job, activity, sees, scope.own)
    dependent = [leaf for leaf in maps.outline if sources.is_dependent(leaf)]
    rest = {leaf.path for leaf in maps.outline} - {leaf.path for leaf in dependent}
    if sources.is_redoable(activity.id):
        # All its leaves run again, since the job may have moved to a version with other maps.
        row = {"activity": activity.id, "cell": cell, "redoable": True, "sees": sees}
        again, rest = list(maps.outline), set()
    else:
        row = sources.as_row(dependent) | {"pending": pending} if dependent else {}
        again = dependent
    computed = _repeatably(sources, maps, again, cell, pending)
    others = maps.leaves(scope, skip_missing=pending, only=rest)
    changed = _changed_keys(job, [*computed, *others])
    writelog.log_maps(job, cell, row, again, computed, others)
    return _put(job, changed)


def _repeatably(
    sources: Sources, maps: Maps, leaves: Sequence[Leaf], seed: int, pending: bool
) -> Leaves:
    job, name = sources.job, sources.activity.id
    data = job.state.rows("data")
    scope = RepeatableScope(job, job.graph, name, sources.sees, sources.own, seed, data)
    return maps.leaves(scope, skip_missing=pending, only={leaf.path for leaf in leaves})


def mark_derived(sources: Sources, cell: Object, *, pending: bool = False) -> Object:
    """Log the keys of this cell's data that a redo may change, and give the cell with its mark.

    The data has just come from a hook's output maps or a cycle's input.
    """
    job, maps = sources.job, deriving_maps(sources.activity)
    if maps is None or not job.graph.undoable:
        return cell
    derived: Object = {"keys": {}}
    tops = set()
    for leaf in maps.outline:
        # A loop that only carries a value along must not add a row in each round.
        if passed := sources.passed_on(leaf):
            derived = passed | {"keys": derived["keys"] | passed["keys"]}
        elif sources.is_dependent(leaf):
            tops.add(leaf.path[:1])
    if tops:
        again, number = [leaf for leaf in maps.outline if leaf.path[:1] in tops], job.state.count()
        values = as_object(_repeatably(sources, maps, again, number, pending))
        row = sources.as_row(again) | {"derives": True, "pending": pending}
        writelog.log_derivation(job, number, row, again)
        keys = sorted({key for top in tops for key in top} | values.keys())
        derived["keys"] |= {key: [number, key] for key in keys}
        derived |= {"whole": number} if () in tops else {}
        cell = cell | {"data": cell["data"] | values}
    return cell | {"derived": derived} if any(derived.values()) else cell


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
    old = job.state.rows("data")
    new: Object = {}
    for (key, *path), value in leaves:
        new[key] = with_leaf(new.get(key, old.get(key)), path, value) if path else value
    # A running upper bound spares measuring all the data at every step.
    size = job.head.get("data_bytes", 0) + require_limits(job, new, "the job's data")
    if size > MAX_VALUE_BYTES:
        size = require_limits(job, {**old, **new}, "the job's data")
    job.head["data_bytes"] = size
    return new


def _put(job: Job, new: Object) -> Object:
    old, replaced = job.state.rows("data"), {}
    for key, value in new.items():
        replaced[key] = old.get(key, MISSING)
        job.state.put("data", key, value)
    return replaced


def with_leaf(tree: Json, path: Sequence[str], value: Json) -> Json:
    if not path:
        return value
    old = tree if isinstance(tree, dict) else {}
    return {**old, path[0]: with_leaf(old.get(path[0]), path[1:], value)}


def keep_for_revert(job: Job, cell: int, replaced: Object) -> None:
    """The step fails the job after its job maps have run, and a retry will run them again."""
    if replaced and job.verdict is None:
        values = {key: value for key, value in replaced.items() if value is not MISSING}
        job.state.put("revert", "last", {"write": cell, "keys": list(replaced), "values": values})


def revert(job: Job) -> None:
    if (row := job.state.pop("revert", "last")) is None:
        return
    job.state.pop("writes", str(row["write"]))
    for key in row["keys"]:
        if key in row["values"]:
            job.state.put("data", key, row["values"][key])
        else:
            job.state.pop("data", key)
