"""The files of one flow: the only place where loading touches the disk."""

import json
import os
import re
from pathlib import Path

from mesh.errors import Position, Problem
from mesh.flow.source.bounds import MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES, refuse
from mesh.flow.source.node import Node
from mesh.flow.wording import suggest

TEXT_NAME = "<flow>"
_SUFFIXES = (".yaml", ".yml", ".json")


class Files:
    """Reads each file once. A file's name is its path as the caller would type it."""

    def __init__(self, problems: list[Problem]) -> None:
        self.sources: dict[str, str] = {}
        self._problems = problems
        self.trees: dict[str, Node] = {}
        self._folder: Path | None = None

    def read_main(self, path: str) -> Node:
        self._folder = Path(path).parent
        return self._read(path, Position(path))

    def read_text(self, text: str, name: str = TEXT_NAME) -> Node:
        from mesh.flow.source.yaml_reader import read_yaml  # restoring a flow needs no YAML parser

        if len(text) > MAX_FILE_BYTES:
            refuse(Position(name), f"the flow is larger than {MAX_FILE_BYTES >> 20} MiB")
        text = self.sources[name] = re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))
        self.trees[name] = read_yaml(text, name, self._problems)
        return self.trees[name]

    def include(self, reference: str, position: Position) -> Node:
        """The file that a `$ref` at this position names."""
        if "://" in reference or reference.startswith(("//", "\\\\")):
            fix = "Save the file beside the flow, and refer to it by a relative path."
            refuse(position, f"$ref never reaches the network: {reference}", fix)
        if self._folder is None:
            fix = "Load the flow from its file, or write the value in place."
            refuse(position, "only a flow that is read from a file can $ref another file", fix)
        if Path(reference).anchor:
            refuse(position, "$ref takes a path relative to the file that holds it")
        if Path(reference).suffix.lower() not in _SUFFIXES:
            refuse(position, f"$ref reads only .yaml, .yml and .json files, not {reference}")
        name = os.path.normpath(Path(position.file).parent / reference.replace("\\", "/"))
        for known, tree in self.trees.items():
            if os.path.normpath(known) == name:
                return tree
        if len(self.sources) >= MAX_FILES:
            refuse(position, f"a flow may have at most {MAX_FILES} files")
        return self._read(name, position)

    def relative_names(self) -> dict[str, str]:
        """Each file's name as seen from the main file's folder."""
        return {
            name: Path(os.path.relpath(name, self._folder)).as_posix() if self._folder else name
            for name in self.sources
        }

    def _read(self, name: str, asked_at: Position) -> Node:
        path = Path(name)
        try:
            if not path.is_file():
                if path.exists():
                    refuse(asked_at, f"{name} is not a regular file")
                refuse(asked_at, f"there is no file {name}", _nearby(path))
            with path.open("rb") as file:
                raw = file.read(MAX_FILE_BYTES + 1)
        except (OSError, ValueError) as error:
            refuse(asked_at, f"cannot read {name}: {getattr(error, 'strerror', error)}")
        if len(raw) > MAX_FILE_BYTES:
            fix = "Move graphs or schemas to other files, and include them with $ref."
            refuse(asked_at, f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB", fix)
        if len(raw) + sum(map(len, self.sources.values())) > MAX_TOTAL_BYTES:
            refuse(asked_at, f"the flow's files hold more than {MAX_TOTAL_BYTES >> 20} MiB")
        try:
            text = raw.decode(json.detect_encoding(raw))
        except UnicodeDecodeError as error:
            lines = raw[: error.start].split(b"\n")
            position = Position(name, len(lines), len(lines[-1]) + 1)
            refuse(position, "this is not UTF-8 or UTF-16 text", "Save the file as UTF-8.")
        return self.read_text(text, name)


def _nearby(path: Path) -> str | None:
    names = [each.name for each in path.parent.glob("*") if each.suffix in _SUFFIXES]
    return suggest(path.name, names, "files in that folder")
