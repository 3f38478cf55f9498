"""Running mypy on a program whose wrong lines end in a comment with the error's code."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def assert_marked_errors(program, folder):
    (path := folder / "program.py").write_text(program)
    # In the project's folder, mypy has the cache of its run over the package.
    command = [sys.executable, "-m", "mypy", str(path)]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    lines = enumerate(program.splitlines(), 1)
    expected = [(str(number), line.partition("# ")[2]) for number, line in lines if "# " in line]
    assert re.findall(r"(?m):(\d+): error: .*\[(\S+)\]$", report) == expected, report
