"""Completing the activities of a fold from the job's current state.

The history may have been pruned, and it does not say which results a retry or a rewind has kept.
"""

from copy import copy

from mesh.core.job.view import error_of, moment
from mesh.core.state import State
from mesh.flow.model import Graph
from mesh.history.activities import OPEN, ActivityProgress, Items, items_of
from mesh.history.fold import Fold
from mesh.jsondata import Object

_UNSEEN = frozenset({"pending", "unreached"})
_STATES = {"task": "running", "child": "running", "each": "running", "delay": "retrying"}
"""By the kind of an open step. Any other kind is waiting."""


def current_activities(fold: Fold, state: State) -> dict[str, ActivityProgress]:
    """Copies, so that the fold can go on taking events."""
    activities = {name: copy(each) for name, each in fold.activities.items()}
    branches = [
        row
        for table in ("steps", "parked")
        for row in state.rows(table).values()
        if row.get("activity") in activities and "parent" not in row
    ]
    for row in (*branches, *state.rows("joins").values()):
        for name, number in row.get("sees", {}).items():
            if name in activities and activities[name].state in _UNSEEN:
                _add_output(activities[name], state.get("cells", str(number)), fold.graph)
    for branch in branches:
        _add_branch(activities[branch["activity"]], branch, state)
    if fold.is_pruned:
        _infer_pruned(activities, {branch["activity"] for branch in branches}, fold.graph)
    return activities


def _add_output(activity: ActivityProgress, output: Object, graph: Graph) -> None:
    activity.runs, activity.error = max(activity.runs, 1), error_of(output)
    activity.state = "failed" if activity.error else "succeeded"
    activity.began = moment(output.get("began") or output["at"])
    activity.ended = moment(output["at"])
    if graph.activities[activity.id].each is not None:
        activity.items = items_of(output["data"]) or activity.items


def _add_branch(activity: ActivityProgress, branch: Object, state: State) -> None:
    if "kept" in branch:
        activity.items = items_of(branch["kept"])
    if "kind" not in branch:
        return
    if activity.state not in OPEN:
        activity.runs, activity.retries = max(activity.runs, 1), branch.get("retries", 0)
        activity.began, activity.ended = moment(branch["began"]), None
        activity.state = _STATES.get(branch["kind"], "waiting")
        activity.child = branch.get("child", [None])[0]
        if branch["kind"] == "delay":
            activity.retry_at = moment(branch["wakes"])
    if branch["kind"] == "each":
        total = len(state.get("items", branch["activity"] + branch["address"]))
        done = branch["started"] - branch["running"]
        activity.items = Items(total, done - branch["failures"], branch["failures"])


def _infer_pruned(activities: dict[str, ActivityProgress], current: set[str], graph: Graph) -> None:
    """An activity without events has succeeded if the job cannot have passed it in any other way.
    It stays pending if it lies ahead of a `current` one. Otherwise its state is unknown."""
    defined = graph.activities
    unseen = {name for name, each in activities.items() if each.state in _UNSEEN}
    reached = current | (activities.keys() - unseen)
    passed = {graph.trigger}.union(*(defined[name].place.always_before for name in reached))
    for name in unseen - current:
        ways = defined[name].transitions
        if name in passed and not any(way.on_error or way.on_pending or way.codes for way in ways):
            activities[name].state, activities[name].runs = "succeeded", 1
        elif not current & defined[name].place.before:
            activities[name].state = "unknown"
