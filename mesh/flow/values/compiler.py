"""Compile the values of a flow: trees of maps, lists, literals, references, pipes and `{{ }}`.

Compiling never raises. A mistake is added to the context's problems, and the value throws an
`ExpressionError` if it is run all the same.
"""

import re
from collections import Counter
from collections.abc import Sequence

from mesh.errors import Position
from mesh.flow.source.node import Node
from mesh.flow.values.base import MISSING, Constant, Maps, Path, Reference, Value
from mesh.flow.values.braces import compile_reference, is_braced, read_term
from mesh.flow.values.computed import Computed, ComputedMaps
from mesh.flow.values.expressions.template import compile_template, is_template
from mesh.flow.values.pipes import compile_pipe
from mesh.flow.values.run import Closure, Run, constant, describe, expected
from mesh.flow.values.terms import Mistake, Source, Term, ValueContext, references_of
from mesh.jsondata import Json

_FREE_REPEATS = 2
"""How often a tree may hold the same reference before its size is measured."""
_TARGET = re.compile(r"(.*)\[([0-9]{1,9}|[_-])\]", re.DOTALL)
"""A key of `job.maps` with a suffix: `name[3]` keeps a list's first three items."""


def compile_value(node: Node, context: ValueContext) -> Value:
    """Whatever is wholly literal gives a `Constant`."""
    tree = _Tree(context, job=False)
    term = tree.compile(node, 0, None)
    if tree.is_literal and not tree.refusal:
        return Constant(node.plain(), node.position)
    return Computed(tree.whole(term), node.position)


def compile_maps(node: Node, context: ValueContext, *, job: bool = False) -> Maps:
    """A `maps` block: a map, or one value that gives an object. `job` is for `job.maps`."""
    if node.value is None:
        node = Node({}, node.position)
    tree = _Tree(context, job=job)
    term = tree.whole(tree.compile(node, 0, ()))
    if isinstance(node.value, dict) and "@pipe" not in node.value and not tree.refusal:
        return ComputedMaps(term, node.position, tree.leaves)
    source = Source(node.position, node.value if isinstance(node.value, str) else "maps")
    if not tree.refusal and (tree.is_literal or isinstance(node.value, list)):
        message = f"maps must be a map, not {describe(node.plain())}"
        term = source.refuse(context, Mistake(message, "write `key: value` lines under it"))
    return ComputedMaps(
        term._replace(closure=_as_object(term.closure, source)), node.position, None
    )


def payload_field(value: Value) -> str | None:
    """The dotted path, if the value is nothing but a read of one field of the signal payload."""
    if not isinstance(value, Computed) or not value.plain_read:
        return None
    (reference,) = value.references
    own_output = reference.activity is None and reference.part == "output.data"
    keys = [str(key) for key in reference.path]
    spellable = all(key and "." not in key and not re.fullmatch(r"-\d+", key) for key in keys)
    if keys and spellable and (own_output or reference.part == "hook.data"):
        return ".".join(keys)
    return None


def payload_value(path: tuple[str, ...], position: Position) -> Value:
    """A value that reads this path of the signal payload, or gives `MISSING`."""
    return Computed(read_term(position, None, "hook.data", list(path)), position)


class _Tree:
    def __init__(self, context: ValueContext, *, job: bool) -> None:
        self.context, self.job = context, job
        self.is_literal = True
        self.refusal: Term | None = None
        self.leaves: list[tuple[Path, Term]] = []
        self._reads: Counter[object] = Counter()

    def compile(self, node: Node, depth: int, path: tuple[str, ...] | None) -> Term:
        """`path` is where the node stands in job data; None inside a leaf, such as a list."""
        value = node.value
        if isinstance(value, dict) and "@pipe" not in value:
            term = self._object(value, depth, path)
            if value:
                return term
        elif isinstance(value, list):
            term = _list_term([self.compile(child, depth + 1, None) for child in value])
        else:
            term = self._leaf(node, depth)
        if path:
            self.leaves.append((path, term))
        return term

    def whole(self, term: Term) -> Term:
        """The root's term, or one that throws if any part of the tree was refused."""
        if self.refusal:
            return self.refusal._replace(references=term.references)
        return term

    def _object(self, nodes: dict[str, Node], depth: int, path: tuple[str, ...] | None) -> Term:
        terms: dict[str, Term] = {}
        for key, node in nodes.items():
            position = node.key_position or node.position
            target = _TARGET.fullmatch(key) if self.job and path is not None else None
            if key == "@reduce":
                fix = "put it in a '@pipe', after a row [collection, seed]"
                self._refuse(position, "'@reduce' is a row of a pipe", fix)
            elif target is None or path is None:
                terms[key] = self.compile(node, depth + 1, None if path is None else (*path, key))
            elif target[2] in "_-":
                fix = "map the values to ordinary keys of the job data"
                self._refuse(position, f"side fields, as in '{key}', are not supported", fix)
            else:
                term = terms[target[1]] = _first(self.compile(node, depth + 1, None), target[2])
                self.leaves.append(((*path, target[1]), term))
        return _object_term(terms)

    def _leaf(self, node: Node, depth: int) -> Term:
        value = node.value
        if isinstance(value, str) and is_template(value):
            term = compile_template(value, node.position, self.context)
            source = Source(node.position, value)
        elif isinstance(value, str) and is_braced(value) and not value.startswith("{@"):
            term = compile_reference(value, node.position, self.context)
            source = Source(node.position, value)
        elif isinstance(value, dict) or (isinstance(value, str) and is_braced(value)):
            term, source = compile_pipe(node, self.context)
        else:
            return Term(constant(value), is_constant=True)
        self.is_literal = False
        if term.plain_read and not self._repeats(term.references[0]):
            return term
        if term.plain_read:
            # Passing data on is free, but a tree that holds it many times could outgrow the limit.
            term = term._replace(builds=True)
        return term._replace(closure=source.finish(term, depth), cost=0)

    def _repeats(self, reference: Reference) -> bool:
        key = (reference.activity, reference.part, reference.path)
        self._reads[key] += 1
        return self._reads[key] > _FREE_REPEATS

    def _refuse(self, position: Position, message: str, fix: str) -> None:
        self.refusal = Source(position, "this value").refuse(self.context, Mistake(message, fix))


def _object_term(terms: dict[str, Term]) -> Term:
    closures = tuple((key, term.closure) for key, term in terms.items())

    def build(run: Run) -> Json:
        result = {}
        for key, closure in closures:
            if (value := closure(run)) is not MISSING:
                result[key] = value
        return result

    return _branch(build, list(terms.values()))


def _list_term(terms: list[Term]) -> Term:
    closures = tuple(term.closure for term in terms)
    return _branch(
        lambda run: [None if (value := closure(run)) is MISSING else value for closure in closures],
        terms,
    )


def _branch(closure: Closure, terms: Sequence[Term]) -> Term:
    cost, is_constant = 1 + sum(term.cost for term in terms), all(t.is_constant for t in terms)
    return Term(closure, references_of(terms), cost, is_constant=is_constant)


def _first(term: Term, count_text: str) -> Term:
    closure, count = term.closure, int(count_text)

    def first(run: Run) -> Json:
        value = closure(run)
        return value[:count] if type(value) is list else value

    return term._replace(closure=first, plain_read=False)


def _as_object(closure: Closure, source: Source) -> Closure:
    def as_object(run: Run) -> Json:
        value = closure(run)
        if value is MISSING:
            return {}
        if type(value) is not dict:
            raise source.error(expected("an object for maps", value))
        return value

    return as_object
