"""The YAML parser's errors, turned into the mistake that was likely made and its fix."""

import re
from typing import NamedTuple

from mesh.errors import Position
from mesh.flow.source.bounds import MAX_NESTING

_BARE_BRACES = re.compile(r"(?:^|[:,\[-])\s*(\{\{.*\}\}|\{[$@][\w.$-]+\})")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_OPEN_QUOTE = re.compile(r"""(?:^|[\s,\[{])(['"])""")
_INDENTING_TAB = re.compile(r"(?: *[-?:])* *\t")
_ALIAS = re.compile(r"\*([^\s,\[\]{}]{0,100})")
_LONGEST_LINE = 2000
_BACKSLASH_FIX = r"Write a backslash as \\, or put the text in single quotes."

# Words in the parser's message, and the fix for them.
_FIXES = {
    "`@'": "Put text that starts with @ in quotes, as in '@pipe'.",
    "unexpected character": "Put text that starts with this character in quotes.",
    "mapping values": "Check the indentation, and put text that holds ': ' in quotes.",
    "comments must be separated": "Put a space before the #.",
    "cannot start with '-'": "Put the - in quotes.",
    "escape": _BACKSLASH_FIX,
    "hexadecimal": _BACKSLASH_FIX,
    "consecutive comments": "Move this comment above its key.",
    "after single-quoted": "Put the whole text in quotes, and write a ' inside them as ''.",
    "after double-quoted": 'Put the whole text in quotes, and write a " inside them as \\".',
    "a BOM": "Delete the invisible character U+FEFF.",
}


class Explanation(NamedTuple):
    position: Position
    message: str
    fix: str | None = None


def explain(
    cause: str, position: Position, lines: list[str], latest: Position, parent: Position | None
) -> Explanation:
    """`latest` is where the last event stood, and `parent` the start of the open list or map."""
    line = lines[position.line - 1] if position.line <= len(lines) else ""
    if "recursion limit" in cause:
        return Explanation(position, f"the flow nests deeper than {MAX_NESTING} levels")
    if "unknown anchor" in cause:
        return unknown_alias(position, lines)
    if re.search(r"\btabs?\b|valid YAML whitespace", cause) and (tab := _tab(position, lines)):
        return Explanation(tab, "YAML does not allow a tab here", "Indent with spaces.")
    # A stray quote carries the parser on to a later line before it notices anything.
    first = latest.line if cause.endswith("quoted scalar") else position.line
    for number, suspect in enumerate(lines[first - 1 : position.line], first):
        start = position._replace(line=number)
        if braces := _BARE_BRACES.search(_without_quoted(suspect)):
            source = suspect[braces.start(1) : braces.end(1)]
            return needs_quotes(start._replace(column=braces.start(1) + 1), source)
        if number < position.line and (quote := _OPEN_QUOTE.search(_without_quoted(suspect))):
            return _open_quote(cause, start._replace(column=quote.end()), position)
    fix = next((fix for words, fix in _FIXES.items() if words in cause), None)
    nearby = lines[max(position.line - 3, 0) : position.line]
    if any("\xa0" in each for each in nearby[-2:]):
        fix = "There is a no-break space on this line or the one above. Use an ordinary space."
    elif line.startswith("```"):
        fix = "Delete Markdown's ``` lines."
    elif any(each.lstrip().startswith("//") for each in nearby):
        fix = "A comment starts with #, not with //."
    elif "{{" in _without_quoted(line):
        fix = "Put text that holds {{ }} in quotes."
    elif fix is None and parent and not cause.startswith(("unclosed", "mismatched")):
        fix = f"This was found in the list or map that starts on line {parent.line}."
    return Explanation(position, f"this is not valid YAML: {cause}", fix)


def needs_quotes(position: Position, source: str) -> Explanation:
    source = " ".join(source.split())[:200]
    quoted = source.replace("'", "''")
    message = f"without quotes, YAML reads {source} as a map"
    return Explanation(position, message, f"Write '{quoted}'.")


def unknown_alias(position: Position, lines: list[str]) -> Explanation:
    found = _ALIAS.search(lines[position.line - 1], position.column - 1)
    name = found[1] if found else ""
    return Explanation(
        position,
        f"the alias *{name} has no finished anchor before it",
        f"Mark an earlier value with &{name}, or put this text in quotes.",
    )


def _without_quoted(line: str) -> str:
    return _QUOTED.sub(lambda match: "_" * len(match[0]), line[:_LONGEST_LINE])


def _tab(position: Position, lines: list[str]) -> Position | None:
    """The first tab that indents, from this line on: the parser may point at a scalar's start."""
    for number, line in enumerate(lines[position.line - 1 :], position.line):
        found = _INDENTING_TAB.match(line)
        if found and (line.strip() or number == position.line):
            return Position(position.file, number, found.end())
    return None


def _open_quote(cause: str, quote: Position, end: Position) -> Explanation:
    if "indentation" in cause:
        message = f"the quote that opens here is not closed before line {end.line}"
        fix = "Close it, or indent the text's further lines deeper than its key."
        return Explanation(quote, message, fix)
    message = f"the quote that opens here runs to line {end.line}, which is not valid YAML: {cause}"
    return Explanation(quote, message, "Close it, or escape the quotes inside the text.")
