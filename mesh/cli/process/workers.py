"""Importing the user's workers, from files or modules."""

import importlib
import importlib.util
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import mesh
from mesh import Workers
from mesh.cli.failure import WRONG_CALL, Failure
from mesh.cli.render.output import reserve_standard_output
from mesh.errors import MeshError, Position, Problem
from mesh.names import closest

DRAIN_SECONDS = 5.0
"""`run` and `dev` give handlers less time to finish than `serve` does."""
LIFESPAN_SECONDS = 3.0
"""How long `run` and `dev` wait for the workers' lifespan to start."""


def load_workers(sources: Iterable[str]) -> list[Workers]:
    """Every `Workers` with a handler that these `FILE`, `MODULE` or `…:NAME` sources hold."""
    reserve_standard_output()
    _search_first(Path.cwd())
    found: dict[Workers, str] = {}
    for source in sources:
        place, name = split_source(source)
        for variable, workers in _workers_in(_import(place), place, name).items():
            found.setdefault(workers, f"{place}:{variable}")
    owners: dict[str, str] = {}
    for workers, owner in found.items():
        for topic in workers.handlers:
            if owners.setdefault(topic, owner) != owner:
                message = f"both {owners[topic]} and {owner} serve {topic}; name one in --workers"
                raise Failure(message, WRONG_CALL)
    return list(found)


def topics_of(workers: Iterable[Workers]) -> list[str]:
    return sorted(topic for each in workers for topic in each.handlers)


def split_source(source: str) -> tuple[str, str | None]:
    place, _, name = source.rpartition(":")
    return (place, name) if place and name.isidentifier() else (source, None)


def is_file(place: str) -> bool:
    return place.endswith(".py") or not all(part.isidentifier() for part in place.split("."))


def _workers_in(module: ModuleType, place: str, name: str | None) -> dict[str, Workers]:
    found = {key: value for key, value in vars(module).items() if isinstance(value, Workers)}
    if not found:
        raise Failure(
            f"{place} holds no mesh.Workers; add `workers = mesh.Workers()` at its top level, "
            "and `@workers.on(TOPIC)` to each handler",
            WRONG_CALL,
        )
    if name is not None and name not in found:
        raise Failure(f"{place} has no Workers named {name}; it has {', '.join(found)}", WRONG_CALL)
    found = {key: each for key, each in found.items() if name in (None, key) and each.handlers}
    if not found:
        raise Failure(f"the Workers in {place} have no handler: use `.on(TOPIC)`", WRONG_CALL)
    return found


def _import(place: str) -> ModuleType:
    path = Path(place)
    if is_file(place) and not path.is_file():
        guess = closest(path.name, (each.name for each in path.parent.glob("*.py")))
        advice = f"; did you mean {path.with_name(guess)}?" if guess else ""
        raise Failure(f"--workers: there is no file {place}{advice}", WRONG_CALL)
    # Cached bytecode would hide an edit that keeps the size and falls in the same second.
    writes_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return _import_file(path.resolve()) if is_file(place) else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            raise Failure(f"--workers: there is no module {place}", WRONG_CALL) from None
        message = f"the workers in {place} could not be imported"
        raise Failure(message, problems=[_problem(error, place)]) from None
    finally:
        sys.dont_write_bytecode = writes_no_bytecode


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def package_root(path: Path) -> Path:
    """The folder from which a file is imported: its own, or the one that holds its package."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return root


def _import_file(path: Path) -> ModuleType:
    root = package_root(path)
    _search_first(root)
    if root != path.parent:
        sys.path.append(str(path.parent))
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if not is_file(name) and (known := importlib.util.find_spec(name)) is not None:
        if known.origin and Path(known.origin).resolve() == path:
            return importlib.import_module(name)
        # Another module has this name: a second workers.py, or one of Python's own.
        name = f"{name}_{len(sys.modules)}"
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _problem(error: BaseException, place: str) -> Problem:
    """The error, placed at the innermost line of its traceback that is in the user's code."""
    if isinstance(error, SyntaxError) and error.filename:
        position = Position(_shown(error.filename), error.lineno or 0, error.offset or 1)
        return Problem(position, f"{type(error).__name__}: {error.msg}")
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    foreign = ("<", *(folder + os.sep for folder in (*libraries, *mesh.__path__)))
    position = Position(place)
    for frame in traceback.extract_tb(error.__traceback__):
        if not frame.filename.startswith(foreign):
            position = Position(_shown(frame.filename), frame.lineno or 0, (frame.colno or 0) + 1)
    cause = str(error) if isinstance(error, MeshError) else f"{type(error).__name__}: {error}"
    return Problem(position, cause)


def _shown(file: str) -> str:
    path = Path(file)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
