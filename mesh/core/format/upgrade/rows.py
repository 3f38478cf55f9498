"""The rows of format 1's jobs. A row's kind was told by the fields that it had."""

from mesh.core.format import address
from mesh.core.format.upgrade.values import child_id, converted, only, renamed, without
from mesh.jsondata import Object

_REQUEST = ("topic", "input", "timeout_ms", "detached")
_ORDERS_PER_MS = 1000


def branch(old: Object) -> Object:
    if "resume" in old:
        return {"kind": "continuation", "step": old["resume"]}
    new = only(old, "activity", "address", "fired", "guid", "kept")
    if "again" in old:
        given = {"address": old["address"], "at": 0, "data": old["again"]["data"]}
        new["next_round"] = old["again"]["cell"] | given
    return {"kind": "branch", "visible": old["sees"], **new}


def _role(old: Object) -> Object:
    where = only(old, "activity", "address")
    if "undo" in old:
        return {"kind": "undo", **where}
    if "redo" in old:
        return {"kind": "redo", "visible": old["sees"], **where}
    if "index" in old:
        each = old["activity"] + address.parent(old["address"])
        return {"kind": "item", "each": each, "index": old["index"], **where}
    return branch(without(old, "guid"))


def step(old: Object) -> Object:
    new = only(old, "kind", "began", "timer", "wakes") | {"role": _role(old)}
    if old["kind"] == "hook":
        waits = {key: without(wait, "fresh") for key, wait in old.get("mailboxes", {}).items()}
        return new | only(old, "times_out", "due") | {"kind": "wait", "mailboxes": waits}
    if old["kind"] == "each":
        return new | only(old, "guid", "started", "running", "failures", "error", "resumed")
    if old["kind"] == "delay":
        new["attempts"] = old["error"]["attempts"]
    new |= converted(only(old, "guid", "retries", "traced", "child"), child=child_id)
    return new | {"request": only(old, *_REQUEST)}


def abandoned(old: Object) -> Object:
    new = {"step": step(old), "generation_id": old["gid"], "visible": old["sees"]}
    return new | ({"item": [old["index"], old["item"]]} if "item" in old else {})


def undo_entry(old: Object) -> Object:
    new = only(old, "activity", "address", "at", "task", "error", "stands")
    if "request" in old:
        redo = only(old, "request", "sees", "cell", "each")
        new["redo"] = renamed(redo, visible="sees", output="cell")
        if "each" in old:
            new["redo"]["item"] = [old["index"], old["item"]]
    return new | {"order": old["at"] * _ORDERS_PER_MS}


def join(old: Object) -> Object:
    return renamed(old, visible="sees")


def awaited_child(old: Object) -> Object:
    return converted(renamed(old, generation_id="gid"), child=child_id)


def outputs_and_firings(cells: Object) -> Object:
    """These were one table."""
    return {
        "outputs": {key: cell for key, cell in cells.items() if "firings" not in cell},
        "firings": {key: cell["firings"] for key, cell in cells.items() if "firings" in cell},
    }
