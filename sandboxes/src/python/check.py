"""Compiles files and imports their modules, and prints one JSON line for each problem."""

import importlib
import json
import os
import sys
import traceback
from typing import List, Optional, TextIO, Tuple


def report(channel: TextIO, on_import: bool, text: str) -> None:
    channel.write(json.dumps({"on_import": on_import, "text": text}) + "\n")
    channel.flush()


def describe(error: BaseException, root: str) -> str:
    """The error, after the project's own lines that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [
        f"{frame.filename[len(root) :]}:{frame.lineno}: {frame.line}\n"
        for frame in frames
        if frame.filename.startswith(root)
    ]
    summary = traceback.format_exception_only(type(error), error)
    return "".join(lines[-3:] + summary).replace(root, "").strip()


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as order:
        files: List[Tuple[str, Optional[str]]] = json.load(order)
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    root = os.getcwd()
    sys.path[0] = root
    compiles = True
    for path, _ in files:
        try:
            with open(path, "rb") as source:
                compile(source.read(), path, "exec", dont_inherit=True)
        except SyntaxError as error:
            compiles = False
            line = (error.text or "").rstrip()
            report(channel, False, f"{path}:{error.lineno}: {error.msg}\n{line}".strip())
        except (ValueError, RecursionError, MemoryError) as error:
            compiles = False
            report(channel, False, f"{path}: {error}")
    for _, module in files if compiles else []:
        try:
            if module:
                importlib.import_module(module)
        except BaseException as error:  # noqa: BLE001 - a module may also exit.
            report(channel, True, describe(error, root + "/"))
    # Threads that a module started must not hold the answer up.
    os._exit(0)


if __name__ == "__main__":
    main()
