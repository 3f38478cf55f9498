"""A random graph for each seed, and what the language's reference model expects of its jobs."""

from collections.abc import Iterator
from random import Random

from mesh.core.format.steps import UNDO_SUFFIX
from mesh.jsondata import Object
from tests.language.model import Model, Shape
from tests.simulation.evidence import JobRun

TOPIC = "generated"
_MOST_TASKS = 12


def draw_shape(random: Random) -> Shape:
    """One that is quick to run."""
    while True:
        shape = Shape(random)
        if all(0 < _count_tasks(shape, heads) <= _MOST_TASKS for heads in (True, False)):
            return shape


def _count_tasks(shape: Shape, heads: bool) -> int:
    model, count = Model(shape), 0
    while (tasks := model.tasks()) and count <= _MOST_TASKS:
        model.reply(next(iter(tasks)), True, heads)
        count += 1
    return count


def graph_of(shape: Shape, random: Random) -> Object:
    """The shape's graph, made to use the simulator's handlers."""
    for node in shape.nodes:
        # As in the fixed flow, checkers know a step with an undo, and a loop, by its name.
        node.name = ("book_" if node.undo else "top_" if node in shape.loops else "") + node.name
    graph = shape.graph() | {"subscribes": TOPIC, "expire": "{{ input.expire }}"}
    for activity in graph["activities"].values():
        if activity["type"] != "worker":
            continue
        activity["topic"] = random.choice(["quick", "slow"])
        # A job whose tasks take no time may yield between two steps, which the model cannot.
        activity["input"]["maps"]["seconds"] = random.choice([0.01, 0.05, 0.2])
        if random.random() < 0.15:
            fails = "{{ 1 if item % 2 else 0 }}" if "each" in activity else 1
            activity["input"]["maps"]["fails"] = fails
        if "undo" in activity:
            maps = {"undoes": "{{ output.run }}"}
            activity["undo"] = {"topic": "quick", "input": {"maps": maps}}
    return graph


def differences(shape: Shape, job: JobRun) -> Iterator[str]:
    """Give the model the results in the order that the job recorded them, and compare."""
    model = Model(shape)
    expected, started = set(model.tasks()), {}
    for event in job.noted("started", "succeeded", "failed"):
        place = event["activity"], event["address"]
        if event["type"] == "started":
            if "topic" in event and not event["activity"].endswith(UNDO_SUFFIX):
                started[place] = place[0], event["input"]["rounds"], event["input"].get("item")
        elif place in started and "late" not in event:
            if started[place] not in model.tasks():
                yield f"{job} took a result for {started[place]}, which the model does not await"
                return
            succeeded = event["type"] == "succeeded"
            model.reply(started[place], succeeded, succeeded and event["output"].get("heads"))
            expected |= model.tasks().keys()
    if missing := expected - set(started.values()):
        yield f"{job} never started {sorted(missing, key=str)}"
    status = "running" if model.branches else "failed" if model.failed else "completed"
    if job.head.status != status:
        yield f"{job} is {job.head.status}, and the model is {status}: {job.head.error}"
