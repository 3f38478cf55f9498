"""A small app to search in."""

import mesh
from tests.support.flows import chain, flow, worker

KEEP = {"type": "hook", "job": {"maps": {"order": "{{ input }}"}}}
WAIT = {"type": "hook", "signal": {"topic": "approve"}, "job": {"maps": {"state": "approved"}}}
ATTRIBUTES = {"attributes": {"value": "order.value", "state": "state"}}
MEASURES = [("count", "colour"), ("sum", "cents"), ("avg", "cents"), ("mdn", "cents")]

workers = mesh.Workers()


@workers.on("pay")
async def pay(data):
    if data.get("declined"):
        raise mesh.TaskError(402, "declined")
    return {}


def shop(app, version="1"):
    sale = chain("sale")
    sale["activities"]["start"]["stats"] = {
        "key": "{{ input.shop }}",
        "granularity": "1h",
        "measures": [
            {"measure": kind, "target": f"{{$self.input.data.{field}}}"} for kind, field in MEASURES
        ],
    }
    return flow(
        app,
        chain("order", KEEP, worker("pay"), config=ATTRIBUTES),
        chain("review", KEEP, WAIT, config=ATTRIBUTES),
        chain("stuck", worker("nobody")),
        chain("parent", {"type": "await", "topic": "review"}),
        sale,
        version=version,
    )


async def ids(app, **filters):
    return {job.id async for job in app.jobs(**filters)}
