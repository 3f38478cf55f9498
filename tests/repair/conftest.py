from collections import defaultdict

import pytest

import mesh


class Script:
    """Workers that record their calls, and fail while their topic is in `broken`."""

    def __init__(self):
        self.workers = mesh.Workers()
        self.calls, self.guids = defaultdict(list), defaultdict(list)
        self.order, self.broken = [], {}
        for topic in ["a", "b", "c", "d", "undo"]:
            self.workers.on(topic)(self.handle)

    async def handle(self, data, task):
        self.calls[task.topic].append(data)
        self.guids[task.topic].append(task.guid)
        self.order.append(task.topic)
        if self.broken.get(task.topic, lambda data: False)(data):
            raise mesh.TaskError(409, "broken")
        return {**data, "call": len(self.calls[task.topic])}

    def counts(self):
        return {topic: len(calls) for topic, calls in self.calls.items() if calls}


@pytest.fixture
def unserved():
    return Script()


@pytest.fixture
async def script(app, unserved):
    async with app.serve(unserved.workers):
        yield unserved
