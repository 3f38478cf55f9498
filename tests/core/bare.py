"""One machine on the pure core, with no transport: the test is its queue, clock and workers.

Besides what a test asserts, every turn checks what routers rely on:

- The message and the record pass through the codec, and the record gives the same state back.
- A redelivery of the message changes nothing.
"""

from mesh.core.format.base import replace
from mesh.core.format.codec import decode_message, decode_record, encode, encode_message
from mesh.core.format.effects import RunTask, Send
from mesh.core.format.messages import Reply, Wake
from mesh.core.job.commands import refused_mark
from mesh.core.job.start_message import make_start
from mesh.core.job.tasks import task_for
from mesh.core.journal import Journal, StoredRecord
from mesh.core.machines.table import is_deliverable, machine_for
from mesh.core.turn import Turn
from mesh.core.upkeep import finish_turn
from mesh.flow.load import load_flow
from tests.support.flows import flow

NOW = 1_000_000
SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
_UPKEEP = ("seen", "outbox")


def compiled(*graphs, version="1"):
    return load_flow(flow("shop", *graphs, version=version))


def only(kind, effects):
    """The effects of a class, or the sent messages of a class."""
    unwrapped = (each.message if isinstance(each, Send) else each for each in effects)
    return [each for each in unwrapped if isinstance(each, kind)]


def one(kind, effects):
    [found] = only(kind, effects)
    return found


def contents(state):
    return state.head, {name: rows for name, rows in state.tables.items() if rows}


class BareMachine:
    """The first flow is the active one. The clock stands still unless the test moves it."""

    def __init__(self, key, *flows):
        self.key, self.machine = key, machine_for(key)
        self.flows = {each.version: each for each in flows}
        self.active_version = flows[0].version if flows else None
        self.now, self.sequence, self.watermark = NOW, 0, 0
        self.oldest_unacknowledged = None
        """Keeps effects in the outbox. Without it, each turn's are done before the next."""
        self.journal = Journal(self.machine.state_class())
        self._reader = self.journal.emptied()
        self.effects, self.events, self.record = [], [], None
        """Of the last turn. It has no record if it changed nothing."""

    @property
    def state(self):
        return self.journal.state

    @property
    def head(self):
        return self.state.head

    def send(self, message, sequence=None):
        """Gives the effects. The message is the newest in the queue, unless it has a `sequence`."""
        if sequence is None:
            sequence = self.sequence + 1
        self.sequence = max(self.sequence, sequence)
        assert message.to == self.key and is_deliverable(message)
        assert decode_message(encode_message(message)) == message
        turn = self._apply(message, sequence)
        self.record = self._write(turn) if self.state.changed else None
        self.effects, self.events = [entry.effect for entry in turn.entries], turn.events
        assert self.record or not self.events, "an event needs a record"
        assert not self._apply(message, sequence).events
        if self.state.changed:
            # It may write a row again as it was.
            assert contents(self.state) == contents(self._reader.state), "a redelivery counted"
            self.state.roll_back()
        return self.effects

    def ignores(self, message, sequence=None):
        return not self.send(message, sequence) and self.record is None

    def fire(self, timer):
        """Let the time of a `SetTimer` come."""
        self.now = max(self.now, timer.at)
        return self.send(timer.message)

    def _apply(self, message, sequence):
        turn = Turn(self.key, self.state, self.now, self.flows, self.active_version, sequence)
        self.machine.apply(turn, message)
        return turn

    def _write(self, turn):
        journal = self.journal
        self.rows_written = sum(map(len, self.state.changes()[0].values()))
        finish_turn(turn, journal, {}, self.oldest_unacknowledged or turn.sequence, self.watermark)
        raw = encode(draft := journal.draft(turn.events, turn.now))
        read, sequence = decode_record(raw, self.state.head_class), journal.sequence + 1
        journal.written(draft, sequence, len(raw))
        assert self._reader.can_read(read) and read.events == turn.events
        self._reader.read(StoredRecord(read, sequence, len(raw)))
        assert contents(self._reader.state) == contents(self.state)
        return read


class BareJob(BareMachine):
    """A job of the graph `go`. Its key, id and run id are "run". `start` has more fields."""

    def __init__(self, flow, data=None, *, started=True, **start):
        self.start = replace(make_start(flow, "go", data or {}, "run", NOW), **start)
        super().__init__(self.start.to, flow)
        self.tasks, self.wakes = [], []
        if started:
            self.send(self.start)

    @property
    def status(self):
        return self.head.status

    @property
    def stored_bytes(self):
        """Without the outbox and the list of history segments, which come and go."""
        tables = {name: rows for name, rows in self.state.tables.items() if name != "outbox"}
        return len(encode([replace(self.head, segments=()), tables]))

    def send(self, message, sequence=None):
        effects = super().send(message, sequence)
        for effect in only(RunTask, effects):
            if task := task_for(self.state, self.flows[self.head.version], effect.attempt):
                self.tasks.append(task.envelope)
        self.wakes += only(Wake, effects)
        return effects

    def refuses(self, command):
        """Whether the command does nothing but leave the mark that tells its sender so."""
        before = self._substance()
        is_quiet = not self.send(command) and not self.events
        is_marked = refused_mark(command) in self.state.seen and command.id not in self.state.seen
        return is_quiet and is_marked and self._substance() == before

    def _substance(self):
        head, tables = contents(self.state)
        return encode([head, [rows for name, rows in tables.items() if name not in _UPKEEP]])

    def reply(self, task, data=None, code=200):
        return self.send(reply_to(task, data, code))

    def go_on(self):
        while self.wakes:
            self.send(self.wakes.pop())


def reply_to(task, data=None, code=200, **fields):
    status = {200: "success", 202: "pending"}.get(code, "error")
    return Reply(metadata=task.metadata, status=status, code=code, data=data or {}, **fields)
