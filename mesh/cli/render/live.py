"""Showing a job as it runs: a live graph on a terminal, and plain lines anywhere else."""

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from mesh import Wait
from mesh.cli.failure import before_abort
from mesh.cli.render.graph import STATUS_STYLES, Drawing, duration
from mesh.cli.render.output import brief, messages, printable, say
from mesh.flow.model import Graph
from mesh.history.events import HistoryEvent, details_of
from mesh.history.fold import Fold

_MAX_PLAIN_LINES = 200
_MAX_PRINT_BYTES = 65_536
_LAST_PRINTS_SECONDS = 0.5


class View(Protocol):
    def add(self, event: HistoryEvent) -> None: ...

    def set_waits(self, waits: Sequence[Wait]) -> None: ...


@contextmanager
def viewing(graph: Graph, job_id: str) -> Iterator[View]:
    console = messages()
    if not (console.file.isatty() and console.is_interactive):
        say(f"Started job {job_id} of {graph.topic}")
        yield _Lines()
        return
    view = _LiveGraph(graph, job_id)
    live = Live(
        console=console,
        get_renderable=lambda: view.draw(console.height),
        refresh_per_second=12,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    before_abort.append(lambda: os.write(console.file.fileno(), b"\x1b[?25h\n"))
    try:
        with live, _prints_above(console):
            yield view
    finally:
        console.print(view.draw(None))


class _LiveGraph:
    """The view for a terminal. It needs a lock, because rich draws from another thread."""

    def __init__(self, graph: Graph, job_id: str) -> None:
        self._title = Text.assemble((graph.topic, "bold"), (f"  job {brief(job_id, 40)}  ", "dim"))
        self._fold = Fold(graph)
        self._drawing = Drawing(graph, self._fold.activities)
        self._waits: Sequence[Wait] = ()
        self._status, self._began = "running", time.monotonic()
        self._lock = threading.Lock()

    def add(self, event: HistoryEvent) -> None:
        with self._lock:
            self._fold.add(event)
            if event.activity is None:
                status = event.type.removeprefix("job_")
                self._status = status if status in STATUS_STYLES else "running"
                self._waits = ()

    def set_waits(self, waits: Sequence[Wait]) -> None:
        self._waits = waits

    def draw(self, height: int | None) -> Group:
        with self._lock:
            own = [wait for wait in self._waits if wait.activity is None][:1]
            room = None if height is None else max(height - 5, 3)
            lines = self._drawing.lines(self._waits, height=room, spin=height is not None)
            title = self._title.copy().append(self._status, STATUS_STYLES[self._status])
        title.append(f"  {duration(time.monotonic() - self._began)}", "dim")
        notes = [Text(f"waiting for {brief(wait.text)}", "blue") for wait in own]
        return Group(title, Text(), *lines, *notes, Text())


class _Lines:
    """The view for a log: a line for each event, up to a limit."""

    def __init__(self) -> None:
        self._count = 0
        self._waits: set[str] = set()

    def add(self, event: HistoryEvent) -> None:
        if event.activity is None:
            return
        line = f"{event.activity} {event.type}"
        if event.type == "started" and event.attempt > 1:
            line += f", attempt {event.attempt}"
        if event.error is not None:
            line += f": {event.error.code} {brief(event.error.message)}"
        self._say(line + ("; it will be retried" if details_of(event).retry_at else ""))

    def set_waits(self, waits: Sequence[Wait]) -> None:
        texts = {wait.text for wait in waits if wait.kind in ("signal", "timer", "concurrency")}
        texts |= {wait.text for wait in waits if wait.text.endswith("is paused")}
        for text in sorted(texts - self._waits):
            self._say(f"waiting: {brief(text)}")
        self._waits = texts

    def _say(self, line: str) -> None:
        self._count += 1
        if self._count <= _MAX_PLAIN_LINES:
            say(f"  {line}")
        elif self._count == _MAX_PLAIN_LINES + 1:
            say("  (further steps are not listed)")


@contextmanager
def _prints_above(console: Console) -> Iterator[None]:
    """Whatever handlers, their logs and their subprocesses write appears above the live graph."""
    reading, writing = os.pipe()

    def relay() -> None:
        with os.fdopen(reading, "rb") as pipe:
            while line := pipe.readline(_MAX_PRINT_BYTES):
                text = Text.from_ansi(line.decode(errors="replace").rstrip("\r\n"))
                text.plain = printable(text.plain, keep="\t\n")
                console.print(text, soft_wrap=True)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    _point_standard_streams_at(writing)
    os.close(writing)
    try:
        yield
    finally:
        _point_standard_streams_at(console.file.fileno())
        thread.join(_LAST_PRINTS_SECONDS)


def _point_standard_streams_at(descriptor: int) -> None:
    for stream, number in ((sys.stdout, 1), (sys.stderr, 2)):
        stream.flush()
        os.dup2(descriptor, number)
