"""Noticing that files have changed. Polling works on mounted and shared folders too."""

import asyncio
import importlib.util
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from mesh.cli.process.workers import is_file, package_root, split_source

Stamps = dict[str, tuple[int, int]]
"""Each file's modification time and size."""

_POLL_SECONDS = 0.2
_IGNORED = ("__pycache__", "node_modules", "site-packages")


def stamps(files: Iterable[str]) -> Stamps:
    found = {}
    for file in files:
        with suppress(OSError):
            status = Path(file).stat()
            found[file] = (status.st_mtime_ns, status.st_size)
    return found


def code_folders(sources: Iterable[str]) -> set[Path]:
    """Where the workers' code may lie: the working folder, and wherever each source is."""
    folders = set()
    for source in sources:
        place = split_source(source)[0]
        folders.add(Path.cwd())
        if is_file(place):
            folders.add(package_root(Path(place).resolve()))
        elif (spec := importlib.util.find_spec(place.partition(".")[0])) and spec.origin:
            folders.add(Path(spec.origin).parent)
    return {each for each in folders if not folders.intersection(each.parents)}


def code_stamps(folders: Iterable[Path]) -> Stamps:
    return stamps(file for folder in folders for file in _python_files(folder))


def _python_files(folder: Path) -> Iterator[str]:
    for parent, children, names in os.walk(folder):
        if "pyvenv.cfg" in names and parent != str(folder):
            children.clear()
            continue
        children[:] = [name for name in children if name[0] != "." and name not in _IGNORED]
        for name in names:
            if name.endswith(".py") and name[0] != ".":
                yield f"{parent}{os.sep}{name}"


async def pause_after(look: Callable[[], Stamps]) -> Stamps:
    """Take the stamps, then sleep: enough for an editor to save, and longer in a large tree."""
    began = time.monotonic()
    found = await asyncio.to_thread(look)
    await asyncio.sleep(max(_POLL_SECONDS, 5 * (time.monotonic() - began)))
    return found
