"""Format 1's messages and effects."""

from mesh.core.format.upgrade import rows, values
from mesh.core.format.upgrade.values import converted, only, renamed, without
from mesh.core.keys import kind_of_key
from mesh.jsondata import Object

_RENAMED: dict[tuple[str, str], tuple[str, dict[str, str]]] = {
    ("job", "listed"): ("listed", {"waiter": "member"}),
    ("job", "offer"): ("offer", {"waiter": "member"}),
    ("job", "grant"): ("grant", {"generation_id": "member"}),
    ("job", "transition"): ("wake", {"id": "wake"}),
    ("job", "timehook"): ("timer", {}),
    ("mailbox", "timehook"): ("timer", {}),
    ("mailbox", "leave"): ("end_wait", {"id": "member"}),
    ("mailbox", "answer"): ("answer", {"waiter": "member"}),
    ("mailbox", "spent"): ("copy_taken", {"sequence": "number"}),
    ("semaphore", "acquire"): ("acquire", {"generation_id": "member"}),
    ("semaphore", "leave"): ("release", {"generation_id": "member"}),
    ("facet", "enrol"): (
        "enter_index",
        {"generation_id": "member", "job_id": "job", "created": "at"},
    ),
    ("facet", "leave"): ("leave_index", {"generation_id": "member"}),
    ("facet", "broadcast"): ("broadcast", {}),
    ("schedule", "timehook"): ("timer", {}),
    ("schedule", "activated"): ("schedule_activated", {}),
    ("schedule", "ended"): ("tick_ended", {"run_id": "life"}),
}
"""(kind of machine, old type) -> the new type, and new field names with their old ones."""

_HOW = ("code", "reason", "stack", "throw", "descend", "undo", "expire_ms")


def message(old: Object) -> Object:
    if old["type"] == "expire":
        return {"message": renamed(old, machines="entries") | {"type": "purge"}}
    return {"message": to_machine(old)}


def to_machine(old: Object) -> Object:
    old = without(old, "format")
    if known := _RENAMED.get((kind_of_key(old["to"]), old["type"])):
        return converted(renamed(old, **known[1]), signal=values.signal) | {"type": known[0]}
    new = converted(renamed(old, run_id="life"), parent=values.parent)
    match old["type"]:
        case "wait":
            waiter = {"id": old["member"], "waiter": values.waiter(old)}
            return {"type": "begin_wait", "to": old["to"], **waiter}
        case "start":
            new = renamed(new, job_id="id", concurrency_key="lane")
            return converted(new, concurrency_key=values.concurrency_key)
        case "response":
            metadata = old["metadata"] | only(old, "span")
            return without(old, "to", "span") | {"metadata": metadata}
        case "result":
            return without(old, "metadata") | {"attempt": values.attempt_id(old["metadata"])}
        case "interrupt":
            new = renamed(without(new, *_HOW), parent_generation_id="parent_gid")
            type = "stop_child" if "parent_gid" in old else "interrupt"
            return new | {"type": type, "how": only(old, *_HOW)}
        case "replace":
            new = renamed(without(new, "timer"), waited_ms="waited")
            return converted(new, start=to_machine, refused=to_machine) | {"type": "replace_child"}
        case "retry" | "rewind":
            new = renamed(without(new, "expects"), past="snapshot") | old["expects"]
            return converted(new, past=_past_state, signals=lambda all: [*map(values.replay, all)])
    return new


def _past_state(old: Object) -> Object:
    def in_order(table: str) -> list[Object]:
        return [old["tables"][table][key] for key in sorted(old["tables"][table], key=int)]

    return {
        **only(old, "version", "serial"),
        **rows.outputs_and_firings(old["tables"]["cells"]),
        "data": old["tables"]["data"],
        "parked": [*map(rows.branch, in_order("parked"))],
        "joins": {key: rows.join(row) for key, row in old["tables"]["joins"].items()},
        "undos": [*map(rows.undo_entry, in_order("undos"))],
    }


def outbox_entry(old: Object) -> Object:
    effect = converted(
        without(old, "carrier", "local", "resumed"),
        **dict.fromkeys(("message", "start", "refused", "then"), to_machine),
        signal=values.signal,
    )
    match old["kind"]:
        case "task":
            activity, comma, address = old["step"].partition(",")
            attempt = {"aid": activity, "dad": comma + address, "try": old["retries"]}
            effect = {"kind": "task", "attempt": values.attempt_id(attempt | only(old, "gid"))}
        case "timer":
            effect["timer"] = old["message"]["timer"]
        case "event":
            effect = without(effect, "body") | old["body"]
        case "trim":
            effect = renamed(effect, archive="offload")
    return {"sequence": old["carrier"], "effect": effect, **only(old, "local", "resumed")}
