"""The commands and the console use the client's operations, and not what those are built on.

import-linter checks their imports. This checks the attributes that lead below the client.
"""

import ast

import pytest

from tests.cli.support import ROOT

INTERNAL = {"backend", "transport", "catalog", "journal", "head", "details"}


@pytest.mark.parametrize("package", ["cli", "console"])
def test_no_attribute_leads_below_the_client(package):
    files = list((ROOT / "mesh" / package).rglob("*.py"))
    found = [
        f"{file.relative_to(ROOT)}:{node.lineno}: .{node.attr}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and node.attr.lstrip("_") in INTERNAL
    ]
    assert files
    assert found == []
