"""What made released-places.jsonl. It runs only in a checkout of commit 82df1df, and prints one
line for each flow: as that release stored it, and with the places that its compiler worked out."""

import json
import random
from dataclasses import astuple

from mesh.errors import FlowError
from mesh.flow.load import load_flow


def random_graph(chance):
    names = list("tabcdefghij")[: chance.randint(5, 11)]
    activities, transitions = {"t": {"type": "trigger"}}, {}
    for number, name in enumerate(names[1:], 1):
        sources = chance.choices(names[max(0, number - 3) : number], k=chance.choice([1, 1, 2, 3]))
        joins_any = len(sources) > 1 and chance.random() < 0.4
        activities[name] = {"type": "hook"} | ({"join": "any"} if joins_any else {})
        for source in sources:
            transitions.setdefault(source, []).append({"to": name})
    for cycle in "xyz"[: chance.randint(0, 3)]:
        ancestor, source = sorted(chance.choices(names[1:], k=2))
        activities[cycle] = {"type": "cycle", "ancestor": ancestor}
        transitions.setdefault(source, []).append({"to": cycle})
    return {"subscribes": "go", "activities": activities, "transitions": transitions}


if __name__ == "__main__":
    chance, count = random.Random(1), 0
    while count < 120:
        try:
            flow = load_flow({"id": "a", "version": "1", "graphs": [random_graph(chance)]})
        except FlowError:
            continue
        places = {name: astuple(each.place) for name, each in flow.graphs["go"].activities.items()}
        case = {"stored": flow.stored, "digest": flow.digest, "places": places}
        print(json.dumps(case, default=sorted, separators=(",", ":")))
        count += 1
