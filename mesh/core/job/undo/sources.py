"""What the leaves of a step's maps read, as the write log needs to know and to keep it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import get_args

from mesh.core.format.base import replace
from mesh.core.format.steps import Derived, Output
from mesh.core.format.undo import Rerun
from mesh.core.job.scope import StepScope
from mesh.core.job.undo.write_log import data_read, reads_dependent_data
from mesh.flow.values.base import Builtin, Leaf, Reference
from mesh.jsondata import Object

_BUILTINS = frozenset(get_args(Builtin))


def is_redoable(scope: StepScope, name: str) -> bool:
    """Whether a retry may replace this output. A later round of a loop is a cycle's input."""
    output = scope.output(name)
    return name in scope.job.graph.undoable and output is not None and not output.round


def is_dependent(scope: StepScope, leaf: Leaf) -> bool:
    return (
        any(is_redoable(scope, _activity(scope, each)) for each in leaf.references)
        or reads_derived(scope, leaf.references)
        or reads_dependent_data(scope.job, leaf.references)
    )


def reads_derived(scope: StepScope, references: Iterable[Reference]) -> bool:
    outputs = ((scope.output(_activity(scope, each)), each) for each in references)
    return any(output and _derived_read(output, [reference]) for output, reference in outputs)


def passed_on(scope: StepScope, leaf: Leaf) -> Derived | None:
    """If the leaf only passes derived keys on: those that it gives."""
    if not leaf.is_plain_read or (reference := leaf.references[0]).part != "output.data":
        return None
    output = scope.output(_activity(scope, reference))
    if output is None or output.derived is None:
        return None
    if not leaf.path and not reference.path:
        return output.derived
    if len(leaf.path) != 1 or len(reference.path) != 1:
        return None
    origin = output.derived.keys.get(str(reference.path[0]))
    return Derived({leaf.path[0]: origin}) if origin else None


def whole_rerun(scope: StepScope, leaves: Sequence[Leaf], output: int) -> Rerun:
    """For a step that can be done again. Its undo entry keeps all that it can see anyway."""
    paths = [leaf.path for leaf in leaves]
    return Rerun(
        scope.current.id, paths, data_read(_references(leaves)), scope.visible, output=output
    )


def rerun_of(scope: StepScope, leaves: Sequence[Leaf], pending: bool) -> Rerun:
    """It holds copies of the parts that the leaves read, so that a sum over a thousand replies does
    not keep those replies."""
    own, references, visible, copies = scope.current, _references(leaves), {}, {}
    read: dict[str, list[Reference]] = {own.id: [], own.place.loop or own.id: []}
    for reference in references:
        read.setdefault(_activity(scope, reference), []).append(reference)
    for name, of_activity in read.items():
        if name != own.id and is_redoable(scope, name):
            visible[name] = scope.visible[name]
        elif (output := scope.output(name)) is not None:
            copies[name] = _copy(output, of_activity)
    paths, version = [leaf.path for leaf in leaves], scope.job.head.version
    return Rerun(own.id, paths, data_read(references), visible, copies, version, pending=pending)


def _references(leaves: Sequence[Leaf]) -> list[Reference]:
    return [reference for leaf in leaves for reference in leaf.references]


def _activity(scope: StepScope, reference: Reference) -> str:
    """Empty for a built-in name."""
    return "" if reference.part in _BUILTINS else reference.activity or scope.current.id


def _derived_read(output: Output, references: Sequence[Reference]) -> Derived | None:
    """The part of an output's `derived` that these references read."""
    if output.derived is None or not (paths := _paths(references, "output.data")):
        return None
    part = Derived(_parts(output.derived.keys, paths), output.derived.whole)
    return part if part.keys or part.whole else None


def _paths(references: Sequence[Reference], part: str) -> list[Sequence[str | int]]:
    return [each.path if each.part else () for each in references if each.part in (part, None)]


def _copy(output: Output, references: Sequence[Reference]) -> Output:
    """Without the derived keys' values, which the write log gives."""
    data, hook, derived = output.data, output.hook, _derived_read(output, references)
    if data is not None:
        data = _parts(data, _paths(references, "output.data"))
        data = {key: data[key] for key in data if derived is None or key not in derived.keys}
    if hook is not None:
        hook = _parts(hook, _paths(references, "hook.data"))
    return replace(output, data=data, hook=hook, derived=derived)


def _parts(data: Object, paths: Iterable[Sequence[str | int]]) -> Object:
    keys = {path[0] if path else None for path in paths}
    return data if None in keys else {key: data[key] for key in data if key in keys}


def with_derived(output: Output, values: Mapping[int, Object]) -> Output:
    """The output with the values that these rows of the write log give, in place of its own."""
    if output.derived is None:
        return output
    data, keys, whole = dict(output.data or {}), dict(output.derived.keys), output.derived.whole
    if whole is not None and whole in values:
        keys |= {key: (whole, key) for key in values[whole]}
    for key, (row, name) in keys.items():
        if name in values.get(row, ()):
            data[key] = values[row][name]
        elif row in values:
            data.pop(key, None)
    return replace(output, data=data, derived=Derived(keys, whole))
