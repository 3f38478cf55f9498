"""Results go to standard output and all else to standard error. Users' text is escaped."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TextIO

import orjson
from rich.console import Console, RenderableType
from rich.highlighter import JSONHighlighter
from rich.table import Table
from rich.text import Text

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MAX_HIGHLIGHTED_CHARACTERS = 100_000


def _own_stream(descriptor: int, encoding: str | None) -> TextIO:
    """A private copy of a standard stream, which redirections of the original leave alone."""
    return os.fdopen(os.dup(descriptor), "w", encoding=encoding, errors="replace", buffering=1)


@cache
def results() -> Console:
    return Console(file=_own_stream(1, "utf-8"), markup=False, emoji=False, highlight=False)


@cache
def messages() -> Console:
    stream = _own_stream(2, sys.stderr.encoding)
    return Console(file=stream, markup=False, emoji=False, highlight=False)


def reserve_standard_output() -> None:
    """From now on, what the user's code or its subprocesses print goes to standard error."""
    results()
    sys.stdout.flush()
    os.dup2(2, 1)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def printable(text: object, keep: str = "") -> str:
    """The text with its control characters, except those in `keep`, written as JSON escapes."""
    return _CONTROLS.sub(
        lambda match: match[0] if match[0] in keep else f"\\u{ord(match[0]):04x}", str(text)
    )


def styled(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def brief(text: object, limit: int = 200) -> str:
    line = " ".join(str(text)[: limit * 4].split())
    return printable(line if len(line) <= limit else line[: limit - 1] + "…")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], limit: int = 12) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def command_line(command: str, argument: str) -> str:
    return f"mesh {command} {'-- ' * argument.startswith('-')}{shlex.quote(argument)}"


def say(message: str, style: str = "") -> None:
    messages().print(Text(printable(message, keep="\n"), style), soft_wrap=True)


def say_error(message: str) -> None:
    text = Text.assemble(("error: ", "bold red"), printable(message, keep="\n"))
    messages().print(text, soft_wrap=True)


def wants_json(asked: bool) -> bool:
    return asked or not results().file.isatty()


def print_text(text: str) -> None:
    file = results().file
    file.write(text + "\n")
    file.flush()


def print_json(value: object) -> None:
    print_text(printable(orjson.dumps(value).decode()))


def print_result(value: object, as_json: bool, draw: Callable[[], RenderableType]) -> None:
    if wants_json(as_json):
        print_json(value)
    else:
        drawing = draw()
        results().print(drawing, soft_wrap=isinstance(drawing, Text))


def print_done(value: object, as_json: bool, sentence: str) -> None:
    print_result(value, as_json, lambda: styled(sentence))


def print_data(data: object, as_json: bool) -> None:
    print_result(data, as_json, lambda: highlighted(data))


def highlighted(value: object, *, indent: bool = True) -> Text:
    raw = orjson.dumps(value, option=orjson.OPT_INDENT_2 if indent else 0)
    text = Text(printable(raw.decode(), keep="\n"))
    return JSONHighlighter()(text) if len(text) < _MAX_HIGHLIGHTED_CHARACTERS else text


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    drawing = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        drawing.add_column(heading, overflow="fold")
    for row in rows:
        drawing.add_row(*(cell if isinstance(cell, Text) else styled(cell) for cell in row))
    return drawing
