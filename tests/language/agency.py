"""A travel agency whose bookings can be undone, and flows that use it."""

import asyncio
from collections import Counter

import mesh
from tests.language.stage import graph

WAIT = "wait: {type: hook, signal: {topic: open}}"
UNDO = "undo: {topic: cancel, retry: {attempts: 2}, input: {maps: '{{ output }}'}}"


def bookings(*names, **delays):
    """Steps that book their own name, the keyword ones after so many seconds."""
    return "".join(
        f"{name}: {{topic: book, input: {{maps: {{what: {name}, after: {delays.get(name, 0)}}}}}, "
        f"{UNDO}}}\n"
        for name in (*names, *delays)
    )


def awaiting(topic, more="undo: true"):
    return f"{topic}: {{type: await, topic: {topic}, {more}}}\n"


def trip(more="undo: true"):
    return graph(bookings("flight") + awaiting("hotel", more), "start > flight > hotel > pay")


def hotel(*rest, **keys):
    activities = bookings("room", "spa") + "start: {stats: {id: the hotel}}\n" + WAIT * len(rest)
    return graph(activities, " > ".join(["start > room > spa", *rest]), topic="hotel", **keys)


class Agency:
    """What is `full` cannot be booked, and what is `stuck` cannot be cancelled."""

    def __init__(self):
        self.log, self.full, self.stuck, self.declines = [], set(), set(), 1
        self._guids = set()

    async def book(self, data, task):
        await asyncio.sleep(data.get("after", 0))
        if data["what"] in self.full:
            raise mesh.TaskError(409, "full")
        if task.guid not in self._guids:
            self._guids.add(task.guid)
            self.log.append("+" + data["what"])
        return {"what": data["what"]}

    async def cancel(self, data):
        await asyncio.sleep(0.01)
        if data["what"] in self.stuck:
            raise mesh.TaskError(503, "down")
        self.log.append("-" + data["what"])

    def pay(self):
        self.declines -= 1
        if self.declines >= 0:
            raise mesh.TaskError(402, "declined")

    @property
    def handlers(self):
        return {"book": self.book, "cancel": self.cancel, "pay": self.pay}

    @property
    def story(self):
        return " ".join(self.log)

    @property
    def booked(self):
        counts = Counter()
        for line in self.log:
            counts[line[1:]] += 1 if line[0] == "+" else -1
        return {what: count for what, count in counts.items() if count}
