"""Joins. Each counts the branches that can still reach it; see `mesh.flow.compile.topology`."""

from collections.abc import Iterable

from mesh.core.job.job import Job
from mesh.core.job.rows import Join, Step
from mesh.core.job.steps import cancel_steps
from mesh.flow.model import Activity


def _round_of(job: Job, join: str, address: str) -> str:
    loop = job.graph.activities[join].place.loop
    if loop is None:
        return ""
    numbers = job.graph.activities[loop].place.depth + 2
    return ",".join(address.split(",", numbers)[:numbers])


def _count(job: Job, joins: Iterable[str], address: str, change: int) -> list[str]:
    """Add to the count of each join, creating it if need be. Gives the keys of their rows."""
    keys = []
    pending = [(name, change) for name in joins]
    while pending:
        name, amount = pending.pop()
        round = _round_of(job, name, address)
        row: Join | None = job.state.get("joins", name + round)
        if row is None:
            row = {"activity": name, "round": round, "open": 0, "sees": {}}
            pending += [(later, 1) for later in job.graph.activities[name].place.next_joins]
        job.state.put("joins", name + round, {**row, "open": row["open"] + amount})
        keys.append(name + round)
    return keys


def _merged(one: dict[str, int], other: dict[str, int]) -> dict[str, int]:
    return one | {name: cell for name, cell in other.items() if cell > one.get(name, 0)}


def add_branch(job: Job, branch: Step) -> None:
    if joins := job.activity(branch).place.next_joins:
        _count(job, joins, branch["address"], 1)
    job.ready.append(branch)


def arrive(job: Job, branch: Step) -> str:
    """Bring a branch to the join that it names. `resolve` must follow, with the key given."""
    key = _count(job, [branch["activity"]], branch["address"], 0)[0]
    row: Join = job.state.get("joins", key)
    address = max(branch["address"], row.get("address", ",0"), key=_depth_first)
    sees = _merged(row["sees"], branch["sees"])
    job.state.put("joins", key, {**row, "address": address, "sees": sees})
    return key


def _depth_first(address: str) -> tuple[int, list[int]]:
    return address.count(","), [int(number) for number in address[1:].split(",")]


def release(job: Job, activity: Activity, address: str, sees: dict[str, int]) -> list[str]:
    """End a branch, and leave what it saw with its joins. `resolve` must follow."""
    keys = _count(job, activity.place.next_joins, address, -1)
    for key in keys:
        row: Join = job.state.get("joins", key)
        job.state.put("joins", key, {**row, "sees": _merged(row["sees"], sees)})
    return keys


def drop_branch(job: Job, branch: Step) -> None:
    resolve(job, release(job, job.activity(branch), branch["address"], branch["sees"]))


def resolve(job: Job, keys: list[str]) -> None:
    """Run those of these joins that are ready, and pass on through those that nothing reached."""
    while keys:
        key = keys.pop(0)
        row: Join | None = job.state.get("joins", key)
        if row is None:
            continue
        join = job.graph.activities[row["activity"]]
        runs = "address" in row and not row.get("done") and (join.join_any or not row["open"])
        if runs:
            padding = ",0" * (join.place.depth + 1 - row["address"].count(","))
            address = row["address"] + padding
            add_branch(job, {"activity": join.id, "address": address, "sees": row["sees"]})
        elif row["open"]:
            continue
        if not row.get("done"):
            keys += release(job, join, row["round"], row["sees"])
        if row["open"]:
            job.state.put("joins", key, {**row, "done": True, "sees": {}})
            keys += _cancel_losers(job)
        else:
            job.state.pop("joins", key)


def _cancel_losers(job: Job) -> list[str]:
    steps = job.state.rows("steps").values()
    losers = [step for step in steps if "parent" not in step and has_lost(job, step)]
    return [
        key
        for branch in cancel_steps(job, losers)
        for key in release(job, job.activity(branch), branch["address"], {})
    ]


def has_lost(job: Job, branch: Step) -> bool:
    """Whether the branch leads only to `join: any` activities that have already run."""
    places, visited = [job.activity(branch).place], set()
    while places:
        place = places.pop()
        if not place.may_lose:
            return False
        for name in place.next_joins:
            row = job.state.get("joins", name + _round_of(job, name, branch["address"]))
            if not row.get("done") and name not in visited:
                visited.add(name)
                places.append(job.graph.activities[name].place)
    return True
