"""The mailbox machine: the signals and the waiting hooks of one topic and key.

It offers one signal at a time to all who wait. Each says yes or no, because its wait may just have
closed. A signal that nobody took stays at the front, unless it did not fit a hook's schema or is
one of the `leftovers` of an earlier job: then it becomes a dead letter.

A signal that hooks match in several ways has a copy in the mailbox of each: its *twins*. Once one
copy is taken the others are *spent*, and wake only those who were waiting when they came.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from mesh.core import leftovers
from mesh.core.job.scope import DataScope, as_text, pick, read
from mesh.core.keys import machine_key
from mesh.core.turn import Message, Turn
from mesh.errors import InvalidData, UnknownTopic
from mesh.flow.durations import duration_ms
from mesh.flow.model import Activity, Flow, SignalRule
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Object
from mesh.names import did_you_mean

SIGNAL_LIFE_MS = 7 * 86_400_000
_LEFT_OVER = (
    "the signal was left over from an earlier job with the same key, so a later job passed it "
    "over; `queue: true` on the hook would take it"
)


def mailbox_key(rule: SignalRule, values: Sequence[str]) -> str:
    return machine_key("mailbox", rule.topic, rule.fields, values)


def signal_rules(flows: Iterable[Flow]) -> dict[str, dict[tuple[str, ...], SignalRule]]:
    """Topic -> one rule for each way in which any of these versions matches its signals."""
    rules: dict[str, dict[tuple[str, ...], SignalRule]] = {}
    for flow in flows:
        for topic, hooks in flow.hooks.items():
            for rule in (rule for hook in hooks for rule in hook.signals if rule.topic == topic):
                rules.setdefault(topic, {})[rule.fields] = rule
    return rules


def mailboxes_for(
    rules: dict[str, dict[tuple[str, ...], SignalRule]], topic: str, data: Object, now: int
) -> list[str]:
    """Where a signal goes. Raises if no hook could ever take it."""
    if topic not in rules:
        advice = did_you_mean(topic, rules)
        raise UnknownTopic(f"no hook waits for signals on {topic[:200]!r}{advice}")
    life_ms(data)
    keys = [key for rule in rules[topic].values() if (key := _mailbox_of(rule, data, now))]
    if not keys:
        wanted = ", or ".join(" and ".join(fields) for fields in rules[topic])
        raise InvalidData(f"a signal on {topic} can match no hook without a value for {wanted}")
    return keys


def _mailbox_of(rule: SignalRule, data: Object, now: int) -> str | None:
    with suppress(ExpressionError):
        values = [read(actual, DataScope(data, now)) for actual in rule.actual]
        if None not in values:
            return mailbox_key(rule, [as_text(value) for value in values])
    return None


def schema_problem(hook: Activity, signal: Object) -> str | None:
    """Why the hook cannot take this signal. An error signal need not fit."""
    if hook.hook_schema is None or signal["status"] == "error":
        return None
    problem = hook.hook_schema.problem({k: v for k, v in signal["data"].items() if k != "$expire"})
    return problem and f"the signal does not fit the schema of {hook.id}: {problem}"


def schema_problems(flow: Flow, signal: Object, now: int) -> list[str | None]:
    """One for each hook of this version that the signal could reach."""
    topic, data = signal["topic"], signal["data"]
    return [
        schema_problem(hook, signal)
        for hook in flow.hooks.get(topic, ())
        if any(each.topic == topic and _mailbox_of(each, data, now) for each in hook.signals)
    ]


def life_ms(data: Object) -> int:
    try:
        return duration_ms(data["$expire"]) if "$expire" in data else SIGNAL_LIFE_MS
    except ValueError as error:
        raise InvalidData(f"the signal's $expire cannot be used: {error}") from None


def apply(turn: Turn, message: Message) -> None:
    state = turn.state
    _HANDLERS[message["type"]](turn, message)
    if not state.changed:
        return
    if "offer" not in state.head:
        _offer(turn)
    _watch_expiry(turn)
    idle = not state.rows("signals") and not state.rows("waiters") and "offer" not in state.head
    needed = max(turn.now, state.head.get("remembers", 0), leftovers.needed_until(state))
    turn.retire(needed if idle else None)


def _on_signal(turn: Turn, message: Message) -> None:
    state, signal = turn.state, message["signal"]
    # Routers apply a topic's signals in queue order, so one number recognises every redelivery.
    if turn.carrier <= state.head.get("received", 0):
        return
    state.head["received"] = turn.carrier
    if signal.get("guid") and not turn.first_time(signal["guid"]):
        return
    if signal.get("id") and not _remember_id(turn, signal["id"], signal["at"]):
        return
    expires = signal["at"] + life_ms(signal["data"])
    twins = [key for key in message.get("mailboxes", ()) if key != turn.key]
    row = {**signal, "number": turn.carrier, "expires": expires, "twins": twins}
    state.head["earliest"] = min(expires, state.head.get("earliest", expires))
    position = str(state.count("back"))
    state.put("signals", position, row)
    if f"spent-{turn.carrier}" in state.rows("seen"):
        _spend(turn, position)


def _on_spent(turn: Turn, message: Message) -> None:
    number = message["number"]
    # Marking the number reaches a copy that this message has overtaken.
    if turn.first_time(f"spent-{number}"):
        for position, signal in turn.state.rows("signals").items():
            if signal["number"] == number:
                _spend(turn, position)
                return


def _spend(turn: Turn, position: str) -> None:
    state = turn.state
    if state.rows("waiters"):
        state.put("signals", position, {**state.get("signals", position), "spent": True})
    else:
        state.pop("signals", position)


def _remember_id(turn: Turn, identity: str, sent: int) -> bool:
    state = turn.state
    ids = state.rows("ids")
    if ids.get(identity, 0) > sent:
        return False
    for _ in range(2):
        if ids and ids[oldest := next(iter(ids))] <= sent:
            state.pop("ids", oldest)
    state.head["remembers"] = turn.now + SIGNAL_LIFE_MS
    state.put("ids", identity, state.head["remembers"])
    return True


def _on_wait(turn: Turn, message: Message) -> None:
    if turn.first_time(message["member"]):
        waiter = pick(message, "job", "began", "fresh", "queue", "origin", "carrier")
        leftovers.note_wait(turn.state, waiter.get("origin", 0), waiter["began"], turn.now)
        waiter["after"] = turn.state.head.get("received", 0)
        turn.state.put("waiters", message["member"], waiter)
        turn.send(message["job"], "listed", member=message["member"], mailbox=turn.key)


def _on_leave(turn: Turn, message: Message) -> None:
    # Marking the id stops a registration that this message has overtaken.
    if turn.first_time(message["member"]):
        leftovers.note_wait(turn.state, message.get("origin", 0), turn.now, turn.now)
    _end_wait(turn, message["member"])


def _end_wait(turn: Turn, member: str) -> None:
    if (waiter := turn.state.get("waiters", member)) is not None:
        leftovers.note_wait(turn.state, waiter.get("origin", 0), waiter["began"], turn.now)
        turn.state.pop("waiters", member)


def _on_answer(turn: Turn, message: Message) -> None:
    state, offer = turn.state, turn.state.head.get("offer")
    if offer is None or offer["id"] != message["offer"]:
        return
    if state.pop("offered", message["member"]) is None:
        return
    if not message["waits"]:
        _end_wait(turn, message["member"])
    if message["taken"]:
        _use_up(turn, offer["signal"])
    elif "problem" in message:
        offer = state.head["offer"] = {**offer, "problem": message["problem"]}
    if state.rows("offered"):
        return
    del state.head["offer"]
    if "problem" in offer and (signal := state.get("signals", offer["signal"])):
        # Its sender may correct it, and send it again under the same id.
        state.pop("ids", signal.get("id", ""))
        _set_aside(turn, offer["signal"], offer["problem"])


def _use_up(turn: Turn, position: str) -> None:
    if (signal := turn.state.pop("signals", position)) and "spent" not in signal:
        for twin in signal["twins"]:
            turn.send(twin, "spent", number=signal["number"])


def _set_aside(turn: Turn, position: str, reason: str) -> None:
    """Its twins stay: other hooks may take those."""
    if "spent" not in (signal := turn.state.pop("signals", position)):
        _make_dead_letter(turn, signal, reason)


def _on_timer(turn: Turn, message: Message) -> None:
    state = turn.state
    if message["timer"] != state.head.get("timer"):
        return
    del state.head["timer"], state.head["alarm"]
    on_offer = state.head.get("offer", {}).get("signal")
    for position, signal in list(state.rows("signals").items()):
        if signal["expires"] <= turn.now and position != on_offer:
            _expire(turn, position)
    if signals := state.rows("signals"):
        # The longer the scan, the more seldom it runs.
        pause = turn.now + 1000 + len(signals)
        state.head["earliest"] = max(pause, min(each["expires"] for each in signals.values()))


def _expire(turn: Turn, position: str) -> None:
    signal = turn.state.pop("signals", position)
    # Of the copies of a signal, one dead letter is enough.
    if "spent" not in signal and turn.key <= min(signal["twins"], default=turn.key):
        _make_dead_letter(turn, signal, "the signal expired before any hook waited for it")


def _make_dead_letter(turn: Turn, signal: Object, reason: str) -> None:
    turn.effect(
        "dead",
        id=f"signal-{signal['number']}",
        reason=reason,
        source=f"signal.{signal['topic']}",
        **pick(signal, "data", "status", "code"),
    )


def _offer(turn: Turn) -> None:
    state, head = turn.state, turn.state.head
    waiters = state.rows("waiters").values()
    if not waiters:
        return
    # Nobody wants what was sent before the first fresh wait, so that needs no closer look.
    since = min(w["began"] * w["fresh"] for w in waiters) if state.rows("signals") else 0
    for number in range(head.get("front", 0) + 1, head.get("back", 0) + 1):
        signal = state.get("signals", str(number))
        if signal is not None:
            is_wanted = signal["at"] >= since and any(_wants(each, signal) for each in waiters)
            if is_wanted and _offer_to_all(turn, str(number), signal):
                return
            if is_wanted:
                _set_aside(turn, str(number), _LEFT_OVER)
            elif "spent" in signal or signal["expires"] <= turn.now:
                _expire(turn, str(number))
        if head.get("front", 0) == number - 1 and str(number) not in state.rows("signals"):
            head["front"] = number


def _wants(waiter: Object, signal: Object) -> bool:
    # Expiry is judged by when the wait began, so that an outage of the routers costs no signal.
    if signal["expires"] < waiter["began"]:
        return False
    if "spent" in signal and signal["number"] <= waiter["after"]:
        return False
    # Within one millisecond, only the order of the queue tells which came first.
    is_new = signal["at"] >= waiter["began"] and signal["number"] > waiter["carrier"]
    return bool(is_new or not waiter["fresh"])


def _offer_to_all(turn: Turn, position: str, signal: Object) -> bool:
    """False if it is a leftover for all who want it."""
    state = turn.state
    identity = f"{turn.key}-{turn.carrier}-{state.count()}"
    for member, waiter in state.rows("waiters").items():
        if _wants(waiter, signal) and not leftovers.is_leftover(state, waiter, signal):
            state.head["offer"] = {"id": identity, "signal": position}
            state.put("offered", member, True)
            fields = {"offer": identity, "member": member, "mailbox": turn.key, "signal": signal}
            turn.send(waiter["job"], "offer", **fields)
    return "offer" in state.head


def _watch_expiry(turn: Turn) -> None:
    head, signals = turn.state.head, turn.state.rows("signals")
    if not signals:
        head.pop("earliest", None)
    elif len(signals) == 1 and "offer" in head:
        return
    if head.get("alarm") != head.get("earliest"):
        if timer := head.pop("timer", None):
            del head["alarm"]
            turn.effect("cancel", timer=timer)
        if signals:
            head["alarm"] = head["earliest"]
            head["timer"] = turn.set_timer(f"{turn.key}-{turn.carrier}", head["alarm"])


_HANDLERS = {
    "signal": _on_signal,
    "wait": _on_wait,
    "leave": _on_leave,
    "answer": _on_answer,
    "spent": _on_spent,
    "timehook": _on_timer,
}
