"""What a step's span shows besides its ids: `telemetry` attributes, and a join's branches."""

from mesh.core.format.steps import Branch, Item
from mesh.core.format.tasks import SpanDetails
from mesh.core.format.values import trace_id
from mesh.core.job.reading import as_text
from mesh.core.job.scope import StepScope
from mesh.flow.values.base import ExpressionError, Maps
from mesh.jsondata import Object

_MAX_CHARACTERS = 1000
_MAX_LINKS = 128


def span_details(scope: StepScope, role: Branch | Item) -> SpanDetails:
    activity = scope.current
    attributes = None if activity.telemetry is None else _attributes(activity.telemetry, scope)
    is_join = activity.place.is_join and isinstance(role, Branch) and role.next_round is None
    return SpanDetails(attributes, _links(scope) if is_join else None)


def _links(scope: StepScope) -> list[str]:
    job, join = scope.job, scope.current
    outputs = (
        job.state.outputs[number]
        for name, number in scope.visible.items()
        if name in join.place.before
        and any(each.to == join.id for each in job.graph.activities[name].transitions)
    )
    trace = trace_id(job.head.trace)
    return [f"00-{trace}-{output.span}-01" for output in outputs if output.span][:_MAX_LINKS]


def _attributes(maps: Maps, scope: StepScope) -> Object:
    try:
        leaves = maps.leaves(scope, skip_missing=True)
    except ExpressionError as error:
        # Watching a job must not change how it ends.
        return {"mesh.telemetry.error": str(error.args[0]).partition(": ")[0]}
    return {
        ".".join(path): value
        if isinstance(value, int | float)
        else as_text(value)[:_MAX_CHARACTERS]
        for path, value in leaves
        if value is not None
    }
