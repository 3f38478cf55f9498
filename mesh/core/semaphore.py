"""The semaphore machine: at most `limit` jobs hold one concurrency key, and the rest queue.

A job that awaits a descendant under its own key lends its place, to one descendant at a time, or
neither could ever go on. Such borrowers also take free places first: an admitted job needs them.

holders    member (a job's generation) -> the job's key
waiting    the same, for those that have no place yet
queue      the waiting members in order, without the borrowers
borrowers  waiting member -> the life of the job that may lend to it
loans      holder -> the life of the job whose place it has
"""

from mesh.core.keys import life_of
from mesh.core.limits import LIMITS_KEY
from mesh.core.state import State
from mesh.core.turn import Message, Turn
from mesh.jsondata import Object


def apply(turn: Turn, message: Message) -> None:
    state, member = turn.state, message["member"]
    if message["type"] == "limit":
        if member == state.head.get("watch") and message["revision"] >= state.head["revision"]:
            state.head.update(active_limit=message["limit"], revision=message["revision"])
    elif message["type"] == "leave":
        # Marking the id stops an `acquire` that this message has overtaken.
        turn.first_time(member)
        _leave(turn, member)
    elif turn.first_time(member):
        _acquire(turn, message)
    if state.changed:
        _grant(turn)
        _watch_limit(turn, message.get("rule"))
        turn.retire(None if state.rows("holders") else turn.now)


def _acquire(turn: Turn, message: Message) -> None:
    state, member = turn.state, message["member"]
    state.head["limit"] = message["limit"]
    state.put("waiting", member, message["job"])
    if lender := message.get("lender"):
        state.put("borrowers", member, lender)
        _lend(turn, lender)
    else:
        _enqueue(state, {"member": member, "ticket": message["ticket"]})


def _leave(turn: Turn, member: str) -> None:
    state = turn.state
    state.pop("waiting", member)
    state.pop("borrowers", member)
    if state.pop("holders", member) is None:
        return
    lender, borrower = state.pop("loans", member), _first_with(state.rows("loans"), life_of(member))
    if borrower is not None and lender is not None:
        state.put("loans", borrower, lender)
    elif borrower is not None:
        state.pop("loans", borrower)
    elif lender is not None:
        _lend(turn, lender)


def _first_with(lenders: dict[str, str], life: str) -> str | None:
    return next((member for member, lender in lenders.items() if lender == life), None)


def _lend(turn: Turn, life: str) -> None:
    state, holders = turn.state, turn.state.rows("holders")
    member = _first_with(state.rows("borrowers"), life)
    if member is None or _first_with(state.rows("loans"), life) is not None:
        return
    if life in holders or life in map(life_of, holders):
        state.put("loans", member, life)
        _admit(turn, member)


def _enqueue(state: State, entry: Object) -> None:
    """Keep the queue in the order of the jobs' starts. Requests arrive nearly in that order."""
    position = state.count("back")
    while (ahead := state.get("queue", str(position - 1))) and ahead["ticket"] > entry["ticket"]:
        state.put("queue", str(position), ahead)
        position -= 1
    state.put("queue", str(position), entry)


def _grant(turn: Turn) -> None:
    state = turn.state
    while state.rows("borrowers") or state.rows("queue"):
        limit = state.head.get("active_limit") or state.head["limit"]
        if len(state.rows("holders")) - len(state.rows("loans")) >= limit:
            return
        if borrowers := state.rows("borrowers"):
            _admit(turn, next(iter(borrowers)))
        else:
            _admit(turn, state.pop("queue", str(state.count("front")))["member"])


def _admit(turn: Turn, member: str) -> None:
    state = turn.state
    state.pop("borrowers", member)
    if (job := state.pop("waiting", member)) is not None:
        state.put("holders", member, job)
        turn.send(job, "grant", member=member)
        # A job that is retried may find its descendants waiting.
        _lend(turn, life_of(member))


def _watch_limit(turn: Turn, rule: list[str] | None) -> None:
    """From when a job has to wait until the key is idle, follow the active version's limit.

    `rule` is the graph's topic and the source of its key.
    """
    head, state = turn.state.head, turn.state
    if "watch" in head and (not state.rows("holders") or rule not in (None, head["rule"])):
        turn.send(LIMITS_KEY, "leave", member=head["watch"])
        for name in ("watch", "rule", "revision", "active_limit"):
            head.pop(name, None)
        _grant(turn)
    if "watch" not in head and rule is not None and state.rows("waiting"):
        head.update(watch=f"{turn.key}-{turn.carrier}-{state.count()}", rule=rule, revision=0)
        turn.send(LIMITS_KEY, "enrol", member=head["watch"], semaphore=turn.key, rule=rule)
