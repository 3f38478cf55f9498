import re

import mesh

workers = mesh.Workers()

HEIGHTS = {"Everest": 8849, "Kilimanjaro": 5895, "Aconcagua": 6961}


@workers.on("model.reply")
async def reply(data):
    """A script that compares two mountains. Call a language model here instead."""
    steps = data["steps"]
    if not steps:
        names = re.findall(r"(?<= )[A-Z]\w+", data["question"])
        if not names:
            return {"calls": [], "answer": "Name two mountains."}
        return {"calls": [{"tool": "height", "arguments": {"mountain": name}} for name in names]}
    last = steps[-1]["outcome"]
    if last["errors"]:
        return {"calls": [], "answer": f"I cannot tell: {last['errors'][0]['message']}."}
    if len(steps) == 1:
        numbers = [result["metres"] for result in last["results"]]
        return {"calls": [{"tool": "spread", "arguments": {"numbers": numbers}}]}
    return {"calls": [], "answer": f"They differ by {last['results'][0]['spread']} metres."}


@workers.on("tool.height")
async def height(data):
    if data["mountain"] not in HEIGHTS:
        raise mesh.TaskError(404, f"{data['mountain']} is not in the atlas")
    return {"metres": HEIGHTS[data["mountain"]]}


@workers.on("tool.spread")
async def spread(data):
    return {"spread": max(data["numbers"]) - min(data["numbers"])}
