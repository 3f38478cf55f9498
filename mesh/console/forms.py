"""What the start and signal forms begin with.

A form holds only what the flow has declared: the schema's defaults and, for a signal, the values
that the job waits for. The schema's other fields are described beside it, for the user to fill in.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice

import orjson

from mesh.console.previews import as_text
from mesh.core.job import scope
from mesh.core.job.job import Job
from mesh.core.job.rows import Step
from mesh.core.mailbox import mailbox_key
from mesh.core.state import State
from mesh.core.turn import Turn
from mesh.flow.json_schema.validator import applying, properties
from mesh.flow.model import Flow, Schema, SignalRule
from mesh.flow.values.base import ExpressionError
from mesh.flow.values.compiler import payload_field
from mesh.jsondata import Json, Object

_MAX_FIELDS = 60
_MAX_NOTE_CHARACTERS = 200
_MAX_SIGNALS = 20
_STORED_CHARACTERS = 200
"""A wait keeps this much of each value that it matches."""
_TYPES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
}


@dataclass(frozen=True, slots=True)
class Field:
    path: str
    is_required: bool
    """Within the object that holds it."""
    note: str


@dataclass(frozen=True, slots=True)
class Form:
    text: str
    """JSON, as text, so that no browser rounds its numbers."""
    fields: list[Field]
    has_more_fields: bool


@dataclass(frozen=True, slots=True)
class Match:
    field: str
    value: str
    is_cut: bool


@dataclass(frozen=True, slots=True)
class SignalForm:
    activity: str
    topic: str
    form: Form
    unfilled: list[Match]
    """What the payload must match as well, and the form could not fill in."""


def form_for(schema: Schema | None, matched: Mapping[str, Json]) -> Form:
    """`matched` has values by their dotted paths."""
    data = schema.with_defaults({}) if schema else {}
    for path in matched:
        _holder(data, path)
    # The objects that hold matched values get their defaults, but the values must stay as they are.
    data = schema.with_defaults(data) if schema else data
    for path, value in matched.items():
        _holder(data, path)[path.rpartition(".")[2]] = deepcopy(value)
    fields = list(islice(_fields(schema.document), _MAX_FIELDS + 1)) if schema else []
    return Form(as_text(data), fields[:_MAX_FIELDS], len(fields) > _MAX_FIELDS)


def _holder(data: Object, path: str) -> Object:
    """The object that holds the last key of a path. It is made if need be."""
    for name in path.split(".")[:-1]:
        if not isinstance(data.get(name), dict):
            data[name] = {}
        data = data[name]
    return data


def signal_forms(state: State, flow: Flow) -> list[SignalForm]:
    """One for each signal that the job waits for."""
    waits = (
        (step, mailbox)
        for step in state.rows("steps").values()
        for mailbox in step.get("mailboxes", ())
    )
    return [_signal_form(state, flow, *wait) for wait in islice(waits, _MAX_SIGNALS)]


def _signal_form(state: State, flow: Flow, step: Step, mailbox: str) -> SignalForm:
    job = Job(Turn("", state, step["began"], {flow.version: flow}, flow.version))
    activity, wait = job.activity(step), step["mailboxes"][mailbox]
    stored: dict[str, str] = wait["match"]
    rules = [
        rule
        for rule in activity.signals
        if rule.topic == wait["topic"] and set(rule.fields) == stored.keys()
    ]
    values = {field: text for field, text in stored.items() if len(text) < _STORED_CHARACTERS}
    for rule in rules:
        values |= _whole_values(job, step, rule, mailbox)
    matched, unfilled = {}, []
    for field, actual in zip(rules[0].fields, rules[0].actual, strict=True):
        if field in values and payload_field(actual) is not None:
            matched[field] = _as_declared(values[field], activity.hook_schema, field)
        else:
            text = scope.as_text(values.get(field, stored[field]))
            unfilled.append(Match(field, text, field not in values))
    return SignalForm(activity.id, wait["topic"], form_for(activity.hook_schema, matched), unfilled)


def _whole_values(job: Job, step: Step, rule: SignalRule, mailbox: str) -> Object:
    """The values of a wait, worked out again. Empty if what they read has changed since."""
    with suppress(ExpressionError):
        values = [scope.read(each, scope.scope_of(job, step)) for each in rule.expected]
        if mailbox_key(rule, [scope.as_text(value) for value in values]) == mailbox:
            return dict(zip(rule.fields, values, strict=True))
    return {}


def _as_declared(value: Json, schema: Schema | None, path: str) -> Json:
    """Values match as text, so 7 and "7" both do. The schema may allow only one of them."""
    if schema is None:
        return value
    parts = _parts([schema.document], schema.document)
    for name in path.split("."):
        parts = _parts(properties(parts).get(name, []), schema.document)
    types = _types(parts)
    if "number" in types:
        types.append("integer")
    text = scope.as_text(value)
    spellings = [value, text]
    with suppress(orjson.JSONDecodeError):
        if scope.as_text(parsed := orjson.loads(text)) == text:
            spellings.append(parsed)
    return next((each for each in spellings if _TYPES.get(type(each)) in types), value)


def _fields(document: Json) -> Iterator[Field]:
    """Outermost first. A schema that holds itself is not entered again."""
    pending = deque([("", _parts([document], document), frozenset[int]())])
    while pending:
        path, parts, entered = pending.popleft()
        parts = [part for part in parts if id(part) not in entered]
        entered |= {id(part) for part in parts}
        required = [
            name
            for part in parts
            if isinstance(part.get("required"), list)
            for name in part["required"]
        ]
        described = properties(parts)
        for name in dict.fromkeys([*required, *described]):
            inner = _parts(described.get(name, []), document)
            full = f"{path}.{name}" if path else name
            is_marked = any(part.get("required") is True for part in inner)
            yield Field(full, name in required or is_marked, _note(inner))
            pending.append((full, inner, entered))
        if items := [part["items"] for part in parts if "items" in part]:
            pending.append((f"{path}[]", _parts(items, document), entered))


def _parts(schemas: list[Json], document: Json) -> list[Object]:
    return [part for part in applying(schemas, document) if isinstance(part, dict)]


def _types(parts: list[Object]) -> list[str]:
    declared: str | list[str] = next((part["type"] for part in parts if "type" in part), [])
    return list(declared) if isinstance(declared, list) else [declared]


def _note(parts: list[Object]) -> str:
    keywords = {name: value for part in reversed(parts) for name, value in part.items()}
    choices = [keywords["const"]] if "const" in keywords else keywords.get("enum", ())
    notes = [
        " or ".join(orjson.dumps(each).decode() for each in choices) or " or ".join(_types(parts)),
        "default" in keywords and f"default {orjson.dumps(keywords['default']).decode()}",
        keywords.get("description"),
    ]
    note = " · ".join(str(each) for each in notes if each)
    return note if len(note) <= _MAX_NOTE_CHARACTERS else note[:_MAX_NOTE_CHARACTERS] + "…"
