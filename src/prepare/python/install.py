"""Makes a virtual environment for the project in the working folder. It runs in a sandbox.

Dependencies are as of the base commit's date. Where that cannot work, because the interpreter is
younger than they are or the index gives no dates, later ones serve. On failure it prints the cause.
"""

import glob
import json
import os
import re
import subprocess
import sys
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

# The first pytest that works on each Python from 3.8.
OLDEST_PYTEST = ["4.6", "6.1", "6.2.5", "7.2", "7.4", "8.3", "8.4"]

# Earlier releases of the build back ends cannot install in place.
OLDEST_TOOLS = "2023-01-01"
BUILD_TOOLS = ["setuptools", "wheel"]

# Found among development requirements, slow to install, and of no use to tests.
CHORES = re.compile(
    r"(?i)(sphinx|myst|mkdocs|furo|twine|tox|nox|pre[-_]commit|black|flake8|ruff|isort|pylint|zest)"
)
EXTRA = re.compile(r"""extra\s*==\s*["']([^"']+)["']""")
TEST_LIST = re.compile(r"(?i)test")
DEVELOPMENT_LIST = re.compile(r"(?i)(?<![a-z])(dev|develop|development|ci)(?![a-z])")


class Installer:
    def __init__(self, order: Dict[str, Any]) -> None:
        self.order = order
        self.complaint = ""
        date = order["date"]
        interpreter_settled = f"{2012 + sys.version_info[1]}-10-01"
        self.tools_date = date and max(date, OLDEST_TOOLS, interpreter_settled)
        self.dates: List[Optional[str]] = list(dict.fromkeys([date, self.tools_date, None]))

    def uv(self, *arguments: str) -> bool:
        settings = {
            "UV_DEFAULT_INDEX": self.order["index"],
            "UV_LINK_MODE": "copy",
            "UV_NO_CONFIG": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "VIRTUAL_ENV": self.order["venv"],
        }
        done = subprocess.run(
            [self.order["uv"], *arguments],
            env={**os.environ, **settings},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        print("uv", *arguments, "\n" + done.stdout[-2000:], file=sys.stderr)
        if done.returncode:
            self.complaint = done.stdout[-400:]
        return done.returncode == 0

    def install(self, arguments: List[str], dates: List[Optional[str]]) -> bool:
        """Tries each date in turn."""
        tools = [f"--exclude-newer-package={name}={self.tools_date}" for name in BUILD_TOOLS]
        limits = [[f"--exclude-newer={date}", *tools] if date else [] for date in dates]
        return any(self.uv("pip", "install", *limit, *arguments) for limit in limits)

    def require(self, has_worked: bool) -> None:
        if not has_worked:
            print(self.complaint)
            sys.exit(1)

    def add_the_rest(self, requirements: List[str]) -> None:
        """Extras may exclude each other, or not install here. Each that does is worth having."""
        if requirements and not self.install(requirements, self.dates[:1]):
            for requirement in requirements:
                self.install([requirement], self.dates)

    def run(self) -> None:
        venv = self.order["venv"]
        self.require(self.uv("venv", "--allow-existing", "--python", sys.executable, venv))
        later = self.dates[1:] or self.dates
        project = ["--no-deps", "--editable", "."]
        is_package = self.order["as_package"] and any(
            os.path.exists(name) for name in ["pyproject.toml", "setup.py"]
        )
        if is_package:
            self.require(self.install(project, later))
        own = glob.glob(venv + "/lib/*/site-packages/*.dist-info")
        declared = [line for path in own for line in Distribution.at(Path(path)).requires or []]
        needed, optional, rest = choose(declared, self.order["listed"])

        if needed + optional and not self.install(needed + optional, self.dates):
            self.require(not needed or self.install(needed, self.dates))
            for requirement in optional:
                self.install([requirement], self.dates)
        oldest = OLDEST_PYTEST[min(sys.version_info[1] - 8, len(OLDEST_PYTEST) - 1)]
        self.require(self.install([f"pytest>={oldest}"], later))
        if self.order["all_extras"]:
            self.add_the_rest([line for line in rest if line not in optional])
        # Older code imports pkg_resources without saying so.
        if self.order["date"]:
            self.install(["setuptools"], later)
        # A dependency may have put a release of the project in its place.
        if is_package and not all(os.path.exists(path + "/direct_url.json") for path in own):
            self.require(self.install(project, later))


def choose(
    declared: List[str], listed: List[Tuple[str, str]]
) -> Tuple[List[str], List[str], List[str]]:
    """What the project needs, what its tests may need, and all else that it names."""
    needed = [line for line in declared if not EXTRA.search(line)]
    always = "python_version >= '3'"
    extras = [(name, EXTRA.sub(always, line)) for line in declared for name in EXTRA.findall(line)]
    lists = extras + listed
    optional = [line for name, line in lists if TEST_LIST.search(name)]
    optional = optional or [line for name, line in lists if DEVELOPMENT_LIST.search(name)]
    if not declared:
        optional += [line for name, line in lists if name == "requirements.txt"]
    return needed, without_chores(optional), without_chores([line for _, line in lists])


def without_chores(requirements: List[str]) -> List[str]:
    return [line for line in dict.fromkeys(requirements) if not CHORES.match(line)]


if __name__ == "__main__":
    Installer(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))).run()
