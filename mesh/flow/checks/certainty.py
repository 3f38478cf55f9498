"""Which activities have surely run by the time another one starts.

That includes those on all its paths, and some on parallel branches: a join waits for every open
branch, so a branch that is sure to start and sure to go on has run by then too.
"""

from mesh.flow.checks.activities import is_unconditional, takes_success
from mesh.flow.model import NOWHERE, Activity, Graph, Transition

_Names = frozenset[str]


def surely_before(graph: Graph) -> dict[str, _Names]:
    placed = [each for each in graph.activities.values() if each.place is not NOWHERE]
    placed.sort(key=lambda activity: activity.place.depth)
    everything = frozenset(graph.activities)
    follows: dict[str, _Names] = {}
    for activity in reversed(placed):
        follows[activity.id] = _sure_to_follow(activity, follows, everything)

    arrivals: dict[str, list[tuple[str, _Names]]] = {name: [] for name in everything}
    result: dict[str, _Names] = {}
    for activity in placed:
        sure = _shared([names for _, names in arrivals[activity.id]])
        if activity.join_any:
            # It starts on the first arrival, so only that branch's own past is sure.
            pasts = [result[source] | {source} for source, _ in arrivals[activity.id]]
            sure = (sure - activity.place.before) | _shared(pasts)
        result[activity.id] = sure & activity.place.before
        for transition, names in _with_siblings(activity, follows):
            arrivals[transition.to].append((activity.id, sure | names | {activity.id}))
    return result


def _shared(sets: list[_Names]) -> _Names:
    return frozenset.intersection(*sets) if sets else frozenset()


def takes_errors(transition: Transition) -> bool:
    return transition.on_error or any(code >= 400 for code in transition.codes)


def _with_siblings(source: Activity, follows: dict[str, _Names]) -> list[tuple[Transition, _Names]]:
    """Each transition, with what is sure to run because others fire whenever it does."""
    alike: dict[object, set[str]] = {}
    on_success: set[str] = set()
    always: set[str] = set()
    for transition in source.transitions:
        names = follows.get(transition.to, frozenset())
        alike.setdefault(_condition(transition), set()).update(names)
        if is_unconditional(transition) and takes_success(transition):
            (always if transition.on_error else on_success).update(names)
    found = []
    for each in source.transitions:
        sure = alike[_condition(each)].union(always, () if takes_errors(each) else on_success)
        found.append((each, frozenset(sure)))
    return found


def _condition(transition: Transition) -> object:
    """Equal for transitions that fire together. All pipes have one label, so each is apart."""
    return id(transition) if "@pipe" in transition.label else transition.label


def _sure_to_follow(activity: Activity, follows: dict[str, _Names], everything: _Names) -> _Names:
    """The activity, and all that run after it unless the job ends first."""
    if activity.traits.leads_to == "end" and not activity.traits.goes_on_with:
        return everything
    if activity.place.may_lose or activity.status_threshold:
        return frozenset()

    def after(transition: Transition) -> _Names:
        return follows.get(transition.to, frozenset())

    successes = [each for each in activity.transitions if takes_success(each)]
    outcomes = [frozenset().union(*(after(each) for each in successes if is_unconditional(each)))]
    if any(each.otherwise and not (each.when or each.match) for each in successes):
        outcomes[0] |= _shared([after(each) for each in successes])
    outcomes += [after(each) for each in activity.transitions if takes_errors(each)]
    return _shared(outcomes) | {activity.id}
