"""The mailbox machine: the signals and the waiting hooks of one topic and key.

It offers one signal at a time to all who wait. Each says yes or no, because its wait may just have
closed. A signal that nobody took stays at the front.

A signal that hooks match in several ways has a copy in the mailbox of each: its *twins*. Once one
copy is taken the others are *spent*, and wake only those who were waiting when they came.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from mesh.core.job.scope import DataScope, as_text, read
from mesh.core.keys import machine_key
from mesh.core.turn import Message, Turn
from mesh.errors import InvalidData, UnknownTopic
from mesh.flow.durations import duration_ms
from mesh.flow.model import Flow, SignalRule
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Object
from mesh.names import did_you_mean

SIGNAL_LIFE_MS = 7 * 86_400_000


def mailbox_key(rule: SignalRule, values: Sequence[str]) -> str:
    return machine_key("mailbox", rule.topic, rule.fields, values)


def signal_rules(flows: Iterable[Flow]) -> dict[str, dict[tuple[str, ...], SignalRule]]:
    """Topic -> one rule for each way in which any of these versions matches its signals."""
    rules: dict[str, dict[tuple[str, ...], SignalRule]] = {}
    for flow in flows:
        for graph in flow.graphs.values():
            for activity in graph.activities.values():
                for rule in activity.signals:
                    rules.setdefault(rule.topic, {})[rule.fields] = rule
    return rules


def mailboxes_for(
    rules: dict[str, dict[tuple[str, ...], SignalRule]], topic: str, data: Object, now: int
) -> list[str]:
    """Where a signal goes. Raises if no hook could ever take it."""
    if topic not in rules:
        advice = did_you_mean(topic, rules)
        raise UnknownTopic(f"no hook waits for signals on {topic[:200]!r}{advice}")
    life_ms(data)
    keys, scope = [], DataScope(data, now)
    for rule in rules[topic].values():
        with suppress(ExpressionError):
            values = [read(actual, scope) for actual in rule.actual]
            if None not in values:
                keys.append(mailbox_key(rule, [as_text(value) for value in values]))
    if not keys:
        wanted = ", or ".join(" and ".join(fields) for fields in rules[topic])
        raise InvalidData(f"a signal on {topic} can match no hook without a value for {wanted}")
    return keys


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
    turn.retire(max(turn.now, state.head.get("remembers", 0)) if idle else None)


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
        waiter = {name: message[name] for name in ("job", "began", "fresh", "carrier")}
        waiter["after"] = turn.state.head.get("received", 0)
        turn.state.put("waiters", message["member"], waiter)
        turn.send(message["job"], "listed", member=message["member"], mailbox=turn.key)


def _on_leave(turn: Turn, message: Message) -> None:
    # Marking the id stops a registration that this message has overtaken.
    turn.first_time(message["member"])
    turn.state.pop("waiters", message["member"])


def _on_answer(turn: Turn, message: Message) -> None:
    state, offer = turn.state, turn.state.head.get("offer")
    if offer is None or offer["id"] != message["offer"]:
        return
    if state.pop("offered", message["member"]) is None:
        return
    if not message["waits"]:
        state.pop("waiters", message["member"])
    if message["taken"] and (signal := state.pop("signals", offer["signal"])):
        for twin in () if "spent" in signal else signal["twins"]:
            turn.send(twin, "spent", number=signal["number"])
    if not state.rows("offered"):
        del state.head["offer"]


def _on_timer(turn: Turn, message: Message) -> None:
    state = turn.state
    if message["timer"] != state.head.get("timer"):
        return
    del state.head["timer"], state.head["alarm"]
    on_offer = state.head.get("offer", {}).get("signal")
    for position, signal in list(state.rows("signals").items()):
        if signal["expires"] <= turn.now and position != on_offer:
            _bury(turn, position)
    if signals := state.rows("signals"):
        # The longer the scan, the more seldom it runs.
        pause = turn.now + 1000 + len(signals)
        state.head["earliest"] = max(pause, min(each["expires"] for each in signals.values()))


def _bury(turn: Turn, position: str) -> None:
    signal = turn.state.pop("signals", position)
    if "spent" in signal:
        return
    # Of the copies of a signal, one dead letter is enough.
    if turn.key > min(signal["twins"], default=turn.key):
        return
    turn.effect(
        "dead",
        id=f"{turn.key}/{position}/{signal['at']}",
        reason="the signal expired before any hook waited for it",
        source=f"signal.{signal['topic']}",
        data=signal["data"],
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
            if signal["at"] >= since and any(_wants(waiter, signal) for waiter in waiters):
                _offer_to_all(turn, str(number), signal)
                return
            if "spent" in signal or signal["expires"] <= turn.now:
                _bury(turn, str(number))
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


def _offer_to_all(turn: Turn, position: str, signal: Object) -> None:
    state = turn.state
    identity = f"{turn.key}-{turn.carrier}-{state.count()}"
    state.head["offer"] = {"id": identity, "signal": position}
    for member, waiter in state.rows("waiters").items():
        if _wants(waiter, signal):
            state.put("offered", member, True)
            fields = {"offer": identity, "member": member, "mailbox": turn.key, "signal": signal}
            turn.send(waiter["job"], "offer", **fields)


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
