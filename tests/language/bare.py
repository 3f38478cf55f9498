"""One job on the pure core, with no transport: the test is its queue and its workers."""

import orjson

from mesh.core.job.admission import admit
from mesh.core.job.attempts import task_for
from mesh.core.job.machine import apply
from mesh.core.state import State
from mesh.core.turn import Turn


class BareJob:
    def __init__(self, flow, data=None):
        self.flow, self.state, self.now = flow, State(), 0
        self.tasks, self.wakes = [], []
        self.send(admit(flow, "go", data or {}, "life", self.now))

    @property
    def status(self):
        return self.state.head["status"]

    @property
    def stored_bytes(self):
        return len(orjson.dumps([self.state.head, self.state.tables]))

    def send(self, message):
        self.now += 1
        flows = {self.flow.version: self.flow}
        turn = Turn("life", self.state, self.now, flows, self.flow.version, self.now)
        apply(turn, message)
        self.rows_written = sum(map(len, self.state.changes()[0].values()))
        self.state.commit()
        for effect in turn.effects:
            if effect["kind"] == "task" and (task := task_for(self.state, self.flow, effect)):
                self.tasks.append(task[1])
            elif effect["kind"] == "send" and effect["message"]["type"] == "transition":
                self.wakes.append(effect["message"])

    def reply(self, task, data, code=200):
        status = "success" if code == 200 else "error"
        fields = {"metadata": task["metadata"], "status": status, "code": code, "data": data}
        self.send({"type": "response", **fields})

    def go_on(self):
        while self.wakes:
            self.send(self.wakes.pop())
