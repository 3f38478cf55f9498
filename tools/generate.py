"""Write every generated file of this repository: `python -m tools.generate`."""

import json
from collections.abc import Callable
from pathlib import Path

from mesh.envelope import StreamData
from mesh.flow.editor_schema import flow_schema
from mesh.jsondata import Object
from tools import functions_page, lifecycle_page

ROOT = Path(__file__).parent.parent
_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def _json(schema: Object) -> str:
    return json.dumps(schema, indent=2, ensure_ascii=False) + "\n"


GENERATED: dict[str, Callable[[str], str]] = {
    "schemas/flow.schema.json": lambda _: _json(flow_schema()),
    "schemas/stream-data.schema.json": lambda _: _json(_DIALECT | StreamData.model_json_schema()),
    "docs/functions.md": lambda _: functions_page.render(),
    "docs/architecture.md": lifecycle_page.render,
}
"""For each file, a function from its present text to the text that it should have. So a function
may replace just one block of a page that is otherwise written by hand."""


def outdated(root: Path = ROOT) -> dict[str, str]:
    """The new text of each file that is missing or out of date."""
    found = {}
    for name, generate in GENERATED.items():
        present = (root / name).read_text("utf-8") if (root / name).exists() else ""
        if (text := generate(present)) != present:
            found[name] = text
    return found


def main(root: Path = ROOT) -> None:
    for name, text in outdated(root).items():
        (root / name).write_text(text, "utf-8", newline="\n")
        print(f"Wrote {name}")


if __name__ == "__main__":
    main()
