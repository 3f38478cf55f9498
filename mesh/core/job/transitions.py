"""What follows an activity's result: output maps, job maps, then conditions and new branches."""

from mesh.core.job import joins
from mesh.core.job.data import as_object, keep_for_revert, mark_derived, run_job_maps
from mesh.core.job.events import announce_early
from mesh.core.job.job import Job
from mesh.core.job.rows import Outcome, Step, failure
from mesh.core.job.scope import StepScope, read, read_object, require_fit, require_limits
from mesh.core.job.sources import Sources
from mesh.core.job.steps import close_step, put_step, restartable
from mesh.core.job.tracing import span_details
from mesh.flow.compile.output_use import is_read_after
from mesh.flow.model import Activity, Transition
from mesh.flow.values.base import MISSING, ExpressionError, Maps
from mesh.jsondata import Json, Object


def settle(job: Job, step: Step, outcome: Outcome, **cell: Json) -> int:
    """Give a branch its activity's result. Returns the number of the cell that holds it."""
    activity = job.activity(step)
    pending = outcome.status == "pending"
    cell["address"], cell["at"] = step["address"], job.turn.now
    if activity.type != "trigger" or "again" in step:
        cell["data"] = outcome.data
    if "topic" in step:
        cell["topic"] = step["topic"]
    if "began" in step:
        cell["began"] = step["began"]
    if outcome.span is not None:
        cell["span"] = outcome.span
    scope = StepScope(job, activity, step["sees"], cell)
    number, replaced = 0, {}
    if outcome.error is None:
        try:
            if activity.output is not None and "again" not in step:
                outcome = _map_output(job, step, activity.output, outcome, scope)
            number = job.state.count()
            replaced = run_job_maps(job, step, scope, number, pending=pending)
        except ExpressionError as error:
            outcome, pending = failure(422, str(error)), False
    number = number or job.state.count()
    if outcome.error is not None:
        cell["error"] = outcome.error
    _note(job, step, activity, outcome, scope)
    job.state.put("cells", str(number), cell)
    if not pending:
        close_step(job, step)

    try:
        chosen = _choose(activity.transitions, outcome, scope)
        emits = activity.emit is not None and read(activity.emit, scope) is True
        persists = activity.persist is not None and read(activity.persist, scope) is True
    except ExpressionError as error:
        close_step(job, step)
        keep_for_revert(job, number, replaced)
        job.fail_at(restartable(job, step), failure(422, str(error)))
        return number
    if outcome.error is not None and not chosen:
        job.fail_at(restartable(job, step), outcome)
        return number

    sees = {**step["sees"], activity.id: number}
    if job.turn.is_heavy:
        sees = {name: sees[name] for name in sees if is_read_after(job.graph, name, activity)}
    _branch_out(job, step, activity, chosen, sees, pending)
    if (emits or persists) and outcome.error is None:
        announce_early(job, final=persists and not pending)
    return number


def _map_output(job: Job, step: Step, maps: Maps, outcome: Outcome, scope: StepScope) -> Outcome:
    assert scope.own is not None
    activity, pending = job.activity(step), outcome.status == "pending"
    given = (
        as_object(maps.leaves(scope, skip_missing=True)) if pending else read_object(maps, scope)
    )
    sources = Sources(job, activity, step["sees"], scope.own)
    mapped = mark_derived(sources, {"data": outcome.data | given}, pending=pending)
    data = mapped["data"]
    require_limits(job, data, f"the output of {activity.id}")
    scope.own.update(mapped)
    if not pending:
        require_fit(activity.output_schema, data, f"the output of {activity.id}")
    return outcome._replace(data=data)


def _note(job: Job, step: Step, activity: Activity, outcome: Outcome, scope: StepScope) -> None:
    fields: Object = {}
    if activity.type == "trigger" and outcome.error is None:
        # The start data is in the first event already.
        outcome = outcome._replace(data={})
    if scope.own is not None and "hook" in scope.own and "mailboxes" in step:
        fields["payload"] = scope.own["hook"]
    if "trace" in job.head:
        details = span_details(job, step, activity, scope)
        if outcome.span is None:
            fields |= details
        elif details.get("telemetry", {}) != step.get("traced", {}).get("telemetry", {}):
            # The worker's span could not have the attributes that read its reply.
            fields["telemetry"] = details["telemetry"]
    job.note_outcome(step, outcome, **fields)


def _choose(
    transitions: tuple[Transition, ...], outcome: Outcome, scope: StepScope
) -> list[Transition]:
    chosen = [each for each in transitions if not each.otherwise and _fires(each, outcome, scope)]
    return chosen or [
        each for each in transitions if each.otherwise and _fires(each, outcome, scope)
    ]


def _fires(transition: Transition, outcome: Outcome, scope: StepScope) -> bool:
    if outcome.status == "pending":
        accepted = transition.on_pending
    else:
        by_status = transition.on_success if outcome.error is None else transition.on_error
        accepted = by_status or outcome.code in transition.codes
    if not accepted:
        return False
    if transition.match:
        holds = (_same(wanted, value.evaluate(scope)) for wanted, value in transition.match)
        if not (any(holds) if transition.match_any else all(holds)):
            return False
    if transition.when is None:
        return True
    truth = transition.when.evaluate(scope)
    return truth is not MISSING and bool(truth)


def _same(one: Json, other: Json) -> bool:
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _branch_out(
    job: Job,
    step: Step,
    activity: Activity,
    chosen: list[Transition],
    sees: dict[str, int],
    pending: bool,
) -> None:
    firing = step.get("fired", 0)
    if activity.place.is_loop:
        firing, step = _count_firing(job, step, sees)
    address = f"{step['address'][:-1]}{firing},0"
    touched = []
    for transition in chosen:
        branch: Step = {"activity": transition.to, "address": address, "sees": sees}
        if job.graph.activities[transition.to].place.is_join:
            touched.append(joins.arrive(job, branch))
        else:
            joins.add_branch(job, branch)
    if pending:
        put_step(job, {**step, "fired": firing + 1})
    elif activity.place.next_joins:
        touched += joins.release(job, activity, step["address"], sees)
    if touched:
        joins.resolve(job, touched)


def _count_firing(job: Job, step: Step, sees: dict[str, int]) -> tuple[int, Step]:
    """A loop's firings share a counter, since two branches of one round may both cycle."""
    name = "#" + step["activity"]
    if name not in sees:
        sees[name] = job.new_cell({"firings": 1})
        return 0, {**step, "sees": {**step["sees"], name: sees[name]}}
    firing = job.state.get("cells", str(sees[name]))["firings"]
    job.state.put("cells", str(sees[name]), {"firings": firing + 1})
    return firing, step
