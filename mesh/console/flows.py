"""Flows as the pages draw them, and the payloads that their forms begin with."""

from collections.abc import Mapping

from mesh.console.previews import as_text
from mesh.flow.model import Activity, Flow, Graph, Schema
from mesh.flow.values.base import Constant, Value
from mesh.jsondata import Json, Object

_BLANKS: Object = {"string": "", "integer": 0, "number": 0, "boolean": False}
_MAX_DEPTH = 8


def describe(flow: Flow) -> Object:
    graphs = [_graph(graph) for graph in flow.graphs.values()]
    return {"app": flow.app, "version": flow.version, "graphs": graphs, "sources": flow.sources}


def _graph(graph: Graph) -> Object:
    return {
        "topic": graph.topic,
        "title": graph.title,
        "publishes": graph.publishes,
        "after": graph.after and graph.after.topic,
        "cron": graph.schedule and f"{graph.schedule.cron} ({graph.schedule.timezone})",
        "file": graph.position.file,
        "line": graph.position.line,
        "example": as_text(_example(graph.input_schema)),
        "activities": [_activity(activity) for activity in graph.activities.values()],
    }


def _activity(activity: Activity) -> Object:
    return {
        "id": activity.id,
        "type": activity.type,
        "title": activity.title,
        "detail": _detail(activity),
        "each": activity.each is not None,
        "undo": activity.undo is not None,
        "ancestor": activity.ancestor,
        "file": activity.position.file,
        "line": activity.position.line,
        "transitions": [{"to": each.to, "label": each.label} for each in activity.transitions],
    }


def _detail(activity: Activity) -> str:
    def constant(value: Value | None) -> str:
        return str(value.value) if isinstance(value, Constant) else "…"

    if activity.signals:
        return " or ".join(dict.fromkeys(rule.topic for rule in activity.signals))
    if activity.topic is not None:
        return constant(activity.topic).replace("…", "computed topic")
    if activity.sleep is not None:
        return f"sleep {constant(activity.sleep)}"
    if activity.until is not None:
        return f"until {constant(activity.until)}"
    return "loop" if activity.place.is_loop else activity.type


def signal_example(activity: Activity, match: Mapping[str, str]) -> str:
    """A payload that would wake this wait."""
    payload = _example(activity.hook_schema)
    for path, text in match.items():
        if path.startswith(("{", "[", '"')):
            # It is computed from the payload, so no one field holds it.
            continue
        *parents, name = path.split(".")
        holder = payload
        for parent in parents:
            if not isinstance(holder.get(parent), dict):
                holder[parent] = {}
            holder = holder[parent]
        is_number = type(holder.get(name)) is int and text.removeprefix("-").isdecimal()
        holder[name] = int(text) if is_number and abs(int(text)) < 2**63 else text
    return as_text(payload)


def _example(schema: Schema | None) -> Object:
    example = _blank(schema.document, 0) if schema else None
    return example if isinstance(example, dict) else {}


def _blank(schema: Json, depth: int) -> Json:
    """Built anew, never taken from the schema: callers change it."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return None
    for given in (*schema.get("examples", ()), schema.get("default"), *schema.get("enum", ())):
        if isinstance(given, str | int | float):
            return given
    if "properties" in schema or schema.get("type") == "object":
        return {
            name: _blank(each, depth + 1) for name, each in schema.get("properties", {}).items()
        }
    if schema.get("type") == "array":
        return [_blank(schema["items"], depth + 1)] if "items" in schema else []
    return _BLANKS.get(str(schema.get("type")))
