"""Problems in files, shown with their source lines."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from mesh.cli.render.output import printable
from mesh.errors import Problem

_MAX_SOURCE_BYTES = 2 * 1024 * 1024
_CHARACTERS_AROUND = 70


def print_problems(problems: Iterable[Problem], console: Console) -> None:
    lines_of = cache(_lines)
    for problem in problems:
        position, colour = problem.position, "red" if problem.severity == "error" else "yellow"
        text = Text.assemble(
            (printable(f"{position}: "), "bold"),
            (f"{problem.severity}: ", f"bold {colour}"),
            printable(problem.message, keep="\n"),
        )
        if position.line and position.line <= len(lines := lines_of(position.file)):
            line, column = lines[position.line - 1], max(position.column - 1, 0)
            before = printable(
                line[max(column - _CHARACTERS_AROUND, 0) : column].replace("\t", " ")
            )
            after = printable(line[column : column + _CHARACTERS_AROUND].replace("\t", " "))
            text.append(f"\n{position.line:>5} | ", "dim").append(before + after)
            text.append("\n      | ", "dim").append(" " * cell_len(before) + "^", f"bold {colour}")
        if problem.fix:
            text.append("\n  " + printable(problem.fix, keep="\n"), "green")
        console.print(text, soft_wrap=True)


def _lines(name: str) -> list[str]:
    try:
        with Path(name).open("rb") as file:
            raw = file.read(_MAX_SOURCE_BYTES)
    except OSError:
        return []
    text = raw.decode(json.detect_encoding(raw), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
