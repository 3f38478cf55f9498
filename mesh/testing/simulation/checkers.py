"""The promises, each checked by itself. A checker yields one sentence per violation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from mesh.core.job.rows import FINISHED, UNDO_SUFFIX
from mesh.testing.simulation.evidence import Evidence, Life
from mesh.testing.simulation.workload import LANE_LIMIT

Checker = Callable[[Evidence], Iterator[str]]
CHECKERS: list[Checker] = []

_ENDINGS = tuple(f"job_{status}" for status in sorted(FINISHED))
_GOOD_REASONS = ("Duplicate job", "the signal expired", "no job has the id")


def checker(function: Checker) -> Checker:
    CHECKERS.append(function)
    return function


def _repeated(items: Iterator[object]) -> list[object]:
    return [item for item, count in Counter(items).items() if count > 1]


def _takers(evidence: Evidence) -> dict[str, list[tuple[Life, int, int]]]:
    """Signal token -> who took it, with the places in the log where its wait began and ended."""
    takers = defaultdict(list)
    for life in evidence.lives.values():
        began = {event["address"]: event["order"] for event in life.noted("started")}
        for event in life.noted("signalled"):
            token = event["signal"]["data"]["token"]
            takers[token].append((life, began[event["address"]], event["order"]))
    return takers


@checker
def nothing_acknowledged_is_lost(evidence: Evidence) -> Iterator[str]:
    """Promise 1."""
    starts = [start.token for start in evidence.starts if start.answer == "acknowledged"]
    signals = [signal.token for signal in evidence.signals if signal.answer == "acknowledged"]
    announced = {event["data"]["token"] for event in evidence.events.values()}
    for life in evidence.lives.values():
        topic, completed = life.head["topic"], life.head["status"] == "completed"
        if topic == "sequence" and completed:
            starts.append(f"{life.token}/after")
            if f"{life.token}/after" not in announced:
                yield f"{life} published no event"
        elif topic == "tell" and completed:
            signals.append(f"{life.token}/signal")
        elif topic == "parent" and any(life.noted("started")):
            starts.append(f"{life.token}/child")
    for token in starts:
        if token not in evidence.by_token and not evidence.is_dead(token):
            yield f"the start {token} is lost"
    takers = _takers(evidence)
    for token in signals:
        if token not in takers and not evidence.is_dead(token):
            yield f"the signal {token} is lost"
    for guid in sorted(evidence.events.keys() - evidence.heard):
        yield f"the subscriber never got the event {guid}"
    for reason, body in evidence.dead:
        if not reason.startswith(_GOOD_REASONS):
            yield f"a usable message went to the dead letters ({reason}): {body[:200]!r}"


@checker
def each_envelope_counts_once(evidence: Evidence) -> Iterator[str]:
    """Promise 2. It covers joins too: no activity begins twice at one address."""
    yield from evidence.anomalies
    for token, lives in evidence.by_token.items():
        if sum(len(list(life.noted("job_started"))) for life in lives) > 1:
            yield f"the start {token} ran more than once"
    for start in evidence.starts:
        if start.answer == "refused" and start.token in evidence.by_token:
            yield f"the start {start.token} was refused, and ran"
    for life in evidence.lives.values():
        for types in (("started",), ("succeeded", "failed"), ("signalled",)):
            for step in _repeated(
                (event["activity"], event["address"], event.get("try"), event.get("late"))
                for event in life.noted(*types)
                if event["activity"] != "top"
            ):
                yield f"{life} recorded {' or '.join(types)} twice for {step}"
        for report in _repeated(str(event["output"]) for event in life.noted("progress")):
            yield f"{life} recorded the report {report} twice"
        if life.head["topic"] == "join" and life.head["status"] == "completed":
            joins = [event for event in life.noted("started") if event["activity"] == "both"]
            if len(joins) != 1:
                yield f"{life} joined {len(joins)} times"


@checker
def a_guid_names_one_step(evidence: Evidence) -> Iterator[str]:
    """Promise 2."""
    pairs = {
        (tuple(call.metadata[name] for name in ("gid", "aid", "dad")), call.guid): None
        for call in evidence.calls
    }
    for step in _repeated(step for step, _ in pairs):
        yield f"the handlers of {step} were given different guids"
    for guid in _repeated(guid for _, guid in pairs):
        yield f"different steps share the guid {guid}"


@checker
def a_signal_is_consumed_once_and_in_order(evidence: Evidence) -> Iterator[str]:
    takers = _takers(evidence)
    for token, taken in takers.items():
        # All who wait at that moment wake, and nobody who comes later.
        if max(began for _, began, _ in taken) >= min(woke for _, _, woke in taken):
            yield f"the signal {token} was consumed twice"
        if evidence.is_dead(token):
            yield f"the signal {token} was consumed, and is a dead letter too"
    latest: dict[str, int] = {}
    for signal in evidence.signals:
        if signal.answer == "acknowledged" and signal.token in takers:
            woke = min(woke for _, _, woke in takers[signal.token])
            if woke < latest.get(signal.key, 0):
                yield f"the signal {signal.token} overtook an earlier one"
            latest[signal.key] = woke


@checker
def a_recorded_result_is_final(evidence: Evidence) -> Iterator[str]:
    """Promise 3."""
    results = {}
    for life in evidence.lives.values():
        if any(event["type"] in _ENDINGS for event in life.events[:-1]):
            yield f"{life} went on after its end"
        for event in life.noted("succeeded"):
            if "attempt" in event["output"] and event["activity"] != "child":
                call = evidence.calls[event["output"]["run"]]
                step = (life.head["gid"], event["activity"], event["address"])
                results[step[:2]] = call.number
                if step != tuple(call.metadata[name] for name in ("gid", "aid", "dad")):
                    yield f"{life} recorded another step's result for {step}"
    for call in evidence.calls:
        for activity, run in call.data.get("saw", {}).items():
            if results.get((call.metadata["gid"], activity)) != run:
                yield f"run {call.number} saw a result of {activity} that is not the recorded one"
    for start in evidence.starts:
        for life in evidence.by_token.get(start.token, ()):
            status = life.head["status"]
            if start.told not in (None, (status, life.data if status == "completed" else None)):
                yield f"the client of {life} was told {start.told}, but it is {status}: {life.data}"


@checker
def without_faults_a_handler_runs_once(evidence: Evidence) -> Iterator[str]:
    """Promise 3."""
    if not evidence.faulty:
        for attempt in _repeated((call.guid, call.metadata["try"]) for call in evidence.calls):
            yield f"with no fault, the attempt {attempt} ran twice"


@checker
def jobs_end_as_their_flow_says(evidence: Evidence) -> Iterator[str]:
    for start in evidence.starts:
        for life in evidence.by_token.get(start.token, ()):
            status = life.head["status"]
            if status in FINISHED and status not in start.endings:
                yield f"{life} ended as {status}: {life.head.get('error')}"
            if status == "completed" and life.data | start.data != life.data:
                yield f"{life} gave {life.data}, which lacks {start.data}"
    for life in evidence.lives.values():
        if life.head["topic"] == "nap" and life.head["status"] == "completed":
            first, second = life.noted("started")
            if second["at"] < first["at"] + life.input["seconds"] * 1000:
                yield f"{life} woke early"


@checker
def each_success_is_undone_once(evidence: Evidence) -> Iterator[str]:
    for life in evidence.lives.values():
        done, undone = [], []
        for event in life.noted("succeeded"):
            if event["activity"].endswith(UNDO_SUFFIX):
                undone.append(evidence.calls[event["output"]["run"]].data["undoes"])
            elif event["activity"].startswith("book"):
                done.append(event["output"]["run"])
        wanted = [] if life.head["status"] == "completed" else done[::-1]
        if life.head["status"] in FINISHED and undone != wanted:
            yield f"{life} undid the runs {undone}, not {wanted}"


@checker
def the_concurrency_limit_holds(evidence: Evidence) -> Iterator[str]:
    changes = []
    for life in evidence.lives.values():
        for admitted in life.noted("job_admitted"):
            changes += [(admitted["order"], 1), *((e["order"], -1) for e in life.noted(*_ENDINGS))]
    running = 0
    for order, change in sorted(changes):
        if (running := running + change) > LANE_LIMIT:
            yield f"{running} jobs held one concurrency key at write {order}"


@checker
def no_job_hangs_in_silence(evidence: Evidence) -> Iterator[str]:
    """Promise 4."""
    yield from evidence.silent
    for life in evidence.lives.values():
        if life.head["status"] not in FINISHED:
            yield f"{life} never ended"


@checker
def a_job_keeps_its_version(evidence: Evidence) -> Iterator[str]:
    """Promise 5."""
    seen = {life.head["gid"]: set(life.versions) for life in evidence.lives.values()}
    for call in evidence.calls:
        if "version" in call.data:
            seen.setdefault(call.metadata["gid"], set()).add(call.data["version"])
    for identity, life in evidence.lives.items():
        versions, stamped = seen[life.head["gid"]], evidence.stamped[identity]
        if len(versions) > 1 or not versions <= stamped:
            yield f"{life} ran on {sorted(versions)}, started on {sorted(stamped)}"
        for child in evidence.by_token.get(f"{life.token}/child", ()):
            if child.versions != life.versions:
                yield f"{child} left its parent's version"


@checker
def nothing_is_left_behind(evidence: Evidence) -> Iterator[str]:
    for subject in evidence.leftovers:
        yield f"{subject} is still stored"
