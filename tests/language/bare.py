"""One job on the pure core, with no transport: the test is its queue and its workers."""

from mesh.core.format.codec import encode
from mesh.core.format.effects import RunTask, Send
from mesh.core.format.job import StoredJob
from mesh.core.format.messages import Reply, Wake
from mesh.core.job.machine import apply
from mesh.core.job.start_message import make_start
from mesh.core.job.tasks import task_for
from mesh.core.turn import Turn


class BareJob:
    def __init__(self, flow, data=None):
        self.flow, self.state, self.now = flow, StoredJob(), 0
        self.tasks, self.wakes = [], []
        self.send(make_start(flow, "go", data or {}, "run", self.now))

    @property
    def status(self):
        return self.state.head.status

    @property
    def stored_bytes(self):
        return len(encode([self.state.head, self.state.tables]))

    def send(self, message):
        """Gives the effects."""
        self.now += 1
        flows = {self.flow.version: self.flow}
        turn = Turn("run", self.state, self.now, flows, self.flow.version, self.now)
        apply(turn, message)
        self.rows_written = sum(map(len, self.state.changes()[0].values()))
        self.state.commit()
        for entry in turn.entries:
            match entry.effect:
                case RunTask(attempt) if task := task_for(self.state, self.flow, attempt):
                    self.tasks.append(task.envelope)
                case Send(Wake() as wake):
                    self.wakes.append(wake)
        return [entry.effect for entry in turn.entries]

    def reply(self, task, data, code=200):
        status = "success" if code == 200 else "error"
        return self.send(Reply(metadata=task.metadata, status=status, code=code, data=data))

    def go_on(self):
        while self.wakes:
            self.send(self.wakes.pop())
