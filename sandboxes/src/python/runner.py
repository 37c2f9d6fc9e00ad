"""Runs pytest as `python -m pytest` would, and reports each test's result as a line of JSON.

It works on pytest 4 to 9 and Python 3.6 or later, and raises no warning, since some projects turn
warnings into errors. pytest is given files, and the tests are picked here by their whole ids. So
an id may hold any character, and one file that fails to import does not stop the others.
"""

import builtins
import faulthandler
import json
import os
import signal
import sys
from typing import Any, Callable, Dict, Generator, List, Optional

# The folder of this script must not shadow anything.
if __name__ == "__main__":
    del sys.path[0]

import pytest

MAX_OUTPUT = 8000
SKIPPED = "Skipped as a whole. "
# pytest's statuses for an interruption, and for an error of its own.
CUT_SHORT = (2, 3)

Emit = Callable[[Dict[str, Any]], None]
Wrapper = Generator[None, Any, None]


def holders(test: str) -> List[str]:
    """The id itself, then that of the function, class, file and folders that hold it."""
    path, _, rest = test.partition("::")
    names = rest.partition("[")[0].split("::") if rest else []
    folders = path.split("/")
    inside = ["::".join([path] + names[:count]) for count in range(len(names), 0, -1)]
    return [test] + inside + ["/".join(folders[:count]) for count in range(len(folders), -1, -1)]


def shorten(text: str) -> str:
    half = MAX_OUTPUT // 2
    return text if len(text) <= MAX_OUTPUT else text[:half] + "\n[cut]\n" + text[-half:]


def printed(report: Any) -> str:
    return "".join(f"\n{title}:\n{text.rstrip()}" for title, text in report.sections)


def reason(skipped: Any) -> str:
    return str(skipped.longrepr[-1] if isinstance(skipped.longrepr, tuple) else skipped.longrepr)


class Recorder:
    def __init__(self, wanted: List[str], emit: Emit) -> None:
        self.rank = {test: place for place, test in enumerate(wanted)}
        self.on_the_way = {holder for test in wanted for holder in holders(test)}
        self.emit = emit
        self.tree = os.getcwd() + "/"
        self.running = ""
        self.reports: List[Any] = []
        self.is_alone = False

    def name(self, node: Any) -> str:
        """pytest's ids start at its root folder, which need not be the repository's."""
        path = str(getattr(node, "path", None) or node.fspath)
        # Outside that folder, even a folder's id can hold the separator.
        is_folder = isinstance(node, getattr(pytest, "Directory", ()))
        _, separator, rest = ("" if is_folder else str(node.nodeid)).partition("::")
        return (path[len(self.tree) :] if path.startswith(self.tree) else path) + separator + rest

    def place(self, node: Any) -> Optional[int]:
        places = (self.rank.get(holder) for holder in holders(self.name(node)))
        return next((place for place in places if place is not None), None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: Any, parser: Any, args: List[str]
    ) -> None:
        # From pytest 9, strict settings refuse to override what no plugin declares.
        if not early_config.pluginmanager.has_plugin("cacheprovider"):
            parser.addini("cache_dir", "")
        # Workers would collect every test in the files, out of this plugin's sight.
        if early_config.pluginmanager.has_plugin("xdist"):
            args.extend(["-n0", "--dist=no"])

    def pytest_configure(self, config: Any) -> None:
        config.option.showlocals = False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Wrapper:
        outcome = yield
        if outcome.excinfo is None:
            report = outcome.get_result()
            report.result = [node for node in report.result if self.leads_to_a_test(node)]
            if not report.passed:
                output = shorten(report.longreprtext) if report.failed else SKIPPED + reason(report)
                self.emit({"event": "broken", "id": self.name(collector), "output": output})

    def leads_to_a_test(self, node: Any) -> bool:
        name = self.name(node)
        return "::" not in name or name in self.on_the_way or self.place(node) is not None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: List[Any]) -> None:
        places = {id(item): self.place(item) for item in items}
        items[:] = [item for item in items if places[id(item)] is not None]
        items.sort(key=lambda item: places[id(item)] or 0)
        self.is_alone = len(items) == 1

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Wrapper:
        self.running = self.name(item)
        yield

    def pytest_runtest_logstart(self) -> None:
        self.reports = []
        self.emit({"event": "start", "id": self.running})

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.reports.append(report)

    def pytest_runtest_logfinish(self) -> None:
        reports = self.reports
        if any(report.outcome == "rerun" for report in reports):
            return
        own = [report for report in reports if not hasattr(report, "context")]
        failed = [report for report in reports if report.failed]
        skipped = [report for report in own if report.skipped]
        output = ""
        if failed:
            outcome = "failed" if failed[0].when == "call" else "error"
            output = "\n".join(report.longreprtext for report in failed[:3]) + printed(failed[0])
        elif any(hasattr(report, "wasxfail") for report in own):
            outcome = "xfailed" if skipped else "xpassed"
        elif skipped:
            outcome = "skipped"
            output = reason(skipped[0])
        elif any(report.when == "call" and report.passed for report in own):
            outcome = "passed"
            output = printed(own[-1]) if self.is_alone else ""
        else:
            # A plugin is about to try it again. If none does, it is seen to have started only.
            return
        result = {
            "outcome": outcome,
            "output": shorten(output.strip("\n")),
            "subtests_skipped": sum(report.skipped for report in reports) - len(skipped),
            "seconds_to_fail": getattr(failed[0], "duration", 0) if failed else 0,
        }
        self.emit({"event": "finish", "id": self.running, "result": result})


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        order = json.load(file)
    os.remove(sys.argv[1])
    # Standard error becomes this script's own, and all that tests print goes to standard output.
    channel = os.fdopen(os.dup(2), "w")
    os.dup2(1, 2)
    faulthandler.register(signal.SIGQUIT, file=channel, all_threads=False, chain=True)
    # Tests mock these, so they are looked up now.
    process, getpid, encode = os.getpid(), os.getpid, json.JSONEncoder(ensure_ascii=False).encode

    def emit(event: Dict[str, Any]) -> None:
        if getpid() == process:
            # A lone surrogate is no valid JSON for the reader.
            line = encode(event).encode("utf-8", "replace")
            channel.buffer.write(b"\n" + order["mark"].encode() + line + b"\n")
            channel.buffer.flush()

    plugins = [Recorder(order["tests"], emit)]
    for source, given in order["plugins"]:
        names: Dict[str, Any] = {"__name__": "fixbay_plugin", "__builtins__": dict(vars(builtins))}
        exec(compile(source, "<fixbay>", "exec"), names)  # noqa: S102
        plugins.append(names["create"](given, emit))
    sys.path.insert(0, os.getcwd())
    sys.argv = [os.path.join(os.path.dirname(pytest.__file__), "__main__.py")] + order["arguments"]
    status = pytest.main(order["arguments"], plugins)
    if status not in CUT_SHORT:
        emit({"event": "end"})
    sys.exit(status)


if __name__ == "__main__":
    main()
