import ast
import re
from pathlib import Path

import mesh.testing
from tests.index.shop import shop, workers

PAGE = Path(__file__).parents[2] / "docs" / "search.md"


async def test_the_examples_run(capsys):
    async with mesh.testing.connect("shop") as app, app.serve(workers):
        await app.deploy(shop(app))
        await app.request("order", {"value": 7}, id="A-1")
        await app.request("sale", {"shop": "north", "colour": "red", "cents": 990})
        for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S):
            code = compile(example, PAGE, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            await eval(code, {"app": app})
    printed = capsys.readouterr().out
    assert printed.startswith("A-1 completed {'value': 7}\nA-1\n0\n1 {'avg': {'cents': 990.0}")
