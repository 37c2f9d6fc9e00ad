"""Describes the Python that runs it, as one line of JSON."""

import json
import os
import pkgutil
import platform
import sys

# A grading run imports it, so its bytecode should be there.
import unittest  # noqa: F401

import pytest

# The shell's own, and those that each command sets for itself.
PASSING = ("_", "PWD", "OLDPWD", "SHLVL", "PYTHONPYCACHEPREFIX", "PYTHONHASHSEED")


def main() -> None:
    tree = os.getcwd() + "/"
    outside = [
        path
        for path in sys.path[1:]
        if not (path + "/").startswith(tree) or "site-packages" in path
    ]
    modules = {module.name for module in pkgutil.iter_modules(outside)}
    described = {
        "program": sys.executable,
        "env": sorted(pair for pair in os.environ.items() if pair[0] not in PASSING),
        "versions": f"Python {platform.python_version()}, pytest {pytest.__version__}",
        "modules": sorted(modules.union(sys.builtin_module_names)),
    }
    print("\n" + json.dumps(described))


if __name__ == "__main__":
    main()
