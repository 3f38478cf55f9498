"""Writes the JSON Schemas in `schemas/`: `python -m tools.schemas schemas`."""

import json
import sys
from pathlib import Path

from mesh.envelope import StreamData
from mesh.flow.editor_schema import flow_schema
from mesh.jsondata import Object


def schemas() -> dict[str, Object]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        "flow.schema.json": flow_schema(),
        "stream-data.schema.json": dialect | StreamData.model_json_schema(),
    }


if __name__ == "__main__":
    for name, schema in schemas().items():
        text = json.dumps(schema, indent=2, ensure_ascii=False) + "\n"
        Path(sys.argv[1], name).write_text(text, encoding="utf-8")
