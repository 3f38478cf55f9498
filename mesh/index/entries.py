"""What the index keeps of a job: its summary, its search terms and its counters."""

from collections.abc import Iterator
from hashlib import blake2b

import orjson

from mesh.core.job.rows import UNDO_SUFFIX
from mesh.core.job.scope import as_text
from mesh.core.state import State
from mesh.index.filters import Term, place_terms
from mesh.jsondata import Json, Object

MINUTE_MS = 60_000
_SHOWN_CHARACTERS = 1000
_COPIED = (
    "id",
    "status",
    "topic",
    "version",
    "created",
    "updated",
    "ended",
    "key",
    "ts",
    "measures",
)

Tally = tuple[str, int, tuple[str, ...]]
"""A counter of the overview: its kind, its minute or 0, and its labels."""


def setting(head: Object, name: str) -> Json:
    return head.get("config", {}).get(name)


def needs_tables(head: Object) -> bool:
    return bool(setting(head, "attributes")) or setting(head, "search") == "waiting"


def attributes_of(state: State) -> Object:
    """The job's `attributes` that have a value."""
    attributes = {}
    for name, path in (setting(state.head, "attributes") or {}).items():
        value: Json = dict(state.rows("data"))
        for part in path.split("."):
            if isinstance(value, list) and part.isdecimal() and len(part) < 10:
                value = value[int(part)] if int(part) < len(value) else None
            else:
                value = value.get(part) if isinstance(value, dict) else None
        if value is not None:
            attributes[name] = value
    return attributes


def _active(state: State) -> set[str]:
    search = setting(state.head, "search")
    if search == "none":
        return set()
    if search == "waiting":
        return {
            step["activity"]
            for step in state.rows("steps").values()
            if step["kind"] in ("hook", "child") and not step.get("detached")
        }
    return {name.removesuffix(UNDO_SUFFIX) for name in state.head["active"]}


def describe(state: State) -> tuple[Object, list[Term]]:
    head = state.head
    summary = {name: head[name] for name in _COPIED if name in head}
    summary["active"], summary["attributes"] = sorted(_active(state)), {}
    terms: list[Term] = [("activity", name) for name in summary["active"]]
    for status in (None, head["status"]):
        for flow, version in ((None, None), (head["topic"], head["version"])):
            terms += place_terms(status, flow, version)
    for name, value in attributes_of(state).items():
        text = as_text(value)
        terms.append(("attribute", name, text))
        is_short = len(text) <= _SHOWN_CHARACTERS
        summary["attributes"][name] = value if is_short else text[:_SHOWN_CHARACTERS] + "…"
    if "parent" in head:
        summary["parent"] = head["parent"]["jid"]
        terms.append(("parent", summary["parent"]))
    if "key" in head:
        terms += [("key",), ("key", head["key"])]
    if error := head.get("error"):
        summary["error"] = {name: error.get(name) for name in ("code", "message", "activity")}
    return summary, terms


def tallies_of(summary: Object) -> Iterator[Tally]:
    place = (summary["version"], summary["topic"])
    yield "status", 0, (*place, summary["status"])
    for activity in summary["active"]:
        yield "activity", 0, (*place, activity)
    for name, event in (("created", "started"), ("ended", summary["status"])):
        if name in summary:
            yield "rate", summary[name] - summary[name] % MINUTE_MS, (event,)


def number_of(source: str, named: Term | Tally) -> int:
    """Terms are stored as hashes, so no text of a user's enters a query, whatever its length."""
    hashed = blake2b(orjson.dumps([source, named]), digest_size=8)
    return int.from_bytes(hashed.digest(), signed=True)
