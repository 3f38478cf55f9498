"""Every key of the flow language. The checker and the editor schema both read these tables."""

from mesh.flow.config import SETTINGS
from mesh.flow.grammar import kinds
from mesh.flow.grammar.shapes import (
    Computed,
    Key,
    ListOf,
    MapOf,
    Optional,
    OrBoolean,
    Record,
    Scalar,
    Variants,
    choice,
)
from mesh.limits import MAX_CONCURRENCY, MAX_EACH_ITEMS, MAX_OPEN_BRANCHES
from mesh.names import PRIORITIES

_FLAG = Computed(kinds.BOOLEAN)
_TEXT = Computed(kinds.TEXT)
_TOPIC = Computed(kinds.TOPIC)
_DURATION = Computed(kinds.DURATION)
_TIMEOUT = Computed(kinds.TIMEOUT)
_PRIORITY = choice(*PRIORITIES)
_SCHEMA = Key(kinds.SCHEMA, "A JSON Schema that the data must fit.")
_MAPS = Key(
    Computed(kinds.OBJECT), "A tree whose leaves are literals, references, expressions or pipes."
)


_QUEUE_TIMEOUT = Key(_TIMEOUT, "Fail an attempt with code 408 if no handler starts in this time.")
_QUEUE = Key(kinds.BOOLEAN, "Use the key as a queue: take signals that other jobs left, too.")
_BY_CODE = {
    "[1-9][0-9]{2}": Key(Record("a code's block", {"schema": _SCHEMA}), "The reply with this code.")
}


def _block(name: str, description: str, *, schema: bool = True) -> Key:
    keys = {"maps": _MAPS} | ({"schema": _SCHEMA} if schema else {})
    patterns = _BY_CODE if name == "output" else {}
    record = Record(f"'{name}'", keys, patterns=patterns, strays="Its fields go under 'maps'.")
    return Key(record, description)


RETRY = Record(
    "'retry'",
    {
        "attempts": Key(
            kinds.whole_number(1, kinds.MAX_ATTEMPTS),
            "Calls in all. Default 3, or 5 for an undo.",
            aliases=("maximumAttempts",),
        ),
        "delay": Key(kinds.DURATION, "The wait before the first retry. Default 1s."),
        "factor": Key(
            kinds.number(1, 1000),
            "Each wait is this many times the last. Default 2.",
            aliases=("backoffCoefficient",),
        ),
        "max_delay": Key(
            kinds.DURATION, "The longest wait. Default 2m.", aliases=("maximumInterval",)
        ),
        "jitter": Key(kinds.number(0, 1), "The share of each wait that is random. Default 0.2."),
        "codes": Key(ListOf(kinds.CODES, or_one=True), "What to retry. Default 5xx, 408 and 429."),
    },
    patterns={kinds.CODES_PATTERN: Key(kinds.RETRY_COUNT, "Retries for this code, as in [2, x].")},
)

UNDO = Record(
    "'undo'",
    {
        "topic": Key(_TOPIC, "The topic of the worker that undoes the step.", required=True),
        "input": _block("input", "Its data. `output` is the step's reply.", schema=False),
        "retry": Key(RETRY, "How a failed undo is retried. Default 5 attempts."),
        "timeout": Key(_TIMEOUT, "The limit for each attempt, from its handler's start."),
        "queue_timeout": _QUEUE_TIMEOUT,
    },
)

_MEASURE = Record(
    "a measure",
    {
        "measure": Key(choice("count", "index", "sum", "avg", "mdn"), "What to keep.", True),
        "target": Key(_TEXT, "A reference to a field of the start data.", required=True),
    },
)

STATS = Record(
    "'stats'",
    {
        "id": Key(_TEXT, "The job id, from the start data. A used id is refused."),
        "key": Key(_TEXT, "The group in which the job is counted and indexed."),
        "granularity": Key(kinds.GRANULARITY, "The time bucket: 5m by default, or infinity."),
        "measures": Key(ListOf(_MEASURE), "What to count or index. Needs `key`."),
        "parent": Key(_TEXT, "Accepted; a child knows its parent."),
        "adjacent": Key(_TEXT, "Accepted; has no effect."),
    },
)

WAIT = Record(
    "'signal'",
    {
        "topic": Key(kinds.TOPIC, "The signal topic to wait on.", required=True),
        "match": Key(
            MapOf(kinds.ANYTHING, kinds.FIELD), "Payload fields, and the values they must have."
        ),
        "fresh": Key(kinds.BOOLEAN, "Ignore signals that were sent before the wait began."),
        "queue": _QUEUE,
    },
)

CONFIG = Record(
    "'config'",
    {
        name: Key(Scalar(setting.wanted, setting.schema, setting.accepts), setting.description)
        for name, setting in SETTINGS.items()
    },
)

_EVERY = {
    "type": Key(kinds.TEXT, "What the activity does.", required=True),
    "input": _block("input", "The data that a worker, await or cycle sends."),
    "output": _block("output", "The activity's result."),
    "job": _block("job", "What the activity writes to the job's data."),
    "cycle": Key(kinds.BOOLEAN, "Marks the ancestor of a cycle, for readers. Optional."),
    "emit": Key(_FLAG, "Publish the job's data after this step."),
    "persist": Key(_FLAG, "Publish, and give a waiting parent its result, while the job goes on."),
    "statusThreshold": Key(
        Computed(kinds.whole_number(0, MAX_OPEN_BRANCHES)),
        "Skip the activity if at most this many branches are open.",
    ),
    "telemetry": Key(kinds.OBJECT, "Values to add to the activity's trace span."),
}
_JOIN = {"join": Key(choice("all", "any"), "With `any`, run on the first arrival.")}
_TASK = {
    "timeout": Key(_TIMEOUT, "Fail an attempt with code 408 after this long."),
    "retry": Key(RETRY, "Which errors to retry, and how. Without it there is no retry."),
    "each": Key(kinds.ITEMS, "Run once for each item of this list."),
    "concurrency": Key(
        kinds.whole_number(1, MAX_EACH_ITEMS), "How many items run at once. Default 100."
    ),
    "tolerate": Key(kinds.TOLERANCE, "How many items may fail. Default 0."),
    "undo": Key(UNDO, "A task that reverses this step if the job fails or is interrupted."),
}
_ENDING = {
    "code": Key(Computed(kinds.CODE), "The code of the job's error."),
    "reason": Key(_TEXT, "The message of the job's error."),
    "stack": Key(_TEXT, "The stack of the job's error."),
}
_HOOK = {
    "sleep": Key(_DURATION, "Wait this long."),
    "until": Key(Computed(kinds.INSTANT), "Wait until this instant."),
    "signal": Key(WAIT, "Wait for a signal."),
    "hook": Key(kinds.SCHEMA, "A JSON Schema that the signal's payload must fit."),
    "timeout": Key(_TIMEOUT, "Fail the wait with code 408 after this long."),
}
_OWN_KEYS: dict[str, dict[str, Key]] = {
    "trigger": {"stats": Key(STATS, "The job's id, and how jobs are counted and indexed.")},
    "worker": {
        "topic": Key(_TOPIC, "The topic on which the worker listens.", True, ("subtype",)),
        "priority": Key(_PRIORITY, "The task's priority. Default: the graph's."),
        **_TASK,
        "timeout": Key(_TIMEOUT, "Fail an attempt with code 408 once its handler has run so long."),
        "queue_timeout": _QUEUE_TIMEOUT,
    },
    "await": {
        "topic": Key(_TOPIC, "The topic of the graph to start.", True, ("subtype",)),
        "await": Key(_FLAG, "With false, go on as soon as the child exists."),
        "config": Key(CONFIG, "Settings for the child, over those that it inherits."),
        **_TASK,
        "undo": Key(
            OrBoolean(UNDO),
            "If this job fails after the child has completed: true runs the child's undos, false "
            "leaves it final, and a task reverses it.",
        ),
    },
    "hook": _HOOK,
    "activity": _HOOK,
    "cycle": {"ancestor": Key(kinds.ACTIVITY_ID, "The earlier activity to go back to.", True)},
    "signal": {
        "topic": Key(_TOPIC, "The signal topic to send on.", required=True),
        "subtype": Key(choice("one", "all"), "Send one signal, or one to each indexed job."),
        "signal": _block("signal", "The payload."),
        "status": Key(Computed(choice("success", "pending", "error")), "Default success."),
        "code": Key(Computed(kinds.CODE), "Default 200."),
        "key_name": Key(_TEXT, "For `all`: the indexed field."),
        "key_value": Key(_TEXT, "For `all`: the value that the field must have."),
        "resolver": _block("resolver", "For `all`: `data` for the target's `stats.key`."),
        "scrub": Key(_FLAG, "For `all`: delete the index entries afterwards."),
    },
    "interrupt": {
        "target": Key(_TEXT, "The id of the job to stop. Default: this job."),
        "topic": Key(_TOPIC, "Accepted; a job's id is enough to find it."),
        "throw": Key(_FLAG, "With false, record no error."),
        "descend": Key(_FLAG, "Stop the job's children too."),
        "undo": Key(_FLAG, "With false, run no undo tasks."),
        "expire": Key(_DURATION, "How long the stopped job is kept."),
        **_ENDING,
    },
    "fail": _ENDING,
}
_EXPECTED_ELSEWHERE = {
    "escalation": "Escalations are not supported. Tell people with a worker, then wait in a hook.",
    "maps": "Put 'maps' under 'input', 'output' or 'job'.",
    "schema": "Put 'schema' under 'input' or 'output'.",
    "errors": "Errors have no schema. Remove it, or rename it to x-errors.",
} | dict.fromkeys(
    ("to", "next", "when", "on", "conditions", "transitions"),
    "Order and conditions go in the graph's 'transitions'.",
)


def _activity(kind: str) -> Record:
    keys = _EVERY | ({} if kind == "trigger" else _JOIN) | _OWN_KEYS[kind]
    hints = dict(_EXPECTED_ELSEWHERE)
    for key in {key for own in _OWN_KEYS.values() for key in own} - keys.keys():
        owners = [name for name, own in _OWN_KEYS.items() if key in own and name != "activity"]
        hints[key] = f"'{key}' belongs on activities of type {' or '.join(owners)}."
    return Record(f"{'an' if kind[0] in 'ai' else 'a'} {kind}", keys, hints)


ACTIVITY = Variants("activity", {kind: _activity(kind) for kind in _OWN_KEYS})


def _conditions(expected: str, actual: str, **more: Key) -> Record:
    row = Record(
        "a match row",
        {
            "expected": Key(kinds.ANYTHING, expected, required=True, nullable=True),
            "actual": Key(kinds.ANYTHING, actual, required=True),
        },
    )
    rows = ListOf(row, example="[{expected: ..., actual: ...}]")
    gate = Key(choice("and", "or"), "With `or`, one row is enough. Default `and`.")
    return Record("'conditions'", {"match": Key(rows, "Values to compare."), "gate": gate, **more})


TRANSITION = Record(
    "a transition",
    {
        "to": Key(kinds.ACTIVITY_ID, "The activity to run next.", required=True),
        "when": Key(kinds.CONDITION, "Fire only if this expression is true."),
        "on": Key(
            ListOf(kinds.OUTCOME, or_one=True, at_least_one=True),
            "The results to fire on. Default success.",
        ),
        "else": Key(kinds.BOOLEAN, "Fire only if no other transition of the source did."),
        "conditions": Key(
            _conditions(
                "A literal; it is never evaluated.",
                "The value that must equal it.",
                code=Key(
                    ListOf(kinds.CODES, or_one=True, at_least_one=True), "The codes to fire on."
                ),
            ),
            "Codes and comparisons, as HotMesh writes them.",
        ),
    },
    {"if": "Write 'when'.", "condition": "Write 'when' or 'conditions'.", "code": "Write 'on'."},
)

HOOK_RULE = Record(
    "a hooks rule",
    {
        "to": Key(kinds.ACTIVITY_ID, "The hook that waits for the signal.", required=True),
        "conditions": Key(
            _conditions("Worked out when the wait begins.", "Read from the signal's payload."),
            "Which signals are meant for this job.",
        ),
        "queue": _QUEUE,
    },
)

SCHEDULE = Record(
    "'schedule'",
    {
        "cron": Key(kinds.CRON, "Minute, hour, day, month and weekday.", required=True),
        "timezone": Key(kinds.TIME_ZONE, "An IANA time zone. Default UTC."),
        "data": Key(kinds.OBJECT, "The start data of each job."),
        "overlap": Key(choice("skip", "allow"), "What a tick does while the last job runs."),
    },
)

AFTER = Record(
    "'after'",
    {
        "topic": Key(kinds.TOPIC, "The topic that another graph publishes.", required=True),
        "status": Key(
            ListOf(choice("completed", "failed", "interrupted"), or_one=True, at_least_one=True),
            "The endings to follow. Default completed.",
        ),
    },
)

CONCURRENCY = Record(
    "'concurrency'",
    {
        "key": Key(_TEXT, "Read from the start data. Without it, all jobs share one limit."),
        "limit": Key(kinds.whole_number(1, MAX_CONCURRENCY), "Jobs at once for each key.", True),
    },
)

GRAPH = Record(
    "a graph",
    {
        "subscribes": Key(kinds.TOPIC, "The topic that starts a job.", required=True),
        "publishes": Key(kinds.TOPIC, "The topic that receives each job's result."),
        "input": Key(Record("a graph's 'input'", {"schema": _SCHEMA}), "The start data."),
        "output": Key(Record("a graph's 'output'", {"schema": _SCHEMA}), "The job's data."),
        "expire": Key(_DURATION, "How long a finished job is kept. Default 7d; 0 keeps it."),
        "timeout": Key(_TIMEOUT, "Fail the job with code 408 after this long."),
        "priority": Key(_PRIORITY, "The priority of the job's tasks. Default normal."),
        "schedule": Key(SCHEDULE, "Start a job on each tick."),
        "after": Key(AFTER, "Start a job when a job of another graph ends."),
        "concurrency": Key(CONCURRENCY, "Limit the jobs that run at once."),
        "config": Key(CONFIG, "History, durability and search settings."),
        "activities": Key(
            MapOf(ACTIVITY, kinds.ACTIVITY_ID), "The steps by id, with one trigger.", required=True
        ),
        "transitions": Key(
            MapOf(Optional(ListOf(TRANSITION, example="[{to: ...}]"))),
            "For each activity, what follows it.",
        ),
        "hooks": Key(
            MapOf(ListOf(HOOK_RULE, example="[{to: ...}]"), kinds.TOPIC),
            "For each signal topic, the hooks that wait on it.",
        ),
    },
)

APP = Record(
    "the app",
    {
        "id": Key(kinds.APP_ID, "The app's name, as in `id: shop`.", required=True),
        "version": Key(kinds.VERSION, "Any text, as in `version: '1'`.", required=True),
        "graphs": Key(
            ListOf(GRAPH, at_least_one=True, example="each graph after a dash"),
            "The app's workflows.",
            required=True,
        ),
    },
)

DOCUMENT = Record(
    "a flow file",
    {
        "app": Key(APP, "One version of an app.", required=True),
        "$schema": Key(kinds.TEXT, "Where editors find this schema."),
    },
    strays="Everything goes under 'app'. A key that only holds anchors must start with x-.",
)
