"""`mesh init`."""

import json
import re
import shlex
from importlib.resources import files
from pathlib import Path
from string import Template

from mesh.cli.failure import WRONG_CALL, Failure
from mesh.cli.options import COMMON, Common
from mesh.cli.render.output import print_result, printable
from mesh.flow.editor_schema import flow_schema
from mesh.names import APP_RULE, is_app_id

_TEMPLATES = ("flow.yaml", "workers.py", "test_flow.py", "README.md")


def init(folder: Path = Path(), /, *, common: Common = COMMON) -> None:
    """Create a small working project.

    Args:
        folder: Where to put it. The app is named after it, unless --app names it.
    """
    from_folder = re.sub(r"[^A-Za-z0-9_-]+", "-", folder.resolve().name).strip("-_")[:64]
    app = common.app or from_folder or "hello"
    if not is_app_id(app):
        raise Failure(f"{app!r} cannot be an app's name: {APP_RULE}", WRONG_CALL)
    contents = {name: _filled(name, app) for name in _TEMPLATES}
    contents["flow.schema.json"] = json.dumps(flow_schema(), indent=2) + "\n"

    created, kept = [], []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in contents.items():
            try:
                with (folder / name).open("x", encoding="utf-8") as file:
                    file.write(text)
                created.append(name)
            except FileExistsError:
                kept.append(name)
    except OSError as error:
        raise Failure(f"cannot create {error.filename}: {error.strerror}") from None

    lines = [f"Created {folder / name}" for name in created]
    lines += [f"Kept {folder / name}, which was there already" for name in kept]
    lines += ["", "Try it:"] + [f"  cd {shlex.quote(str(folder))}"] * (folder != Path())
    lines.append("""  mesh run flow.yaml --workers workers.py --data '{"name": "Ada"}'""")
    print_result(
        {"app": app, "folder": str(folder), "created": created, "kept": kept},
        common.json,
        lambda: "\n".join(map(printable, lines)),
    )


def _filled(name: str, app: str) -> str:
    template = files("mesh.cli") / "template" / f"{name}.txt"
    return Template(template.read_text(encoding="utf-8")).safe_substitute(app=app)
