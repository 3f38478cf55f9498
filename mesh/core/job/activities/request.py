"""`worker` and `await`: a request to a worker or a child job, or one for each item of a list."""

from mesh.core.format.steps import Branch
from mesh.core.job.attempts import first_attempt
from mesh.core.job.fanout import begin_each
from mesh.core.job.job import Job
from mesh.core.job.transitions import apply_result
from mesh.flow.model import Activity


def begin(job: Job, branch: Branch, activity: Activity) -> None:
    if activity.each is not None:
        begin_each(job, branch, activity.each)
    elif refused := first_attempt(job, branch, branch.guid):
        apply_result(job, branch, refused)
