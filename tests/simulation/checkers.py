"""The promises, each checked by itself. A checker yields one sentence per violation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from math import inf

from mesh.core.job.rows import FINISHED, UNDO_SUFFIX
from mesh.jsondata import Object
from tests.simulation.evidence import REPAIRS, Evidence, Life
from tests.simulation.workload import LANE_LIMIT

Checker = Callable[[Evidence], Iterator[str]]
CHECKERS: list[Checker] = []

_ENDINGS = tuple(f"job_{status}" for status in sorted(FINISHED))
_CLOCK_ERROR_MS = 1
_GOOD_REASONS = ("Duplicate job", "the signal expired", "the signal was left", "no job has the id")


def checker(function: Checker) -> Checker:
    CHECKERS.append(function)
    return function


def _repeated(items: Iterator[object]) -> list[object]:
    return [item for item, count in Counter(items).items() if count > 1]


def _takers(evidence: Evidence) -> dict[str, list[tuple[Life, int, int]]]:
    """Signal token -> who took it, with the places in the log where its wait began and ended.

    A rewind gives a job its signals again, which does not count.
    """
    takers = defaultdict(list)
    for life in evidence.lives.values():
        began: dict[str, int] = {}
        first_taken: dict[str, str] = {}
        for event in life.noted("started", "signalled"):
            if event["type"] == "started":
                began[event["address"]] = event["order"]
                continue
            token = event["signal"]["data"]["token"]
            if first_taken.setdefault(token, event["gid"]) == event["gid"]:
                takers[token].append((life, began[event["address"]], event["order"]))
    return takers


def _replaces_expired_child(evidence: Evidence, life: Life, event: Object) -> bool:
    """After a long outage, the child that a retry wanted to adopt may be gone."""
    return (
        event["type"] == "started"
        and event["activity"] == "child"
        and event["gid"] != life.head["life"]
        and any(
            child.head.get("expires", inf) <= event["at"]
            for child in evidence.by_token.get(f"{life.token}/child", ())
        )
    )


def _runs(life: Life) -> Iterator[int]:
    """The handlers' runs whose results it recorded."""
    for event in life.noted("succeeded"):
        if "attempt" in event["output"] and event["activity"] != "child":
            yield event["output"]["run"]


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
        # Each generation of a parent may start its child afresh.
        parents = (
            life.head.get("parent", {}).get("gid")
            for life in lives
            for _ in life.noted("job_started")
        )
        if _repeated(parents):
            yield f"the start {token} ran more than once"
    for start in evidence.starts:
        if start.answer == "refused" and start.token in evidence.by_token:
            yield f"the start {start.token} was refused, and ran"
    for life in evidence.lives.values():
        for types in (("started",), ("succeeded", "failed"), ("signalled",)):
            for step in _repeated(
                (event["gid"], event["activity"], event["address"], event.get("try"))
                for event in life.noted(*types)
                # Steps that a generation does again, takes over or only hears of are not its own.
                if event["activity"] != "top" and not event.keys() & {"late", "redo", "adopts"}
            ):
                yield f"{life} recorded {' or '.join(types)} twice for {step}"
        for run in _repeated(_runs(life)):
            yield f"{life} recorded the result of run {run} twice"
        for signal in _repeated((e["gid"], e["signal"]["number"]) for e in life.noted("signalled")):
            yield f"{life} took the signal {signal} twice"
        for report in _repeated(str(event["output"]) for event in life.noted("progress")):
            yield f"{life} recorded the report {report} twice"
        if life.head["topic"] == "join" and life.head["status"] == "completed":
            joins = [event["gid"] for event in life.noted("started") if event["activity"] == "both"]
            if not joins or _repeated(iter(joins)):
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
    # A retry keeps the guid of the step that it takes up.
    steps = {(gid.partition("-g")[0], *place, guid): None for (gid, *place), guid in pairs}
    for guid in _repeated(step[-1] for step in steps):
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
def a_leftover_decides_no_later_job(evidence: Evidence) -> Iterator[str]:
    takers = _takers(evidence)
    taken = [(life, woke) for each in takers.values() for life, _, woke in each]
    for token, each in takers.items():
        for life, began, _ in each:
            signals = (event["signal"] for event in life.noted("signalled"))
            signal = next(one for one in signals if one["data"]["token"] == token)
            if life.head["topic"] != "listen" or signal["number"] > life.head["origin"]:
                continue
            for other, woke in taken:
                is_earlier = other.head["origin"] < signal["number"] and woke < began
                if is_earlier and other.input["key"] == life.input["key"]:
                    yield f"{life} took the signal {token}, which {other} left behind"


@checker
def a_recorded_result_is_final(evidence: Evidence) -> Iterator[str]:
    """Promise 3."""
    lives = {gid: life for life in evidence.lives.values() for gid in life.generations}
    results: dict[tuple[str, str], int] = {}
    earlier: dict[tuple[str, str], set[int]] = defaultdict(set)
    recorded = set()
    for life in evidence.lives.values():
        for event, following in pairwise(life.events):
            if event["type"] in _ENDINGS and following["type"] not in REPAIRS:
                yield f"{life} went on after its end"
        runs: dict[str, set[int]] = defaultdict(set)
        for event in life.noted("succeeded", *REPAIRS):
            if event["type"] in REPAIRS:
                earlier |= {(event["gid"], activity): set(runs[activity]) for activity in runs}
            elif "attempt" in event["output"] and event["activity"] != "child":
                call = evidence.calls[event["output"]["run"]]
                gid = call.metadata["gid"] if "late" in event else event["gid"]
                step = (gid, event["activity"], event["address"])
                results[step[:2]] = call.number
                runs[event["activity"]].add(call.number)
                recorded.add(call.number)
                if step != tuple(call.metadata[name] for name in ("gid", "aid", "dad")):
                    yield f"{life} recorded another step's result for {step}"
    for call in evidence.calls:
        gid = call.metadata["gid"]
        # Under async durability, a fault or a rewind may take a run of steps away as a whole.
        is_disturbed = evidence.faulty or any(lives[gid].noted(*REPAIRS))
        if is_disturbed and lives[gid].is_async and call.number not in recorded:
            continue
        for activity, run in call.data.get("saw", {}).items():
            own = results.get((gid, activity))
            if run not in (earlier[gid, activity] if own is None else {own}):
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
        attempts = ((c.metadata["gid"], c.guid, c.metadata["try"]) for c in evidence.calls)
        for attempt in _repeated(attempts):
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
        if life.head["topic"] == "trip":
            continue
        standing: list[int] = []
        kept: list[int] = []
        """What a completed job let go of. A rewind makes some of it undoable again."""
        for event in life.noted("succeeded", *_ENDINGS):
            if event["type"] == "job_completed":
                kept, standing = kept + standing, []
            elif event["type"] in _ENDINGS:
                if standing:
                    yield f"{life} ended without undoing the runs {standing}"
            elif event["activity"].endswith(UNDO_SUFFIX):
                run = evidence.calls[event["output"]["run"]].data["undoes"]
                if standing[-1:] == [run]:
                    standing.pop()
                elif run in kept and not standing:
                    kept.remove(run)
                else:
                    yield f"{life} undid the run {run}, while {standing} stood"
            elif event["activity"].startswith("book"):
                standing.append(event["output"]["run"])


@checker
def a_family_is_undone_as_one(evidence: Evidence) -> Iterator[str]:
    """A trip and its descendants: newest first, each success once, and before the trip ends."""
    families: dict[str, list[Life]] = defaultdict(list)
    for life in evidence.lives.values():
        if life.head["topic"] == "trip":
            families[life.token.partition("/")[0]].append(life)
    for token, family in families.items():
        root = evidence.by_token[token][0]
        events = [(event, life) for life in family for event in life.noted("succeeded", *_ENDINGS)]
        standing: dict[int, int] = {}
        """Run -> when it succeeded."""
        for event, life in sorted(events, key=lambda each: each[0]["order"]):
            if event["type"] in _ENDINGS:
                if life is root and event["type"] != "job_completed" and standing:
                    yield f"{root} ended without undoing the runs {list(standing)}"
            elif event["activity"].endswith(UNDO_SUFFIX):
                run = evidence.calls[event["output"]["run"]].data["undoes"]
                if run not in standing:
                    yield f"{life} undid the run {run} twice"
                elif standing.pop(run) < max(standing.values(), default=0) - _CLOCK_ERROR_MS:
                    yield f"{life} undid the run {run} before a newer one of {standing}"
            elif event["activity"].startswith("book"):
                standing[event["output"]["run"]] = event["at"]
        if root.head["status"] == "completed" and sorted(root.data["runs"]) != sorted(standing):
            yield f"{root} counted the runs {root.data['runs']}, but {list(standing)} stand"


@checker
def a_repair_sticks(evidence: Evidence) -> Iterator[str]:
    for life in evidence.lives.values():
        # A child that starts anew fails as the first did.
        is_anew = any(_replaces_expired_child(evidence, life, event) for event in life.events)
        if not is_anew and any(e["gid"] != life.head["life"] for e in life.noted("job_failed")):
            yield f"{life} failed after its repair: {life.head.get('error')}"
        if life.head["topic"] == "saga" and life.head["status"] == "completed":
            booked = Counter(event["activity"] for event in life.noted("succeeded"))
            for name in ("book", "book_slowly"):
                if booked[name] <= booked[name + UNDO_SUFFIX]:
                    yield f"{life} completed, though {name} was undone"


@checker
def the_concurrency_limit_holds(evidence: Evidence) -> Iterator[str]:
    changes = []
    for life in (each for each in evidence.lives.values() if each.head["topic"] == "lane"):
        for event, following in pairwise(
            [*life.noted("job_admitted", "job_rewound", *_ENDINGS), {}]
        ):
            if event["type"] == "job_admitted":
                changes += [(event["order"], 1), *([(following["order"], -1)] if following else [])]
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
    seen = {life.head["life"]: set(life.versions) for life in evidence.lives.values()}
    for call in evidence.calls:
        if "version" in call.data:
            seen.setdefault(call.metadata["gid"].partition("-g")[0], set()).add(
                call.data["version"]
            )
    for identity, life in evidence.lives.items():
        versions, stamped = seen[identity], evidence.stamped[identity]
        if len(versions) > 1 or not versions <= stamped:
            yield f"{life} ran on {sorted(versions)}, started on {sorted(stamped)}"
        for child in evidence.by_token.get(f"{life.token}/child", ()):
            if child.versions != life.versions:
                yield f"{child} left its parent's version"


@checker
def nothing_is_left_behind(evidence: Evidence) -> Iterator[str]:
    for subject in evidence.leftovers:
        yield f"{subject} is still stored"
