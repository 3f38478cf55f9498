"""Jinja's parser, used for one expression at a time."""

from collections.abc import Collection

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.parser import Parser

from mesh.flow.values.run import shorten
from mesh.flow.values.terms import Mistake

MAX_EXPRESSION_DEPTH = 100

_ENVIRONMENT = Environment()
_HABITS = (
    ("&&", "write 'and'"),
    ("||", "write 'or'"),
    ("===", "write '=='"),
    ("!==", "write '!='"),
    ("??", "write a | default(b)"),
    ("?", "write a if test else b"),
    ("$", "inside {{ }} the names are input, output, error, job and the activities' ids"),
    ("@", "inside {{ }} a function is called by its name alone: string.trim(text)"),
    (" = ", "write '==' to compare"),
    ("!", "write 'not'"),
)


def parse(text: str) -> nodes.Expr:
    """Raises `Mistake`."""
    too_deep = Mistake(
        f"the expression nests deeper than {MAX_EXPRESSION_DEPTH} operations",
        "split it, or move the work to a worker",
    )
    if not text.strip():
        raise Mistake("the expression is empty", "for literal braces write {{ '{{' }}")
    try:
        parser = Parser(_ENVIRONMENT, text, state="variable")
        tree = parser.parse_expression()
        if not parser.stream.eos:
            parser.fail(f"unexpected {parser.stream.current.value!r}")
    except (TemplateSyntaxError, SyntaxError, ValueError) as error:
        # Jinja adds a line number of its own, which is not the file's.
        cause = str(error).partition("\n")[0]
        cause = cause.replace("'end of template'", "end").replace("end of template", "end")
        fix = next((fix for mark, fix in _HABITS if mark in text), "see docs/expressions.md")
        raise Mistake(f"cannot read {{{{{shorten(text, 80)}}}}}: {cause}", fix) from None
    except RecursionError:
        raise too_deep from None
    level: list[nodes.Node] = [tree]
    for _ in range(MAX_EXPRESSION_DEPTH):
        level = [child for node in level for child in node.iter_child_nodes()]
        if not level:
            return tree
    raise too_deep


def unspellable_activity(text: str, activities: Collection[str]) -> Mistake | None:
    """The real cause of a failure, if the expression names an activity such as `send-mail`."""
    for name in activities:
        if not name.isidentifier() and f"{name}." in text:
            renamed = "".join(letter if letter.isalnum() else "_" for letter in name)
            return Mistake(
                f"the activity id '{name}' cannot be written in an expression, "
                "where a name is letters, digits and '_', and '-' subtracts",
                f"rename the activity to {'_' * renamed[0].isdigit()}{renamed}, "
                f"or use a reference such as {{{name}.output.data.x}}",
            )
    return None
