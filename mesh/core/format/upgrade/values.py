"""The parts that format 1's records and messages share."""

from collections.abc import Callable

from mesh.jsondata import Json, Object


def renamed(old: Object, **names: str) -> Object:
    """Each keyword is a new name, and its value the old one."""
    new_names = {old_name: name for name, old_name in names.items()}
    return {new_names.get(name, name): value for name, value in old.items()}


def converted(old: Object, **converters: Callable[[Json], Json]) -> Object:
    return old | {name: convert(old[name]) for name, convert in converters.items() if old.get(name)}


def only(old: Object, *names: str) -> Object:
    return {name: old[name] for name in names if name in old}


def without(old: Object, *names: str) -> Object:
    return {name: value for name, value in old.items() if name not in names}


def attempt_id(metadata: Object) -> Object:
    fields = only(metadata, "gid", "aid", "dad", "try")
    return renamed(fields, generation_id="gid", activity="aid", address="dad", retries="try")


def parent(old: Object) -> Object:
    fields = only(old, "jid", "life", "generation", "await")
    return renamed(fields, job_id="jid", run_id="life", awaited="await") | {
        "attempt": attempt_id(old)
    }


def child_id(pair: list[str]) -> Object:
    return {"job_id": pair[0], "run_id": pair[1]}


def concurrency_key(old: Object) -> Object:
    return renamed(old, semaphore="to", text="key")


def signal(old: Object) -> Object:
    new = renamed(old, sequence="number", other_mailboxes="twins")
    return new | {"trace": old.get("trace") or {}}


def replay(old: Object) -> Object:
    return converted(old, signal=signal)


def waiter(old: Object) -> Object:
    return renamed(only(old, "job", "began", "fresh", "carrier", "after"), sequence="carrier")
