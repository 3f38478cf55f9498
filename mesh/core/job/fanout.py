"""`each`: one attempt per item, a bounded number at a time, and one result for them all."""

from mesh.core.job.attempts import begin_attempts
from mesh.core.job.job import WORK_PER_STEP, Job
from mesh.core.job.rows import Outcome, Step, key_of, success
from mesh.core.job.scope import as_text, pick, refusal, scope_of
from mesh.core.job.steps import close_step, put_step, take_items
from mesh.core.job.transitions import settle
from mesh.core.job.undo import point_undos_at
from mesh.core.keys import digest
from mesh.flow.model import Each
from mesh.flow.values.base import MISSING
from mesh.jsondata import kind_of
from mesh.limits import MAX_EACH_ITEMS


def begin_each(job: Job, branch: Step, each: Each) -> None:
    key = key_of(branch)
    step: Step = {**branch, "kind": "each", "started": 0, "running": 0, "failures": 0}
    step["began"] = job.turn.now
    step.setdefault("guid", job.head["gid"])
    if kept := step.pop("kept", None):
        items, step["resumed"] = kept["items"], True
        for index, data in enumerate(kept["results"]):
            if data is not None:
                job.state.put("results", f"{key}#{index}", {"data": data})
    else:
        items = each.items.evaluate(scope_of(job, branch))
        if not isinstance(items, list):
            found = "a missing value" if items is MISSING else kind_of(items)
            raise refusal(each.items, f"`each` needs a list, not {found}")
        if len(items) > MAX_EACH_ITEMS:
            raise refusal(
                each.items, f"`each` has {len(items):,} items; the limit is {MAX_EACH_ITEMS:,}"
            )
    job.state.put("items", key, items)
    job.note("started", step, items=len(items))
    put_step(job, step)
    continue_each(job, key)


def continue_each(job: Job, key: str) -> None:
    """Start the items that there is room for, or settle the activity once none is running."""
    state = job.state
    step: Step = state.get("steps", key)
    activity = job.activity(step)
    assert activity.each is not None
    count = len(state.get("items", key))
    while step["started"] < count and step["running"] < activity.each.concurrency:
        if "error" in step:
            break
        if job.must_pause:
            job.ready.append({"resume": key})
            return
        index = step["started"]
        step = {**step, "started": index + 1}
        if state.get("results", f"{key}#{index}") is None:
            job.work += WORK_PER_STEP
            item = _item(step, key, index)
            if activity.is_undoable:
                item["item_digest"] = "#" + digest(as_text(state.get("items", key)[index]))[:12]
            step["running"] += 1
            state.put("steps", key, step)
            if refused := begin_attempts(job, item, activity):
                record_item(job, item, refused)
                step = state.get("steps", key)
        else:
            state.put("steps", key, step)
    if not step["running"]:
        _finish(job, key, step)


def _item(step: Step, key: str, index: int) -> Step:
    address = f"{step['address']},{index}"
    item: Step = {"activity": step["activity"], "address": address, "parent": key, "index": index}
    item["guid"] = digest(step["guid"], key_of(item))
    return item


def record_item(job: Job, item: Step, outcome: Outcome) -> None:
    key, index = item["parent"], item["index"]
    job.note_outcome(item, outcome, index=index)
    close_step(job, item)
    step: Step = job.state.get("steps", key).copy()
    step["running"] -= 1
    if outcome.error is None:
        job.state.put("results", f"{key}#{index}", {"data": outcome.data})
    else:
        error = {"index": index, **pick(outcome.error, "code", "message", "data")}
        job.state.put("results", f"{key}#{index}", {"error": error})
        step["failures"] += 1
        each = job.activity(step).each
        assert each is not None
        if each.tolerate is not None and step["failures"] > each.tolerate:
            step.setdefault("error", outcome.error)
    job.state.put("steps", key, step)


def _finish(job: Job, key: str, step: Step) -> None:
    taken = take_items(job, key)
    outcome = success({"results": taken["results"], "errors": taken["errors"]})
    if error := step.get("error"):
        outcome = Outcome("error", error["code"], outcome.data, error)
    cell = settle(job, {**step, "kept": taken}, outcome)
    if job.verdict is not None:
        return
    for error in taken["errors"]:
        job.state.pop("children", f"{key},{error['index']}")
    if job.activity(step).is_undoable:
        point_undos_at(job, key, cell, 0 if "resumed" in step else step["began"])
