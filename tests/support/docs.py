"""Running the Python examples of a page of the manual."""

import ast
import asyncio
import inspect
import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_FILE_NAME = re.compile(r"# (\S+\.\w+)\n")


async def run_page(name, **names):
    """Run a page's `python` blocks in order and in one namespace, which is returned.

    They may use `await` at the top level; one that does not runs in a thread, so it may block. A
    block in another language whose first line is a comment such as `# shop.yaml` is written to
    that file in the working directory.
    """
    path = DOCS / name
    text, namespace = path.read_text(), {"__name__": "example", **names}
    for block in _BLOCK.finditer(text):
        language, source = block.groups()
        if language == "python":
            # Blank lines in front make a traceback name the line of the page.
            placed = "\n" * text.count("\n", 0, block.start(2)) + source
            code = compile(placed, str(path), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if code.co_flags & inspect.CO_COROUTINE:
                await eval(code, namespace)
            else:
                await asyncio.to_thread(exec, code, namespace)
        elif file := _FILE_NAME.match(source):
            Path(file[1]).write_text(source)
    return namespace
