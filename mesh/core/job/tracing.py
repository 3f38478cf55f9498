"""What a step's span shows besides its ids: `telemetry` attributes, and a join's branches."""

from mesh.core.job.job import Job
from mesh.core.job.rows import Step
from mesh.core.job.scope import StepScope, as_text
from mesh.flow.model import Activity
from mesh.flow.values.base import ExpressionError
from mesh.jsondata import Object

_MAX_CHARACTERS = 1000
_MAX_LINKS = 128


def span_details(job: Job, step: Step, activity: Activity, scope: StepScope) -> Object:
    details: Object = {}
    if activity.telemetry is not None:
        details["telemetry"] = _attributes(activity, scope)
    if activity.place.is_join and "sees" in step and "again" not in step:
        trace_id = job.head["trace"]["traceparent"][3:35]
        cells = (
            job.state.get("cells", str(number))
            for name, number in step["sees"].items()
            if name in activity.place.before
            and any(each.to == activity.id for each in job.graph.activities[name].transitions)
        )
        links = [f"00-{trace_id}-{cell['span']}-01" for cell in cells if "span" in cell]
        details["links"] = links[:_MAX_LINKS]
    return details


def _attributes(activity: Activity, scope: StepScope) -> Object:
    assert activity.telemetry is not None
    try:
        leaves = activity.telemetry.leaves(scope, skip_missing=True)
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
